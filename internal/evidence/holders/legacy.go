package holders

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/internal/shell"
	"issuer-migrate/pkg/issuer"
)

// Legacy has the Secrets of type kubernetes.io/service-account-token. Nothing renews
// their tokens, so those die with their key. Only a rotation looks at them.
type Legacy struct {
	Secrets []LegacySecret
	// Gap is set if they could not be listed.
	Gap *Gap
	// TrackedSince is the day from which servers have labelled each Secret with its last use. It is zero if they don't.
	TrackedSince time.Time
}

// LegacySecret is a Secret with its own token. Servers accept that token, and each copy of it, only while the Secret has it.
type LegacySecret struct {
	claims.Claims
	Created time.Time
	// LastUsed is the day on its label, which counts TokenReviews too.
	LastUsed time.Time
	// Generated is true if Kubernetes made it for its account, as it did for every account before 1.24.
	Generated bool
	// Invalid is true if Kubernetes has marked it so, for having been unused.
	Invalid bool
}

// unusedFor is how long a generated Secret must have gone unused to count as that. Kubernetes itself invalidates it then.
const unusedFor = 365 * 24 * time.Hour

// These are the owners of the findings on generated Secrets, of which there may be hundreds.
// A report folds those of one owner, and one waiver lifts them and no other.
const (
	noKnownUse = "no-known-use"
	longUnused = "unused-for-a-year"
)

// legacySecret is a LegacySecret with its users.
type legacySecret struct {
	*LegacySecret
	pods, copies []string
	calls        []*audit.Use
}

func (j *judge) indexSecrets() {
	if j.Keys == nil || j.Legacy.Gap != nil {
		return
	}
	j.secrets = make(map[string]*legacySecret, len(j.Legacy.Secrets))
	for i, secret := range j.Legacy.Secrets {
		j.secrets[secret.SecretName()] = &legacySecret{LegacySecret: &j.Legacy.Secrets[i]}
	}
}

// secretOf returns the Secret that has this very token, as far as can be told. The token is then judged there, and only there.
func (j *judge) secretOf(c claims.Claims) *legacySecret {
	if len(j.secrets) == 0 || !c.Legacy() {
		return nil
	}
	secret := j.secrets[c.SecretName()]
	if secret == nil || secret.Account != c.Account || secret.Key != c.Key && secret.Key != "" && c.Key != "" {
		return nil
	}
	return secret
}

// revoked reports whether a legacy token is known to be in its Secret no longer.
func (j *judge) revoked(c claims.Claims) bool {
	if j.secrets == nil || !c.Legacy() || j.secretOf(c) != nil {
		return false
	}
	// Servers go by the name, and not by the type, which a restored Secret may have lost.
	namespace, _, _ := strings.Cut(c.Account, "/")
	restored := j.stored[namespace][Reference{"Secret", c.Secret}]
	return restored == nil || restored.Managed
}

// judgeLegacy judges each Secret by itself, and names everything that has its token as its users.
func (j *judge) judgeLegacy() {
	if j.Keys == nil {
		return
	}
	if gap := j.Legacy.Gap; gap != nil {
		check := gap.Check(checkLegacy, "legacy tokens, which die with their key")
		if j.dropped() {
			check.Result = issuer.Warn
		}
		j.note(check)
		return
	}
	j.findUsers()
	for _, listed := range j.Legacy.Secrets {
		found := len(j.findings[checkLegacy])
		if owner := j.judgeSecret(j.secrets[listed.SecretName()]); len(j.findings[checkLegacy]) > found {
			j.findings[checkLegacy][found].Owner = owner
		}
	}
}

func (j *judge) findUsers() {
	if len(j.secrets) == 0 {
		return
	}
	for _, pod := range j.Pods {
		for _, used := range pod.Uses {
			if secret := j.secrets[pod.Namespace+"/"+used.Name]; secret != nil && used.Kind == "Secret" {
				secret.pods = append(secret.pods, pod.Name)
			}
		}
	}
	copied := func(c claims.Claims, place string) {
		if secret := j.secretOf(c); secret != nil && place != "Secret "+c.SecretName() {
			secret.copies = append(secret.copies, place)
		}
	}
	for _, object := range j.Objects {
		head := cmp.Or(object.PartOf, object.Reference)
		for _, token := range object.Tokens {
			copied(token.Claims, head.Kind+" "+path.Join(object.Namespace, head.Name))
		}
	}
	for name, node := range j.Nodes {
		if node.Reading != nil {
			for _, found := range node.Reading.Copies {
				copied(found.Claims, found.Path+" on node "+name)
			}
		}
	}
	byAccount := map[string][]*legacySecret{}
	for _, secret := range j.secrets {
		byAccount[secret.Account] = append(byAccount[secret.Account], secret)
	}
	for _, use := range j.legacyUses {
		for _, secret := range byAccount[use.Account] {
			// Before Kubernetes 1.27 the logs name only the account.
			if (use.ID == "" || use.ID == secret.Secret) && !use.Last.Before(secret.Created) {
				secret.calls = append(secret.calls, use)
			}
		}
	}
}

// judgeSecret returns the owner of its finding, if it has one. A Secret that a person made
// blocks however long it has gone unused, since it may be the way in for an emergency.
func (j *judge) judgeSecret(s *legacySecret) (owner string) {
	namespace, _, _ := strings.Cut(s.Account, "/")
	h := issuer.Holder{Kind: "Secret", Namespace: namespace, Name: s.Secret, Issuer: j.name(s.Claims), Verdict: issuer.Holds}
	result := issuer.Fail
	idle := s.Generated && len(s.pods)+len(s.copies)+len(s.calls) == 0 && j.Now.Sub(s.LastUsed) > unusedFor
	tracked := !j.Legacy.TrackedSince.IsZero() && j.Now.Sub(later(j.Legacy.TrackedSince, s.Created)) > unusedFor
	switch dead := j.dead(s.Claims); {
	case dead != "":
		result, h.Verdict, h.Evidence = issuer.Pass, issuer.Clear, "its legacy token "+dead
	case !j.outgoing(s.Claims):
		result, h.Verdict, h.Evidence = issuer.Pass, issuer.Clear, "its legacy token is of "+h.Issuer
	case idle && tracked && !j.Strict:
		owner, result, h.Verdict = longUnused, issuer.Warn, issuer.Likely
		h.Evidence = "Kubernetes generated its legacy token, which dies with " + j.leaving() + " and has not been used for over a year"
		h.Remedy = "Nobody is likely to miss these. Delete them when you like."
	case idle:
		owner = noKnownUse
		h.Evidence = "Kubernetes generated its legacy token, which dies with " + j.leaving() + "; no use of it is known, but that is no proof"
		h.Remedy = "Give anybody outside the cluster who has one of these a new token. Then delete them, or use --waive " + checkLegacy + "=" + noKnownUse + ", which lifts none that is known to be in use."
	default:
		h.Evidence, h.Remedy = j.describeSecret(s), secondSecret(s.Account, s.Secret)
		if use := lastOf(s.calls); use != nil {
			// Before Kubernetes 1.27 only the logs show a use, and each roll takes them away.
			j.keep(issuer.Caller{Account: s.Account, ID: use.ID, Legacy: true, Key: s.Key, Agent: use.Agent, Address: use.Address, First: use.First, Last: use.Last})
		}
	}
	if result == issuer.Fail && j.untold(s.Claims) {
		result, h.Verdict, h.Evidence = issuer.Unknown, issuer.Unclear, h.Evidence+keyUntold
	}
	j.add(checkLegacy, result, h)
	return owner
}

func lastOf(calls []*audit.Use) *audit.Use {
	if len(calls) == 0 {
		return nil
	}
	return slices.MaxFunc(calls, func(a, b *audit.Use) int { return a.Last.Compare(b.Last) })
}

// describeSecret gives its last use and its users.
func (j *judge) describeSecret(s *legacySecret) string {
	parts := []string{"its legacy token of account " + s.Account + " dies with " + j.leaving()}
	switch last := lastOf(s.calls); {
	case last != nil && last.ID != "" && !last.Last.Before(s.LastUsed):
		parts = append(parts, "it was last used at "+stamp(last.Last))
	case !s.LastUsed.IsZero():
		parts = append(parts, "it was last used on "+s.LastUsed.Format(time.DateOnly))
	case last != nil:
		parts = append(parts, "a legacy token of that account was last used at "+stamp(last.Last))
	case !j.Legacy.TrackedSince.IsZero():
		parts = append(parts, "no use was recorded since "+later(j.Legacy.TrackedSince, s.Created).Format(time.DateOnly))
	default:
		parts = append(parts, "its last use is not known")
	}
	var callers []string
	for _, use := range s.calls {
		callers = append(callers, fmt.Sprintf("%q from %s", use.Agent, j.placeOf(use)))
	}
	for _, users := range []struct {
		what  string
		names []string
	}{{"pods that read it", s.pods}, {"callers", callers}, {"copies", s.copies}} {
		if len(users.names) > 0 {
			parts = append(parts, users.what+": "+some(users.names))
		}
	}
	if !j.forecast() && s.Created.After(j.SwitchTime) && !j.untold(s.Claims) {
		parts = append(parts, "it is newer than the switch time, so it was restored, or a kube-controller-manager still signs with that key")
	}
	return strings.Join(parts, "; ")
}

// some names the first few.
func some(names []string) string {
	const shown = 5
	if names = slices.Compact(slices.Sorted(slices.Values(names))); len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

// secondSecret is the safe way out. Emptying the first gets a new token too, but kills every copy of the old one at once.
func secondSecret(account, first string) string {
	namespace, name, _ := strings.Cut(account, "/")
	manifest, _ := json.Marshal(map[string]any{ // strings always encode
		"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
		"metadata": map[string]any{"generateName": name + "-token-", "annotations": map[string]string{"kubernetes.io/service-account.name": name}},
	})
	return fmt.Sprintf("After the switch, make a second Secret for the account: `%s | %s`. Move the users to it, and only then delete the first: `%s`.",
		shell.Join("echo", string(manifest)), shell.Join("kubectl", "-n", namespace, "create", "-f", "-"), shell.Join("kubectl", "-n", namespace, "delete", "secret", first))
}
