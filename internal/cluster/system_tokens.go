package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/english"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// authenticates looks at each system pod from both ends. The servers must accept
// a new token of its account; and as the pod may be using another token than
// that, nothing in its history or its log may show that it is being refused.
func (c *Cluster) authenticates(ctx context.Context, servers []issuer.Server, v *systemView) issuer.Checks {
	id := check.SystemAuthenticates
	reached, findings := c.reach(ctx, id, servers)
	created, err := c.accountAges(ctx, v)
	if err != nil {
		return append(findings, kube.Unknown(id, "list the ServiceAccounts", err))
	}
	byAccount := map[string][]*corev1.Pod{}
	for _, p := range v.pods {
		if check, found := v.refused(p, created); found {
			findings = append(findings, check)
		} else if p.hasToken {
			byAccount[accountOf(p.Pod)] = append(byAccount[accountOf(p.Pod)], p.Pod)
		}
	}
	accounts := slices.Sorted(maps.Keys(byAccount))
	if len(reached) == 0 {
		return findings
	}
	barred := 0
	for _, trial := range inParallel(accounts, func(account string) accountTrial { return tryAccount(ctx, reached, byAccount[account]) }) {
		findings = append(findings, trial.findings...)
		if trial.barred {
			barred++
		}
	}
	message := fmt.Sprintf("new tokens of %s authenticate on every API server, and no pod shows that it is refused", english.Plural(len(accounts), "system account"))
	if barred > 0 {
		// A server judges a token by its issuer, key and audience, and by whether its account
		// and pod exist. With those known to exist, a token of any account shows the same.
		findings = append(findings, crossCheck(ctx, id, reached)...)
		message = fmt.Sprintf("%s exist, and no pod shows that it is refused; tokens of %s/%s, standing in for %d that this user may not mint for, authenticate on every API server",
			english.Plural(len(accounts), "system account"), idleNamespace, idleAccount, barred)
	}
	return issuer.OrPass(id, findings, message)
}

func accountOf(pod *corev1.Pod) string {
	return pod.Namespace + "/" + kube.Account(pod)
}

// accountAges returns when each of the system pods' accounts was created, if it exists.
func (c *Cluster) accountAges(ctx context.Context, v *systemView) (map[string]time.Time, error) {
	wanted := map[string]bool{}
	for _, p := range v.pods {
		wanted[accountOf(p.Pod)] = true
	}
	accounts, err := kube.Collect(ctx, c.client.CoreV1().ServiceAccounts("").List, metav1.ListOptions{}, func(account *corev1.ServiceAccount) (metav1.ObjectMeta, bool) {
		return account.ObjectMeta, wanted[account.Namespace+"/"+account.Name]
	})
	created := map[string]time.Time{}
	for _, account := range accounts {
		created[account.Namespace+"/"+account.Name] = account.CreationTimestamp.Time
	}
	return created, err
}

// refused returns a finding if the token that the pod has can't be working.
func (v *systemView) refused(p *systemPod, created map[string]time.Time) (issuer.Check, bool) {
	fail := func(problem, remedy string) (issuer.Check, bool) {
		return podFinding(check.SystemAuthenticates, issuer.Fail, p.Pod, "can't authenticate: "+problem, remedy), true
	}
	replace := fmt.Sprintf("Give it a new token with `kubectl -n %s delete pod %s`. If that doesn't help, see where it gets its token from.", p.Namespace, p.Name)
	accountCreated, exists := created[accountOf(p.Pod)]
	switch {
	case p.hasToken && !exists:
		return fail(fmt.Sprintf("its ServiceAccount %q no longer exists", kube.Account(p.Pod)), "Recreate the account, then replace the pod.")
	case p.hasToken && accountCreated.After(p.CreationTimestamp.Time) && v.now.Sub(accountCreated) < time.Hour:
		// A token names its account's UID. kubelet renews the file within the hour.
		return fail(fmt.Sprintf("its token is of an earlier ServiceAccount %q, which was deleted", kube.Account(p.Pod)), replace)
	}
	for _, log := range p.logs {
		if log.ended && log.AtEnd() && !kube.IsReady(p.Pod) {
			return fail(fmt.Sprintf("container %s exited after logging that its token was rejected", log.container), replace)
		}
		// No baseline excuses this: the pod was no less broken for being so before the stage.
		if !log.ended && log.Ongoing(v.now) && log.Dominant() {
			return fail(fmt.Sprintf("container %s logs little else than that its token is rejected", log.container), replace)
		}
	}
	return issuer.Check{}, false
}

type accountTrial struct {
	findings issuer.Checks
	// barred is true if the user may not mint tokens for the account.
	barred bool
	// gone is true if the pod was deleted before the trial was over.
	gone bool
}

// tryAccount tries the first of an account's pods that is still there.
func tryAccount(ctx context.Context, servers []linked, pods []*corev1.Pod) accountTrial {
	for _, pod := range pods {
		trial := tryPod(ctx, servers, pod)
		// A pod's tokens die with it, so a refusal counts only if the pod outlives it.
		if trial.gone || (trial.findings.Blocked() && tryPod(ctx, servers, pod).gone) {
			continue
		}
		return trial
	}
	return accountTrial{}
}

// tryPod has each server mint the token that kubelet would get for the pod, and all of them review it.
func tryPod(ctx context.Context, servers []linked, pod *corev1.Pod) (trial accountTrial) {
	id := check.SystemAuthenticates
	spec := authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}}
	// One token of each signer will do.
	minters := slices.CompactFunc(slices.Clone(servers), func(a, b linked) bool { return a.Issuers.Signer() == b.Issuers.Signer() })
	for _, minter := range minters {
		token, err := mint(ctx, minter.link.Client, pod.Namespace, kube.Account(pod), spec)
		switch {
		case apierrors.IsForbidden(err):
			return accountTrial{barred: true}
		case isPodGone(err) || apierrors.IsConflict(err):
			return accountTrial{gone: true}
		case err != nil:
			return accountTrial{findings: issuer.Checks{podFinding(id, issuer.Unknown, pod,
				fmt.Sprintf("could not be tested: minting a token on %s: %v", minter.Node, err), kube.Remedy(err))}}
		}
		for _, verdict := range reviewOnAll(ctx, servers, token) {
			if verdict.err != nil {
				trial.findings = append(trial.findings, podFinding(id, issuer.Unknown, pod,
					fmt.Sprintf("could not be tested on %s: %v", verdict.node, verdict.err), kube.Remedy(verdict.err)))
			} else if verdict.refused {
				trial.findings = append(trial.findings, podFinding(id, issuer.Fail, pod,
					fmt.Sprintf("can't authenticate: the API server on %s refuses the token that it would get from the one on %s (%s)", verdict.node, minter.Node, verdict.reason),
					"The servers differ in issuers, keys or audiences. `issuer-migrate status` shows the way out."))
			}
		}
	}
	return trial
}
