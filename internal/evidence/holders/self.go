package holders

import (
	"slices"
	"strings"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/pkg/issuer"
)

// Self is the service-account token with which this run reaches the cluster.
type Self struct {
	// Claims has only the Account, and perhaps the ID, if a proxy adds the token, out of our sight.
	claims.Claims
	// Reloads is true if it comes from a file that is read again.
	Reloads bool
}

// JudgeSelf returns the check holders.self alone.
func JudgeSelf(q Question, f Facts) issuer.Checks {
	j := &judge{Question: q, Facts: f, findings: map[string]issuer.Checks{}, texts: map[string]string{}}
	j.judgeSelf()
	return j.findings[checkSelf]
}

// judgeSelf keeps a run from locking itself out half way through a removal, with no canary and no way back.
func (j *judge) judgeSelf() {
	self := j.Self
	if self == nil || j.immune(self.Claims) || self.Issuer != "" && !j.outgoing(self.Claims) {
		return
	}
	namespace, name, _ := strings.Cut(self.Account, "/")
	h := issuer.Holder{
		Kind: "Caller", Namespace: namespace, Name: name, Issuer: j.name(self.Claims), Verdict: issuer.Holds,
		Evidence: "it is this run's own kubeconfig, so the run would lock itself out half way",
		Remedy:   "Use a certificate, from `kops export kubeconfig --admin`, or a token that was minted after the switch time.",
	}
	result := issuer.Fail
	switch {
	case self.Issuer == "":
		if !j.mayBeOutgoing(self) {
			return
		}
		result, h.Verdict = issuer.Unknown, issuer.Unclear
		h.Evidence = "something between this run and the cluster adds that token, and nothing shows its " + j.noun() + "; the run could lock itself out half way"
	case j.untold(self.Claims):
		result, h.Verdict = issuer.Unknown, issuer.Unclear
		h.Evidence = "it is this run's own kubeconfig" + keyUntold
	case self.Reloads && self.PodUID != "" && j.Now.Before(self.Issued.Add(audit.StaleAfter)):
		result, h.ClearsAt = issuer.Waiting, later(self.Issued.Add(renewAfter+reloadWithin), j.Now.Add(recheck))
		h.Remedy = "Wait for kubelet to renew this pod's token, or run again in a new pod."
	}
	j.add(checkSelf, result, h)
}

// mayBeOutgoing is about a token that is out of our sight. One without an id is a legacy token, or from before Kubernetes 1.30.
func (j *judge) mayBeOutgoing(self *Self) bool {
	if self.ID == "" {
		return slices.ContainsFunc(j.Legacy.Secrets, func(s LegacySecret) bool { return s.Account == self.Account && j.live(s.Claims) })
	}
	return !slices.ContainsFunc(j.Audit.Uses, func(use audit.Use) bool { return use.ID == self.ID && j.eraOf(&use) == freshEra })
}
