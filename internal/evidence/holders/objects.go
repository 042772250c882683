package holders

import (
	"fmt"
	"slices"

	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/pkg/issuer"
)

// Reference names a Secret or ConfigMap in a pod's namespace.
type Reference struct {
	Kind, Name string
}

// Object is a Secret or ConfigMap with tokens in it.
type Object struct {
	Reference
	Namespace string
	// Changed is when its data was last written, as far as it tells.
	Created, Changed time.Time
	// Managed is true for a Secret of the type whose legacy token Kubernetes writes.
	Managed bool
	Tokens  []Pasted
}

// Pasted is a token under one key of an Object.
type Pasted struct {
	Key string
	claims.Claims
}

func (j *judge) judgeObjects() {
	switch {
	case !j.ScanSecrets:
		j.note(issuer.Check{
			ID: checkSecrets, Result: issuer.Warn,
			Message: "Secrets and ConfigMaps were not searched, so a token that was pasted into one is not seen",
			Remedy:  "Leave out --scan-secrets=false, or search them yourself.",
		})
	case j.ObjectsErr != nil:
		j.note(issuer.Check{
			ID: checkSecrets, Result: issuer.Unknown,
			Message: fmt.Sprintf("Secrets and ConfigMaps could not be searched: %v", j.ObjectsErr),
			Remedy:  "Use credentials that may list them in all namespaces, or accept the gap with --scan-secrets=false.",
		})
	}
	for i := range j.Objects {
		object := &j.Objects[i]
		if j.stored[object.Namespace] == nil {
			j.stored[object.Namespace] = map[Reference]*Object{}
		}
		j.stored[object.Namespace][object.Reference] = object
		j.judgeObject(object)
	}
}

// judgeObject goes by the token in it that matters most.
func (j *judge) judgeObject(object *Object) {
	token := slices.MaxFunc(object.Tokens, func(a, b Pasted) int { return j.compare(a.Claims, b.Claims) })
	h := issuer.Holder{Kind: object.Kind, Namespace: object.Namespace, Name: object.Name, Issuer: token.Issuer, Verdict: issuer.Clear}
	result := issuer.Pass
	switch dead := j.dead(token.Claims); {
	case token.Legacy():
		h.Evidence = fmt.Sprintf("key %s has a legacy token of account %s, which no change of issuer affects", token.Key, token.Account)
	case dead != "":
		result = issuer.Warn
		h.Evidence = fmt.Sprintf("key %s has a token of account %s that %s", token.Key, token.Account, dead)
		h.Remedy = "The drop changes nothing for it. If it is meant for this cluster, replace or remove it."
	case !j.outgoing(token.Claims):
		h.Evidence = fmt.Sprintf("key %s has a token of an issuer that stays", token.Key)
	default:
		result, h.Verdict = issuer.Fail, issuer.Holds
		h.Evidence = fmt.Sprintf("key %s has a token %s", token.Key, describe(token.Claims))
		h.Remedy = "Put a token that was minted after the switch time in its place, here and wherever it was copied to. " +
			"Then replace the pods that use it: " + neededCommand + "."
		if !token.Expires.IsZero() && token.Expires.Sub(j.Now) <= patience && !j.forecast() {
			result, h.ClearsAt = issuer.Waiting, token.Expires.Add(leeway)
		}
	}
	j.add(checkSecrets, result, h)
}

// compare orders tokens by how much they matter: those that the drop would
// break come last, and of those the one that lives longest.
func (j *judge) compare(a, b claims.Claims) int {
	weight := func(c claims.Claims) int {
		switch {
		case j.live(c) && c.Expires.IsZero():
			return 3
		case j.live(c):
			return 2
		case j.dead(c) != "":
			return 1
		}
		return 0
	}
	if difference := weight(a) - weight(b); difference != 0 {
		return difference
	}
	return a.Expires.Compare(b.Expires)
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
// pod would not help.
func (j *judge) pastedInto(pod *Pod) string {
	for _, object := range j.usedBy(pod) {
		if j.forecast() || slices.ContainsFunc(object.Tokens, func(t Pasted) bool { return j.live(t.Claims) }) {
			continue
		}
		for _, token := range object.Tokens {
			if !token.Legacy() && (j.outgoing(token.Claims) || j.refused(token.Issuer)) {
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
