package rollout

import (
	"cmp"
	"context"
	"slices"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/kube/addon"
	"issuer-migrate/pkg/issuer"
)

func noOtherWebhook(ctx context.Context, g *gate) issuer.Checks {
	switch w, err := fetch(ctx, g.observer, "look at the webhook", g.Addons.Webhook); {
	case err != nil:
		return unknown(check.WebhookOther, "look for another pod identity webhook", err)
	case w.Other != "":
		return issuer.Checks{issuer.Found(check.WebhookOther, issuer.Fail, "the MutatingWebhookConfiguration %s is a pod identity webhook of your own, which kOps' would overwrite or double", w.Other).
			WithRemedy("Keep yours, or uninstall it first.")}
	}
	return nil
}

func noOtherCertManager(ctx context.Context, g *gate) issuer.Checks {
	switch c, err := fetch(ctx, g.observer, "look at cert-manager", g.Addons.CertManager); {
	case err != nil:
		return unknown(check.WebhookCertManager, "look for a cert-manager of your own", err)
	case c.Own && !g.snapshot().Specs.Applied.Addons.CertManager:
		return issuer.Checks{issuer.Found(check.WebhookCertManager, issuer.Fail, "kOps would install its cert-manager over the one that the cluster has").
			WithRemedy("Set certManager.managed to false.")}
	}
	return nil
}

func certManagerReady(ctx context.Context, g *gate) issuer.Checks {
	switch c, err := fetch(ctx, g.observer, "look at cert-manager", g.Addons.CertManager); {
	case err != nil:
		return unknown(check.WebhookCertManager, "tell whether cert-manager is ready", err)
	case c.Trouble != "":
		return issuer.Checks{issuer.Found(check.WebhookCertManager, issuer.Waiting, "cert-manager is not ready: %s", c.Trouble).
			WithRemedy("The webhook gets its certificate from it. kOps' own arrives within a minute or two of the update; if it stays so, look at its pods.")}
	}
	return issuer.Checks{issuer.Found(check.WebhookCertManager, issuer.Pass, "cert-manager is ready, and takes a Certificate")}
}

func nothingNeedsWebhook(ctx context.Context, g *gate) (checks issuer.Checks) {
	accounts, err := fetch(ctx, g.observer, "list the annotated accounts", g.Addons.Accounts)
	if err != nil {
		return unknown(check.RollbackDependents, "tell which pods the webhook serves", err)
	}
	for _, name := range accounts.Served {
		checks = append(checks, about(name, issuer.Found(check.RollbackDependents, issuer.Fail, "%s gets its role from the webhook, and its next pods would start without one", name).
			WithRemedy("Patch it as `issuer-migrate verify --service-account NAMESPACE/NAME` shows, or waive this.").WithFix(issuer.Consent)))
	}
	return checks
}

// accountsTrusted holds before the webhook, which moves the next pods of each annotated account from the instance's role to that one.
func accountsTrusted(ctx context.Context, g *gate) issuer.Checks {
	accounts, err := fetch(ctx, g.observer, "list the annotated accounts", g.Addons.Accounts)
	if err != nil {
		return unknown(check.AccountsTrust, "try the annotated accounts' roles", err)
	}
	var uses []inventory.RoleUse
	for _, a := range accounts.Annotated {
		a.Audience = cmp.Or(a.Audience, issuer.KopsAudience)
		uses = append(uses, a.RoleUse)
	}
	return assumeAnnotated(ctx, g, uses)
}

// assumeAnnotated asks STS, since a trust policy shows neither a role in another account nor an organization's policy.
func assumeAnnotated(ctx context.Context, g *gate, uses []inventory.RoleUse) (checks issuer.Checks) {
	for some := range slices.Chunk(uses, maxRolesTried) {
		for i, c := range assumeNow(ctx, g, some) {
			c.ID = check.AccountsTrust
			checks = append(checks, about(some[i].Namespace+"/"+some[i].Account, c))
		}
	}
	return checks
}

// webhookWorks asks each API server, in a dry run, for a new pod of an annotated account, and assumes the role that it is given.
func webhookWorks(ctx context.Context, g *gate) issuer.Checks {
	w, err := fetch(ctx, g.observer, "look at the webhook", g.Addons.Webhook)
	const cause = "A run with --yes takes the webhook out. Before you enable it again, look at cert-manager's log and the Events in kube-system, and see that the API servers reach pods on port 443."
	switch {
	case err != nil:
		return unknown(check.WebhookAdmits, "tell whether the webhook works", err)
	case !w.Active && w.Applied:
		return issuer.Checks{issuer.Found(check.WebhookAdmits, issuer.Fail, "the webhook's configuration has been deleted, and kOps won't apply it again").
			WithRemedy("With --yes the rest is taken out too. Then enable it again.").WithFlag("--yes")}
	case !w.Active:
		return issuer.Checks{issuer.Found(check.WebhookAdmits, issuer.Waiting, "kOps has not applied the webhook").
			WithRemedy("It does within a minute or two. If not, see the log of protokube or kops-channels on the control plane.")}
	}
	accounts, err := fetch(ctx, g.observer, "list the annotated accounts", g.Addons.Accounts)
	if err != nil {
		return unknown(check.WebhookInjects, "find an annotated account", err)
	}
	sample := inventory.RoleUse{Namespace: addonNamespace, Account: "default"}
	for _, a := range slices.Backward(accounts.Annotated) {
		if g.peek(issuer.Checks{about(a.Namespace+"/"+a.Account, issuer.Found(check.AccountsTrust, issuer.Fail, "untried"))}).Blocked() {
			sample = a.RoleUse
		}
	}
	var given inventory.RoleUse
	var doubts issuer.Checks
	for _, server := range g.snapshot().known() {
		switch given, err = g.Addons.Admit(ctx, server, sample.Namespace, sample.Account); {
		case addon.StopsPods(err):
			return issuer.Checks{issuer.Found(check.WebhookAdmits, issuer.Fail, "pods can't be created through the API server on %s: %v", server.Node, err).WithRemedy(cause).WithFlag("--yes")}
		case err != nil:
			doubts = append(doubts, issuer.Found(check.WebhookInjects, issuer.Unknown, "the API server on %s refuses a dry run of a pod for another reason: %v", server.Node, err).
				WithRemedy("Create a pod of an annotated account yourself, see that it has AWS_ROLE_ARN, and waive this check."))
		case given.Role != sample.Role && sample.Role != "":
			doubts = append(doubts, issuer.Found(check.WebhookInjects, issuer.Waiting, "a new pod of %s/%s doesn't get the role %s", sample.Namespace, sample.Account, sample.Role).
				WithRemedy("See the log of the Deployment kube-system/pod-identity-webhook."))
		}
	}
	if w.Trouble != "" {
		doubts = append(doubts, issuer.Found(check.WebhookInjects, issuer.Waiting, "the webhook is not up in full: %s", w.Trouble).WithRemedy("It fails closed, so it needs all its pods. Look at them with kubectl."))
	}
	if len(doubts) > 0 {
		return doubts
	}
	checks := issuer.Checks{issuer.Found(check.WebhookAdmits, issuer.Pass, "pods can be created through each API server")}
	if sample.Role == "" {
		return append(checks, issuer.Found(check.WebhookInjects, issuer.Warn, "no account is annotated with a role yet, so no pod was given one").
			WithRemedy("`issuer-migrate verify --service-account NAMESPACE/NAME` prints a trust policy and the annotation. Then run this again."))
	}
	checks = append(checks, issuer.Found(check.WebhookInjects, issuer.Pass, "a new pod of %s/%s gets the role %s, and a token for it", sample.Namespace, sample.Account, given.Role))
	return slices.Concat(checks, assumeAnnotated(ctx, g, []inventory.RoleUse{given}), stalePods(accounts))
}

// stalePods lists the pods that predate their account's annotation, or the webhook.
func stalePods(accounts inventory.Accounts) (checks issuer.Checks) {
	for _, a := range accounts.Annotated {
		for _, name := range a.Stale {
			checks = append(checks, about(name, issuer.Found(check.AccountsPods, issuer.Warn, "%s has pods without the role %s: they predate the annotation of the account %s, or the webhook", name, a.Role, a.Account).
				WithRemedy("Only a new pod gets it, and only from the webhook: restart them with `kubectl rollout restart`, after `issuer-migrate enable webhook` if there is none.")))
		}
	}
	return checks
}

// verifyAccounts lists the annotated accounts whose role doesn't trust them, and the pods that predate their annotation.
// Those are a workload's troubles and not the cluster's, so they only warn.
func verifyAccounts(ctx context.Context, g *gate) issuer.Checks {
	now := g.snapshot()
	if g.config.ClusterOnly || !now.Specs.Stored || !now.idle() || now.Specs.Applied.Fields.Discovery == nil {
		return nil
	}
	accounts, err := fetch(ctx, g.observer, "list the annotated accounts", g.Addons.Accounts)
	if err != nil {
		return asWarnings(unknown(check.AccountsTrust, "try the annotated accounts' roles", err))
	}
	byDefault := issuer.STSAudience
	if now.Specs.Applied.PodIdentityWebhook {
		byDefault = issuer.KopsAudience
	}
	var uses []inventory.RoleUse
	for _, a := range accounts.Annotated {
		a.Audience = cmp.Or(a.Audience, a.InUse, byDefault)
		uses = append(uses, a.RoleUse)
	}
	return append(asWarnings(assumeAnnotated(ctx, g, uses)), stalePods(accounts)...)
}
