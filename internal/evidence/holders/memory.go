package holders

import (
	"cmp"
	"encoding/json"
	"iter"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/pkg/issuer"
)

// maxMemory bounds the JSON of what is remembered, which goes into a ConfigMap.
const maxMemory = 128 << 10

type useKey struct {
	account, id, pod, agent string
	legacy                  bool
}

func keyOf(use *audit.Use) useKey {
	return useKey{use.Account, use.ID, use.PodUID, use.Agent, use.Legacy}
}

// recall indexes what earlier runs saw. A use of the other issuer is kept as it is, for a rollback may be followed by another try.
func (j *judge) recall() {
	j.memory = issuer.Seen{Omitted: j.Seen.Omitted, ServerLost: j.Seen.ServerLost}
	for _, c := range j.Seen.Callers {
		switch name := j.nameOf(c.Issuer, c.Key); {
		case name == "" || name == j.Outgoing || j.Outgoing == "":
			j.recalled[useKey{c.Account, c.ID, c.PodUID, c.Agent, c.Legacy}] = c
		case c.PodUID == "" && !j.refused(name):
			j.keep(c)
		}
	}
}

// uses yields the uses that the logs show and those that earlier runs saw, each once.
func (j *judge) uses() iter.Seq[*audit.Use] {
	return func(yield func(*audit.Use) bool) {
		logged := map[useKey]bool{}
		for i := range j.Audit.Uses {
			use := &j.Audit.Uses[i]
			if c, ok := j.recalled[keyOf(use)]; ok {
				logged[keyOf(use)], use = true, merged(*use, c)
			}
			if !yield(use) {
				return
			}
		}
		for _, c := range j.Seen.Callers {
			use := &audit.Use{Account: c.Account, ID: c.ID, PodUID: c.PodUID, Agent: c.Agent, Address: c.Address, First: c.First, Legacy: c.Legacy}
			if _, ok := j.recalled[keyOf(use)]; ok && !logged[keyOf(use)] && !yield(merged(*use, c)) {
				return
			}
		}
	}
}

func merged(use audit.Use, c issuer.Caller) *audit.Use {
	use.Issuer, use.Issued, use.Stale = cmp.Or(use.Issuer, c.Issuer), cmp.Or(use.Issued, c.Issued), use.Stale || c.Stale
	use.Key = cmp.Or(use.Key, c.Key)
	use.First, use.Last = earlier(use.First, c.First), later(use.Last, c.Last)
	return &use
}

// remember keeps a use that is not accounted for, so that it outlives the log. Callers come before pods.
func (j *judge) remember(use *audit.Use, expires time.Time) {
	c := issuer.Caller{
		Account: use.Account, ID: use.ID, PodUID: use.PodUID, Agent: use.Agent, Address: use.Address,
		Issuer: cmp.Or(j.byID[use.ID].Issuer, use.Issuer), Issued: use.Issued, Expires: expires, First: use.First, Last: use.Last, Stale: use.Stale,
	}
	if j.Keys != nil {
		c.Key, c.Legacy = cmp.Or(j.byID[use.ID].Key, use.Key), use.Legacy
	}
	if j.byUID[use.PodUID] != nil {
		// A pod that doesn't fit is still judged by its silence, and by the counter.
		if c.Stale = true; j.Keys == nil {
			c.Issuer = j.Outgoing
		} else if len(j.Keys.Outgoing) > 0 {
			c.Key = j.Keys.Outgoing[0] // one stands for all
		}
		j.keep(c)
	} else if !j.keep(c) {
		j.omitted++
		j.memory.Omitted = max(j.memory.Omitted, j.omitted)
	}
}

func (j *judge) keep(c issuer.Caller) bool {
	text, err := json.Marshal(c)
	if err != nil || j.remembered+len(text) > maxMemory {
		return false
	}
	j.remembered, j.memory.Callers = j.remembered+len(text)+1, append(j.memory.Callers, c)
	return true
}

// judgeMemory blocks if an earlier run named more callers than it could keep.
func (j *judge) judgeMemory() {
	if j.Seen.Omitted > 0 && !j.dropped() {
		check := issuer.Found(checkOutside, issuer.Unknown, "an earlier run named more callers than the record can keep, and %d of them can't be followed up", j.Seen.Omitted).
			WithRemedy("When every caller that it named has a new token, use --waive %s=omitted.", checkOutside)
		check.Subject = "omitted"
		j.note(check)
	}
}
