package rollout

import (
	"cmp"
	"fmt"
	"slices"

	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/state"
	"issuer-migrate/pkg/issuer"
)

// Snapshot is one look at the cluster. Its methods are pure.
type Snapshot struct {
	// Live are the API servers as they answered. In Servers, their Issuers are the move's names.
	Live, Servers []issuer.Server
	Specs         Specs
	// Manifest is the Cluster that the next edit starts from: the user's file if there is one, else the spec.
	Manifest issuer.Cluster
	Record   state.Record
	// HalfApplied is true if kops was asked, and has a change of issuers left to apply.
	HalfApplied bool
	// Unhealthy is true if the cluster was asked, and fails kOps' validation.
	Unhealthy bool
}

// Specs is what kOps' state says, or what can be told without it.
type Specs struct {
	// Stored is true if they were read from the state store.
	Stored bool
	// Spec need not have been applied. Applied is what the last `kops update` wrote out.
	Spec, Applied issuer.Cluster
	// Keys are read only in a rotation.
	Keys kops.Keys
	// Written are the names that the next `kops update` would apply, and Booting those that the last one has.
	Written, Booting issuer.Issuers
	// Bootable has what a new server could boot with.
	Bootable []issuer.Acceptor
	// Ungrouped says why a server counts for no instance group, as a clause.
	Ungrouped string
}

// setNames takes the written names, and the applied ones of each group. The written ones
// can be booted with too: an update that was cut short may have applied them in part.
func (s *Specs) setNames(written issuer.Issuers, applied ...issuer.Issuers) {
	s.Written, s.Booting = written, written
	add := func(name string, list issuer.Issuers) {
		if s.Stored && !slices.ContainsFunc(s.Bootable, func(a issuer.Acceptor) bool { return a.Issuers.Equivalent(list) }) {
			s.Bootable = append(s.Bootable, issuer.Acceptor{Name: name, Issuers: list})
		}
	}
	for _, list := range applied {
		if add("a server that boots from the applied spec", list); !list.Equivalent(written) {
			s.Booting = list
		}
	}
	add("a server that boots after the next `kops update`", written)
}

// known returns the servers whose issuers are known.
func (s Snapshot) known() []issuer.Server {
	return slices.DeleteFunc(slices.Clone(s.Servers), func(server issuer.Server) bool { return len(server.Issuers) == 0 })
}

// accepted returns every issuer that some server accepts.
func (s Snapshot) accepted() issuer.Issuers {
	var all issuer.Issuers
	for _, server := range s.Servers {
		for _, name := range server.Issuers {
			if !all.Accepts(name) {
				all = append(all, name)
			}
		}
	}
	return all
}

// state is the input of the safety rule.
func (s Snapshot) state() issuer.State {
	all := issuer.State{Bootable: s.Specs.Bootable}
	for _, server := range s.known() {
		all.Running = append(all.Running, issuer.Acceptor{Name: "the server on " + server.Node, Issuers: server.Issuers})
	}
	return all
}

// rejecting reports whether the running servers reject each other's tokens.
func (s Snapshot) rejecting() bool {
	return len(issuer.State{Running: s.state().Running}.Violations()) > 0
}

// anywhere reports whether some server that runs, or could boot, has such issuers.
func (s Snapshot) anywhere(match func(issuer.Issuers) bool) bool {
	return slices.ContainsFunc(s.Servers, func(server issuer.Server) bool { return len(server.Issuers) > 0 && match(server.Issuers) }) ||
		slices.ContainsFunc(s.Specs.Bootable, func(a issuer.Acceptor) bool { return match(a.Issuers) })
}

func (s Snapshot) signs(name string) bool {
	return s.anywhere(func(l issuer.Issuers) bool { return l.Signer() == name })
}

func (s Snapshot) lacks(name string) bool {
	return s.anywhere(func(l issuer.Issuers) bool { return !l.Accepts(name) })
}

// outgoing returns OLD or NEW, if only the other signs.
func (s Snapshot) outgoing() string {
	switch from, to := s.signs(s.Record.From), s.signs(s.Record.To); {
	case from && !to:
		return s.Record.To
	case to && !from:
		return s.Record.From
	}
	return ""
}

// serverSpan returns the earliest and the latest stage among the servers. Mixed is earlier than any.
func (s Snapshot) serverSpan() (low, high issuer.Stage) {
	return spanOf(s.Record.Migration, s.state().Running)
}

// span is serverSpan with the applied spec and the spec.
func (s Snapshot) span() (low, high issuer.Stage) {
	return spanOf(s.Record.Migration, slices.Concat(s.state().Running, s.Specs.Bootable))
}

func spanOf(m issuer.Migration, acceptors []issuer.Acceptor) (low, high issuer.Stage) {
	low, high = issuer.Mixed, issuer.Mixed
	for i, a := range acceptors {
		stage := m.StageOf(a.Issuers)
		if i == 0 || stage.Before(low) {
			low = stage
		}
		if high.Before(stage) {
			high = stage
		}
	}
	return low, high
}

// stage is the stage that all servers are in, or Mixed.
func (s Snapshot) stage() issuer.Stage {
	if low, high := s.serverSpan(); low == high {
		return low
	}
	return issuer.Mixed
}

// queue lists the servers to replace. One whose replacement has begun comes
// first, then those that do harm, then those that are not ready anyway.
func (s Snapshot) queue(wanted issuer.Issuers) []issuer.Server {
	queue := slices.DeleteFunc(s.known(), func(server issuer.Server) bool {
		return server.Issuers.Equivalent(wanted) && !s.halfReplaced(server)
	})
	rank := func(server issuer.Server) int {
		return slices.Index([]bool{
			server.ControlPlane && !server.Serving, // no other could go before it
			server.Cordoned,
			s.Record.StageOf(server.Issuers) == issuer.Drop,
			!server.Ready,
			true,
		}, true)
	}
	slices.SortStableFunc(queue, func(a, b issuer.Server) int { return cmp.Compare(rank(a), rank(b)) })
	return queue
}

// isStaleLease reports whether all that shows of a server is a recent lease or
// endpoint. A terminated one leaves those for half a minute.
func isStaleLease(s issuer.Server) bool {
	return s.Leaving && len(s.Issuers) == 0
}

func anyServer(issuer.Server) bool { return true }

// incomplete says why the groups don't have all their servers, known and fit, or returns "".
func (s Snapshot) incomplete(fit func(issuer.Server) bool) string {
	counts := map[string]int{}
	for _, server := range s.Servers {
		switch {
		case isStaleLease(server):
			continue
		case server.Leaving:
			return fmt.Sprintf("the API server on %s is on its way out and may still sign", server.Node)
		case len(server.Issuers) == 0:
			return fmt.Sprintf("the API server on %s can't be asked: %s", server.Node, server.Problem)
		case !fit(server):
			return fmt.Sprintf("the API server on %s is not ready: %s", server.Node, server.Problem)
		}
		counts[server.Group]++
	}
	if len(counts) == 0 {
		return "no API server was found: there is no pod labelled k8s-app=kube-apiserver in kube-system"
	}
	for _, g := range s.Specs.Spec.Groups {
		if g.APIServer && counts[g.Name] < g.MinSize {
			return fmt.Sprintf("group %s has %d of its %d API servers%s", g.Name, counts[g.Name], g.MinSize, s.Specs.Ungrouped)
		}
	}
	return ""
}

// unsettled says why not every API server is accounted for, or returns "". No
// spec is written, and no switch time is recorded, until they are.
func (s Snapshot) unsettled() string {
	why := s.incomplete(anyServer)
	if i := slices.IndexFunc(s.Servers, isStaleLease); i >= 0 && why == "" {
		return fmt.Sprintf("the API server %s has no Node, but showed signs of life just now and may still sign", s.Servers[i].Node)
	}
	return why
}

// switchTime returns the valid switch time of an issuer, or nil.
func (s Snapshot) switchTime(outgoing string) *issuer.SwitchTime {
	if st := s.Record.SwitchTime; st != nil && st.Issuer == outgoing {
		return st
	}
	return nil
}

// neverSigned reports whether it is on record that no token of the issuer was ever in use.
func (s Snapshot) neverSigned(outgoing string) bool {
	st := s.switchTime(outgoing)
	return st != nil && st.At.IsZero()
}

// keepsRoles reports whether `kops update` must leave IAM roles alone in a stage.
// kOps would make its roles trust the signer alone, while tokens of both issuers are about.
func (s Snapshot) keepsRoles(stage issuer.Stage) bool {
	return s.Record.ServesOld() && (stage == issuer.Trust || stage == issuer.Switch)
}

// idle reports whether no migration is under way: there is none, none has begun, or it has ended.
func (s Snapshot) idle() bool {
	low, high := s.span()
	return s.Record.To == "" || low == high && (low == issuer.Initial || low == issuer.Drop) && s.Phase() == Resting
}

// finished reports whether the drop is over.
func (s Snapshot) finished() bool {
	low, _ := s.span()
	return low == issuer.Drop && s.Phase() == Resting
}

// shows reports whether every server, and whatever could boot, has reached a goal.
func (s Snapshot) shows(goal Goal) bool {
	low, high := s.span()
	if low == issuer.Mixed || len(s.known()) == 0 {
		return false
	}
	if goal.Back {
		return !goal.Stage.Before(high)
	}
	return !low.Before(goal.Stage)
}

// answered returns a server as it answered, for the adapters.
func (s Snapshot) answered(server issuer.Server) issuer.Server {
	return s.Live[slices.IndexFunc(s.Live, func(live issuer.Server) bool { return live.ID == server.ID && live.Node == server.Node })]
}

// nodes returns the nodes of the servers whose issuers are known.
func (s Snapshot) nodes() (nodes []string) {
	for _, server := range s.known() {
		nodes = append(nodes, server.Node)
	}
	return nodes
}
