package rollout

import (
	"context"
	"fmt"
	"path"
	"slices"
	"sync"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/pkg/issuer"
)

// maxRolesTried bounds the calls to STS. What refuses an issuer mostly does so for every role.
const maxRolesTried = 50

// stsAccepts assumes the roles that are in use with tokens of NEW, once a server signs them. No look at
// IAM can take its place: an organization's policy, or a role in another account, shows only here.
func stsAccepts(ctx context.Context, g *gate) issuer.Checks {
	named := g.config.Role
	if _, signs := g.snapshot().signerOf(g.record.To); !signs || g.config.ClusterOnly || g.Repair || named.Role == "" && !hasRoles(g) {
		return nil
	}
	g.stsTried = true
	var checks issuer.Checks
	if named.Role != "" {
		checks = assumeAs(ctx, g, g.record.To, []inventory.RoleUse{named})
	}
	if hasRoles(g) {
		checks = append(checks, tryRolesInUse(ctx, g)...)
	}
	if len(checks) == 0 && oldGaveAccess(g) {
		return issuer.Checks{stsUntried()}
	}
	if g.record.Leaked() {
		return asWarnings(checks) // STS had no lead time, and there is no way back
	}
	for i := range checks {
		if checks[i].Blocks() {
			checks[i].Remedy += " Until then, pods that get a token of the new " + g.record.Noun() + " are refused: `issuer-migrate rollback` makes the old one sign again."
		}
	}
	return checks
}

// oldGaveAccess reports whether pods may have had roles through OLD.
func oldGaveAccess(g *gate) bool {
	return g.record.ServesOld() || g.record.Rotation != nil && g.snapshot().Manifest.PublishesKeys()
}

func tryRolesInUse(ctx context.Context, g *gate) issuer.Checks {
	uses, err := fetch(ctx, g.observer, "find the roles that pods use", g.Objects.RoleUses)
	if err != nil {
		return unknown(check.STSAssumeRole, "tell which roles are in use", err)
	}
	uses = slices.DeleteFunc(uses, func(use inventory.RoleUse) bool {
		return use == g.config.Role || g.roleWaived(path.Base(use.Role))
	})
	if len(uses) > maxRolesTried {
		g.say("pods use %d roles; trying %d of them", len(uses), maxRolesTried)
		uses = uses[:maxRolesTried]
	}
	checks := assumeAs(ctx, g, g.record.To, uses)
	if !checks.Blocked() {
		return checks
	}
	// A role may be broken already, or refuse this machine's address. A token of OLD tells.
	var control issuer.Checks
	if _, signs := g.snapshot().signerOf(g.record.From); signs {
		control = assumeAs(ctx, g, g.record.From, uses)
	}
	someWork := slices.ContainsFunc(checks, func(c issuer.Check) bool { return c.Result == issuer.Pass })
	for i := range checks {
		switch c := &checks[i]; {
		case !c.Blocks():
		case control != nil && control[i].Result == issuer.Pass:
			c.Message += "; it does take a token of the old " + g.record.Noun()
		case control != nil && control[i].Result == issuer.Fail:
			c.Result, c.Message = issuer.Warn, c.Message+"; it refuses a token of the old "+g.record.Noun()+" too, so this proves nothing"
		case control == nil && someWork || !oldGaveAccess(g):
			c.Result, c.Message = issuer.Warn, c.Message+"; whether it ever took the old "+g.record.Noun()+" can't be told"
		}
	}
	return checks
}

// assumeAs returns one finding for each use, with a token from a server that signs with the issuer.
func assumeAs(ctx context.Context, g *gate, signer string, uses []inventory.RoleUse) issuer.Checks {
	server, _ := g.snapshot().signerOf(signer)
	checks := make(issuer.Checks, len(uses))
	var all sync.WaitGroup // a refusal is tried again for a while, so they go together
	for i, use := range uses {
		g.say("assuming %s as %s/%s, with a token from %s", use.Role, use.Namespace, use.Account, server.Node)
		token, err := fetch(ctx, g.observer, fmt.Sprintf("get a token for %s/%s", use.Namespace, use.Account), func(ctx context.Context) (string, error) {
			return g.API.TokenFrom(ctx, g.snapshot().answered(server), use.Namespace, use.Account, use.Audience, cluster.ShortestLife)
		})
		if err != nil {
			checks[i] = issuer.Found(check.STSAssumeRole, issuer.Unknown, "%v", err).WithRemedy("See that the account exists, and that you may create tokens for it.")
			continue
		}
		all.Go(func() { checks[i] = g.Proof.AssumeRole(ctx, use.Role, token)[0] })
	}
	all.Wait()
	for i, use := range uses {
		checks[i].Subject = path.Base(use.Role)
	}
	return checks
}

// signerOf returns a server that is staying and signs with the issuer.
func (s Snapshot) signerOf(name string) (issuer.Server, bool) {
	for _, server := range s.known() {
		if server.Issuers.Signer() == name && !server.Leaving {
			return server, true
		}
	}
	return issuer.Server{}, false
}

// roleWaived reports whether the user has taken a role on themselves, by its name or a pattern.
func (g *gate) roleWaived(name string) bool {
	return slices.ContainsFunc(slices.Concat(g.waivers.given, g.record.Waivers), func(w issuer.Waiver) bool {
		return w.Subject != "" && w.Lifts(issuer.Check{ID: check.RolesTrust, Result: issuer.Fail, Subject: name})
	})
}

func stsUntried() issuer.Check {
	return issuer.Found(check.STSAssumeRole, issuer.Warn, "STS was not tried: only assuming a real role proves IRSA").
		WithRemedy("Run `issuer-migrate verify --role-arn ARN --service-account NAMESPACE/NAME`.")
}
