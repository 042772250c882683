package rollout

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/cluster"
	"issuer-migrate/pkg/issuer"
)

func serversKnown(_ context.Context, g *gate) issuer.Checks {
	now := g.snapshot()
	if g.underWay {
		// The server that we have just terminated is waited for before the spec is written.
		now.Servers = slices.DeleteFunc(slices.Clone(now.Servers), isStaleLease)
	}
	return issuer.Checks{checkKnown(now)}
}

// checkKnown is the check that every API server has answered for itself.
func checkKnown(s Snapshot) issuer.Check {
	if why := s.unsettled(); why != "" {
		return issuer.Found(check.ServersKnown, issuer.Unknown, "%s", why).
			WithRemedy("If an instance is being replaced, wait for it. If one is stuck, look at it with `kops validate cluster`, and replace it with `kops delete instance`.")
	}
	return issuer.Found(check.ServersKnown, issuer.Pass, "each API server answered for itself (%d in all)", len(s.Servers))
}

// safeStep puts the manifest to the safety rule, and to all else that can be told from two manifests.
func safeStep(_ context.Context, g *gate) issuer.Checks {
	now := g.snapshot()
	base := now.Specs.Applied
	if known := now.known(); len(known) > 0 && len(known[0].Audiences) > 0 {
		base.APIAudiences = known[0].Audiences
	}
	checks, _ := issuer.Guard(now.state(), base, g.After)
	// Two rows of their own know more about these than the manifests tell.
	if checks = except(checks, check.RolesLifecycle); oldTakesOver(g) {
		checks = except(checks, check.RollbackDependents)
	}
	if g.Stage == issuer.Switch && g.Back || g.Repair {
		checks = except(checks, check.IssuerURL) // OLD need not be a URL, and the way back to it must stay open
	}
	return g.aboutARealManifest(checks)
}

// aboutARealManifest drops the manifest's version where only servers were seen. Theirs has a row of its own.
func (g *gate) aboutARealManifest(checks issuer.Checks) issuer.Checks {
	if !g.snapshot().Specs.Stored && g.file == nil {
		return except(checks, check.KubernetesVersion)
	}
	return checks
}

// checkSafe applies the safety rule to the cluster as it stands.
func checkSafe(s Snapshot) issuer.Check {
	var reasons []string
	for _, v := range s.state().Violations() {
		reasons = append(reasons, v.String())
	}
	if reasons == nil {
		return issuer.Found(check.IssuersSafe, issuer.Pass, "every server accepts every %s that any server signs with", s.Record.Noun())
	}
	return issuer.Found(check.IssuersSafe, issuer.Fail, "%s", strings.Join(reasons, "; ")).
		WithRemedy("Replace no instance by hand. `issuer-migrate %s` repairs this on the way to the new %s, and `issuer-migrate rollback` on the way back.", s.Record.Command(), s.Record.Noun())
}

func validManifest(_ context.Context, g *gate) issuer.Checks {
	if g.record.To == "" {
		return nil
	}
	checks := slices.DeleteFunc(g.record.Validate(g.Before), func(c issuer.Check) bool {
		return (g.Back || g.goal.Back) && (check.Is(c.ID, check.AboutStore) || check.Is(c.ID, check.AboutSwitch))
	})
	checks = g.aboutARealManifest(checks)
	for _, a := range g.snapshot().Specs.Bootable {
		if g.record.StageOf(a.Issuers) == issuer.Mixed {
			return append(checks, issuer.Found(check.SpecIssuers, issuer.Fail, "%s would sign with %s, which is neither %s nor %s", a.Name, a.Issuers.Signer(), g.record.From, g.record.To).
				WithRemedy("Someone has set another issuer in the spec. Put back the one that the servers run, and run `kops update cluster --yes`."))
		}
	}
	return checks
}

// serversMatchManifest holds because replacing a server rolls out every difference, not only ours.
func serversMatchManifest(_ context.Context, g *gate) issuer.Checks {
	now := g.snapshot()
	checks := checkKubernetes(now)
	for _, s := range now.known() {
		running, _ := version.ParseGeneric(s.Version)
		if wanted, err := version.ParseGeneric(g.After.KubernetesVersion); err == nil && running != nil && !wanted.EqualTo(running) {
			upgrade := issuer.Found(check.KubernetesUpgrade, issuer.Fail, "the API server on %s runs %s and the spec has %s, so replacing it would also change Kubernetes", s.Node, s.Version, g.After.KubernetesVersion).
				WithRemedy("Finish that upgrade first.")
			upgrade.Subject = s.Node
			checks = append(checks, upgrade)
		}
		if same := issuer.CheckAudiences(s.Audiences, g.After.Audiences()); len(s.Audiences) > 0 && same.Blocks() {
			checks = append(checks, same)
		}
	}
	return checks
}

// checkKubernetes finds a server that is too old to accept two issuers.
func checkKubernetes(s Snapshot) issuer.Checks {
	for _, server := range s.known() {
		if floor := issuer.CheckKubernetes("the API server on "+server.Node, server.Version, s.Record.From); floor.Blocks() {
			return issuer.Checks{floor}
		}
	}
	return nil
}

func permitted(ctx context.Context, g *gate) issuer.Checks {
	return g.Cluster.Permissions(ctx, cluster.Needs{
		Record: true, Probes: true, Evict: true,
		Secrets: g.config.Search.ScanSecrets || g.record.Rotation != nil, ProbeNamespace: g.config.Search.Probes.Namespace,
		// A repair or a rollback must not wait for a webhook that the outage has taken down.
		TryProbes: !g.goal.Back && !g.Repair, StartProbes: g.locked && g.Stage != issuer.Drop && g.snapshot().Phase() == Resting,
		ProbeParallel: g.config.Search.Probes.Parallel, ProbeTimeout: g.config.Search.Probes.Timeout,
		SkipNodeProbe: !g.config.Search.NodeProbe, ProbeImage: g.config.Search.Probes.Image,
	})
}

// healthy only warns where the ill health is what the transition repairs.
func healthy(ctx context.Context, g *gate) issuer.Checks {
	if g.Repair || g.record.Leaked() && g.snapshot().Phase() == Removing {
		return asWarnings(append(g.Cluster.Health(ctx), checkSafe(g.snapshot())))
	}
	if g.underWay {
		g.allowToSettle(settleAfterRepair) // the node that we have just made may still be pulling images
	}
	return g.pollUntilStable(ctx, g.waivePreflight, func() issuer.Checks { return g.Cluster.Health(ctx) })
}

// podsAuthenticate proves that tokens work: fresh ones on every server, and the system pods' own.
func podsAuthenticate(ctx context.Context, g *gate) issuer.Checks {
	g.say("checking that system pods authenticate, with short-lived tokens")
	return g.pollUntilStable(ctx, g.waive, func() issuer.Checks {
		return slices.Concat(g.API.CrossCheck(ctx, g.servers), g.Cluster.System(ctx, g.servers, g.config.Search.SystemNamespaces, g.record.Baseline))
	})
}

// podsStart proves that a new pod gets its network on every node, which takes the CNI's token.
func podsStart(ctx context.Context, g *gate) issuer.Checks {
	return g.Tokens.Sandboxes(ctx, g.config.Search.Probes)
}

// serversAgree proves that each server accepts what the others mint.
func serversAgree(ctx context.Context, g *gate) issuer.Checks {
	return g.pollUntilStable(ctx, g.waive, func() issuer.Checks { return g.API.CrossCheck(ctx, g.servers) })
}
