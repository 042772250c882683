package holders

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/pkg/issuer"
)

// Reference names an object within a namespace. The kind of a custom resource is KIND.GROUP.
type Reference struct {
	Kind, Name string
}

// Object is a pod, workload, Secret, ConfigMap or custom resource with tokens pasted into it.
type Object struct {
	Reference
	Namespace string
	// PartOf is the workload or Helm release that it was made from, if any. Its tokens are named there.
	PartOf Reference
	// Changed is when its data was last written, as far as it tells.
	Created, Changed time.Time
	// Ends is the end of a terminating pod's grace period.
	Ends time.Time
	// Managed is true for a Secret of the type whose legacy token Kubernetes writes.
	Managed bool
	// Tokens may be in use. History has those that nothing runs from, as in an old ReplicaSet.
	Tokens, History []Pasted
}

// HasTokens reports whether the object has any token, in use or not.
func (o *Object) HasTokens() bool {
	return len(o.Tokens)+len(o.History) > 0
}

// Retire makes history of all the object's tokens.
func (o *Object) Retire() {
	o.Tokens, o.History = nil, append(o.Tokens, o.History...)
}

// Pasted is a token under one key or field of an Object.
type Pasted struct {
	Key string
	claims.Claims
}

// Gap is a place that could not be searched.
type Gap struct {
	// Subject names it in a waiver, and What in a sentence.
	Subject, What string
	Cause, Remedy string
	// History is true if nothing runs from it.
	History bool
}

// Check returns the finding. purpose completes "could not be searched for ".
func (g Gap) Check(id, purpose string) issuer.Check {
	check := issuer.Found(id, issuer.Unknown, "%s could not be searched for %s: %s", g.What, purpose, g.Cause)
	check.Subject, check.Remedy = g.Subject, g.Remedy
	if g.History {
		check.Result = issuer.Warn
	}
	return check
}

func (j *judge) judgeObjects() {
	if !j.ScanSecrets {
		j.note(issuer.Check{
			ID: checkSecrets, Result: issuer.Warn,
			Message: "workloads, Secrets, ConfigMaps and custom resources were not searched, so a token that was pasted into one is not seen",
			Remedy:  "Leave out --scan-secrets=false, or search them yourself.",
		})
	}
	for _, gap := range j.Gaps {
		j.note(gap.Check(checkSecrets, "tokens"))
	}
	for i := range j.Objects {
		object := &j.Objects[i]
		if j.stored[object.Namespace] == nil {
			j.stored[object.Namespace] = map[Reference]*Object{}
		}
		j.stored[object.Namespace][object.Reference] = object
	}
	for _, f := range j.families() {
		j.judgeFamily(f)
	}
	if len(j.findings[checkSecrets]) == 0 && !j.forecast() {
		j.note(issuer.Found(checkSecrets, issuer.Pass, "no token of %s is pasted into what was searched: %s", j.leaving(), strings.Join(j.Searched, ", ")))
	}
}

// family is an object with all that was made from it: a Deployment with its
// ReplicaSets and pods, or a Helm release with its revisions. It is one holder.
type family struct {
	Reference
	namespace string
	// tokens and history have those of the head first, and those of pods last.
	tokens, history []placed
	// users are the running pods that carry or mount a live token of it.
	users []string
}

// placed is a token and the object that it is in.
type placed struct {
	Pasted
	in *Object
}

func (j *judge) families() []*family {
	type key struct {
		namespace string
		Reference
	}
	var all []*family
	byHead, byObject := map[key]*family{}, map[*Object]*family{}
	for i := range j.Objects {
		object := &j.Objects[i]
		head := cmp.Or(object.PartOf, object.Reference)
		if parent := j.stored[object.Namespace][head]; parent != nil { // the Job of a CronJob's pod
			head = cmp.Or(parent.PartOf, head)
		}
		f := byHead[key{object.Namespace, head}]
		if f == nil {
			f = &family{Reference: head, namespace: object.Namespace}
			all, byHead[key{object.Namespace, head}] = append(all, f), f
		}
		for _, token := range object.Tokens {
			if j.secretOf(token.Claims) != nil {
				continue
			}
			f.tokens = append(f.tokens, placed{token, object})
			if j.live(token.Claims) {
				byObject[object] = f
			}
		}
		for _, token := range object.History {
			f.history = append(f.history, placed{token, object})
		}
	}
	for _, pod := range j.Pods {
		for _, object := range j.usedBy(pod) {
			if f := byObject[object]; f != nil {
				f.users = append(f.users, pod.Name)
			}
		}
	}
	for _, f := range all {
		nearer := func(a, b placed) int { return f.distance(a.in) - f.distance(b.in) }
		slices.SortStableFunc(f.tokens, nearer)
		slices.SortStableFunc(f.history, nearer)
	}
	return all
}

func (f *family) distance(object *Object) int {
	switch {
	case object.Reference == f.Reference:
		return 0
	case object.Kind != "Pod":
		return 1
	}
	return 2
}

// where names a token's place, as the subject of a sentence.
func (f *family) where(token placed) string {
	place := "field " + token.Key
	if token.in.Kind == "Secret" || token.in.Kind == "ConfigMap" {
		place = "key " + token.Key
	}
	if token.in.Reference == f.Reference || f.Kind == "BarePod" {
		return place
	}
	return place + " of " + token.in.Kind + " " + token.in.Name
}

// list names each token once, in the first object that has it.
func (f *family) list(tokens []placed) string {
	var places []string
	first := map[claims.Claims]*Object{}
	for _, token := range tokens {
		if first[token.Claims] = cmp.Or(first[token.Claims], token.in); first[token.Claims] == token.in {
			places = append(places, f.where(token)+" has a token "+describe(token.Claims))
		}
	}
	return strings.Join(places, "; ")
}

const pastedRemedy = "Mint a replacement after the switch, as one from before dies too. " +
	"Put it here and in the object's source (for Helm, upgrade the release), then restart the pods that read it."

func (j *judge) judgeFamily(f *family) {
	harmless := func(token placed) bool { return !j.live(token.Claims) }
	live, history := slices.DeleteFunc(slices.Clone(f.tokens), harmless), slices.DeleteFunc(slices.Clone(f.history), harmless)
	h := issuer.Holder{Kind: f.Kind, Namespace: f.namespace, Name: f.Name, Verdict: issuer.Clear}
	result := issuer.Pass
	switch {
	case len(live) > 0:
		result, h.Verdict, h.Issuer = issuer.Fail, issuer.Holds, j.name(live[0].Claims)
		h.Evidence, h.Remedy = f.list(live), pastedRemedy
		if len(f.users) == 1 {
			h.Evidence += "; pod " + f.users[0] + " has it"
		} else if len(f.users) > 1 {
			h.Evidence += fmt.Sprintf("; %d pods have it, such as %s", len(f.users), f.users[0])
		}
		if !slices.ContainsFunc(live, func(token placed) bool { return !j.untold(token.Claims) }) {
			result, h.Verdict, h.Evidence = issuer.Unknown, issuer.Unclear, h.Evidence+keyUntold
		}
		if end := j.endOf(live); !end.IsZero() && end.Sub(j.Now) <= patience && !j.forecast() {
			result, h.ClearsAt = issuer.Waiting, end.Add(leeway)
		}
	case len(history) > 0:
		result, h.Issuer = issuer.Warn, j.name(history[0].Claims)
		h.Evidence = "nothing runs from it, but " + f.list(history[:1])
		h.Remedy = "Don't roll back to that version or apply it again, and see that its source has a new token."
	case len(f.tokens) == 0:
		return
	default:
		token := slices.MaxFunc(f.tokens, func(a, b placed) int { return j.compare(a.Claims, b.Claims) })
		h.Issuer, h.Evidence = j.name(token.Claims), f.where(token)+" has a token of "+j.staying()
		if j.immune(token.Claims) {
			h.Evidence = fmt.Sprintf("%s has a legacy token of account %s, which no change of issuer affects", f.where(token), token.Account)
		} else if dead := j.dead(token.Claims); dead != "" {
			result = issuer.Warn
			h.Evidence = fmt.Sprintf("%s has a token of account %s that %s", f.where(token), token.Account, dead)
			h.Remedy = "The drop changes nothing for it. If it is meant for this cluster, replace or remove it."
		}
	}
	j.add(checkSecrets, result, h)
}

// endOf returns when the last of the tokens will have expired or gone with its pod. Zero means never.
func (j *judge) endOf(tokens []placed) (last time.Time) {
	for _, token := range tokens {
		end := token.Expires
		if ends := token.in.Ends; ends.Add(leeway).After(j.Now) && (end.IsZero() || ends.Before(end)) {
			end = ends
		}
		if end.IsZero() {
			return end
		}
		last = later(last, end)
	}
	return last
}

// compare orders tokens that the drop would not break: those that are refused already come last.
func (j *judge) compare(a, b claims.Claims) int {
	return cmp.Or(cmp.Compare(j.dead(a), j.dead(b)), a.Expires.Compare(b.Expires))
}

func (j *judge) usedBy(pod *Pod) []*Object {
	var used []*Object
	for _, reference := range pod.Uses {
		if object := j.stored[pod.Namespace][reference]; object != nil {
			used = append(used, object)
		}
	}
	return used
}

// pastedInto says why the pod may have read an outgoing token from a Secret or
// ConfigMap that has a good one now. Being newer than the switch time is no
// defence. While the object still has the old token it is the holder, and a new
// pod would not help. A pod's own spec has had no other token.
func (j *judge) pastedInto(pod *Pod) string {
	for _, object := range j.usedBy(pod) {
		if j.forecast() || object.Kind == "Pod" || slices.ContainsFunc(object.Tokens, func(t Pasted) bool { return j.live(t.Claims) }) {
			continue
		}
		for _, token := range object.Tokens {
			if !j.immune(token.Claims) && (j.outgoing(token.Claims) || j.refused(j.name(token.Claims))) {
				continue
			}
			// Within one second the order is not known, but an object that was
			// never changed has no earlier version.
			changed := later(object.Changed, token.Issued)
			if object.Managed {
				changed = object.Created // it has had that token, or none, from the start
			}
			if pod.Born.Before(changed) || pod.Born.Equal(changed) && changed.After(object.Created) {
				return fmt.Sprintf("it is older than the token in %s %s/%s, and may have read the one before", object.Kind, object.Namespace, object.Name)
			}
		}
	}
	return ""
}
