package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/verify"
)

// preflight runs every check that must hold before we change the spec. forward
// is false for a rollback, which doesn't need what only NEW needs.
func (r *run) preflight(ctx context.Context, stage issuer.Stage, forward bool) issuer.Checks {
	r.say("running the preflight checks")
	checks := r.checkSpec()
	if !forward {
		checks = slices.DeleteFunc(checks, func(c issuer.Check) bool {
			return c.ID == "verifiers.outside" || c.ID == "irsa.too-early" || strings.HasPrefix(c.ID, "discovery.")
		})
	}
	checks = append(checks, r.checkKopsAPI(ctx), r.checkKnown(), r.checkKops(ctx))
	checks = append(checks, r.checkServers()...)
	checks = append(checks, r.checkPending(ctx))
	checks = append(checks, r.inspect.Permissions(ctx, verify.Needs{
		Record: true, Probes: true, Evict: true,
		Secrets: !r.config.Evidence.SkipSecrets, ProbeNamespace: r.config.Evidence.Probes.Namespace,
		// A repair or a rollback must not wait for a webhook that the outage has taken down.
		TryProbes: forward && !r.needsRepair(stage), SkipNodeProbe: r.config.Evidence.SkipNodeProbe, ProbeImage: r.config.Evidence.Probes.Image,
	})...)
	// A repair doesn't wait for AWS; the gate before the switch still does.
	if forward && !r.needsRepair(stage) && stage != issuer.Drop {
		checks = append(checks, r.checkSite(ctx)...)
	}
	return append(checks, r.checkHealth(ctx, stage)...)
}

// checkSpec validates the spec against the migration.
func (r *run) checkSpec() issuer.Checks {
	c := r.cluster()
	checks := r.record.Validate(c)
	if r.spec == nil {
		return checks
	}
	for _, a := range r.state().Bootable {
		if r.record.StageOf(a.Issuers) == issuer.Mixed {
			return append(checks, issuer.Found("spec.issuers", issuer.Fail, "%s would sign with %s, which is neither %s nor %s", a.Name, a.Issuers.Signer(), r.record.From, r.record.To).
				WithRemedy("Someone has set another issuer in the spec. Put back the one that the servers run, and run `kops update cluster --yes`."))
		}
	}
	return checks
}

// checkServers compares the running servers with the spec: replacing one rolls
// out every difference, not only ours.
func (r *run) checkServers() issuer.Checks {
	var checks issuer.Checks
	c := r.cluster()
	for _, s := range r.known() {
		if floor := issuer.CheckKubernetes("the API server on "+s.Node, s.Version, r.record.From); floor.Blocks() {
			return issuer.Checks{floor}
		}
		running, _ := version.ParseGeneric(s.Version)
		if wanted, err := version.ParseGeneric(c.KubernetesVersion); err == nil && !wanted.EqualTo(running) {
			check := issuer.Found("kubernetes.upgrade", issuer.Fail, "the API server on %s runs %s and the spec has %s, so replacing it would also change Kubernetes", s.Node, s.Version, c.KubernetesVersion).
				WithRemedy("Finish that upgrade first.")
			check.Subject = s.Node
			checks = append(checks, check)
		}
		if len(s.Audiences) > 0 {
			if same := issuer.CheckAudiences(s.Audiences, c.Audiences()); same.Blocks() {
				return append(checks, same)
			}
		}
	}
	return checks
}

var kopsFloor = version.MustParseGeneric("1.28.5")

func (r *run) checkKops(ctx context.Context) issuer.Check {
	const id = "kops.version"
	var binary, cluster string
	var have, last *version.Version
	err := r.retry(ctx, "ask kops for its version", func() (err error) {
		if binary, cluster, err = r.kops.Versions(ctx); err != nil {
			return err
		}
		if have, err = version.ParseGeneric(binary); err != nil || have.LessThan(kopsFloor) {
			return err
		}
		if last, err = version.ParseGeneric(cluster); err != nil {
			return fmt.Errorf("for the version that last updated the cluster, kops says %q", cluster)
		}
		return nil
	})
	switch {
	case err != nil:
		return unknown(id, "compare kOps versions", err)
	case have.LessThan(kopsFloor) || last.LessThan(kopsFloor):
		return issuer.Found(id, issuer.Fail, "kOps before 1.28.5 drops additionalServiceAccountIssuers without a word; the binary is %s", strings.TrimSuffix(binary+", and the cluster was last updated by "+cluster, ", and the cluster was last updated by ")).
			WithRemedy("Pin spec.kubeAPIServer.serviceAccountIssuer to %s, take out a serviceAccountIssuerDiscovery that came too early, run `kops update cluster --yes`, and replace any control-plane instance that has another issuer, one at a time, with `kops delete instance`. Upgrade to kOps 1.28.5 or later, then migrate.", r.record.From)
	case binary != cluster:
		return issuer.Found(id, issuer.Fail, "the kops binary is %s, but %s last updated the cluster: `kops update` would also change its version", binary, cluster).
			WithRemedy("Give --kops with the path of kops %s, or finish the upgrade first.", cluster)
	}
	return issuer.Found(id, issuer.Pass, "kops %s is the version that last updated the cluster", binary)
}

// checkKopsAPI finds out, before the spec is touched, whether kops could replace a server.
func (r *run) checkKopsAPI(ctx context.Context) issuer.Check {
	var listing kops.Listing
	err := r.retry(ctx, "list the instances", func() (err error) { listing, err = r.kops.Instances(ctx); return err })
	r.groups.Learn(listing, r.spec.Cluster, r.servers)
	return kops.CheckAPI(listing, err)
}

// checkPending keeps us from applying changes that are someone else's.
func (r *run) checkPending(ctx context.Context) issuer.Check {
	pending, err := r.preview(ctx)
	if err != nil {
		return unknown("kops.pending", "tell what is pending", err)
	}
	return pending.Check()
}

// checkHealth only warns where the ill health is what the stage repairs.
func (r *run) checkHealth(ctx context.Context, stage issuer.Stage) issuer.Checks {
	if !r.needsRepair(stage) {
		return r.onceCalm(ctx, stage, func() issuer.Checks { return r.inspect.Health(ctx) })
	}
	return append(soften(r.inspect.Health(ctx)), soften(issuer.Checks{r.checkSafe()})...)
}

// soften turns findings that hold things up into warnings.
func soften(checks issuer.Checks) issuer.Checks {
	checks = slices.Clone(checks)
	for i, c := range checks {
		if c.Blocks() || c.Result == issuer.Waiting {
			checks[i].Result = issuer.Warn
		}
	}
	return checks
}

// checkOwner asks for the user's word that the spec is ours to edit.
func (r *run) checkOwner() issuer.Check {
	const id = "spec.owner"
	if r.config.Owner == "kops" || r.config.Owner == "" && r.record.Owner == "kops" {
		return issuer.Found(id, issuer.Pass, "the spec is edited in kOps' state store, by your word")
	}
	return issuer.Found(id, issuer.Fail, "this edits the spec in kOps' state store, and a Git pipeline or Terraform that owns the spec would revert that half way").
		WithRemedy("If nothing else writes the spec, add --owner kops. If Git or Terraform does (--target=terraform, or the kOps provider), edit the manifest with `issuer-migrate next -f FILE`, publish with `issuer-migrate publish`, and import the IAM provider with the block that it prints: see docs/gitops.md.")
}
