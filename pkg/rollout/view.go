package rollout

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

// view is what a run last saw of the cluster.
type view struct {
	servers []issuer.Server
	groups  kops.Groups
	// spec is nil where kOps' state is not looked at; applied is then empty.
	spec    *kops.Spec
	applied issuer.Cluster
	// pending is kops' preview of the spec with this revision.
	pending         kops.Pending
	pendingRevision string
	pendingAt       time.Time
	regions         map[string]string
}

func (r *run) lookAtServers(ctx context.Context) error {
	servers, err := r.api.Servers(ctx)
	if err == nil {
		r.servers = servers
		r.assignGroups(ctx)
	}
	return err
}

// assignGroups tells each server's instance group. Without kOps' state none is needed.
func (r *run) assignGroups(ctx context.Context) {
	if r.spec != nil {
		r.groups.Assign(ctx, r.kops.Instances, r.spec.Cluster, r.servers, r.clock.now())
	}
}

// lookAtSpec reads the spec and the applied spec.
func (r *run) lookAtSpec(ctx context.Context) error {
	return r.retry(ctx, "read the cluster's spec", func() error {
		spec, err := r.kops.Spec(ctx)
		if err != nil {
			return err
		}
		applied, err := r.kops.Applied(ctx)
		if err != nil {
			return err
		}
		r.locate(ctx, &spec.Cluster)
		r.spec, r.applied = &spec, applied
		if r.file != nil {
			r.file.KopsVersion = spec.Cluster.KopsVersion
		}
		r.assignGroups(ctx)
		return nil
	})
}

// locate finds the region of the store that a manifest's issuer is derived from.
func (r *run) locate(ctx context.Context, c *issuer.Cluster) {
	if c.Fields.Issuer != "" || c.Fields.Discovery == nil {
		return
	}
	if store, err := issuer.ParseStore(c.Fields.Discovery.Store); err == nil {
		// Without the region the issuer may come out wrong, and then fits no stage.
		c.StoreRegion, _ = r.bucketRegion(ctx, store.Bucket)
	}
}

var errClusterOnly = errors.New("--cluster-only is set")

func (r *run) bucketRegion(ctx context.Context, bucket string) (string, error) {
	if region, ok := r.regions[bucket]; ok {
		return region, nil
	}
	if r.config.ClusterOnly {
		return "", errClusterOnly
	}
	region, err := r.cloud.BucketRegion(ctx, bucket)
	if err == nil {
		if r.regions == nil {
			r.regions = map[string]string{}
		}
		r.regions[bucket] = region
	}
	return region, err
}

// previewLife is how long a preview is relied on. AWS can drift while the spec stays the same.
const previewLife = 2 * time.Minute

// preview returns what `kops update` would change, asking kops unless that is known.
func (r *run) preview(ctx context.Context) (kops.Pending, error) {
	if r.pendingRevision == r.spec.Revision && r.clock.now().Sub(r.pendingAt) < previewLife {
		return r.pending, nil
	}
	r.say("asking kops what is pending")
	m := r.record.Migration
	values := slices.Concat([]string{m.From, m.To, issuer.STSAudience}, m.Audiences)
	for _, f := range []issuer.Fields{r.spec.Cluster.Fields, m.Original} {
		if values = append(values, f.Additional...); f.Discovery != nil {
			values = append(values, f.Discovery.AdditionalAudiences...)
		}
	}
	err := r.retry(ctx, "preview `kops update`", func() (err error) {
		r.pending, err = r.kops.Preview(ctx, r.keepsRoles(m.StageOf(r.spec.Cluster.Issuers())), r.spec.Cluster.Groups, values)
		return err
	})
	if err == nil {
		r.pendingRevision, r.pendingAt = r.spec.Revision, r.clock.now()
	}
	return r.pending, err
}

// keepsRoles reports whether `kops update` must leave IAM roles alone in a stage.
// kOps would make its roles trust the signer alone, while tokens of both issuers are about.
func (r *run) keepsRoles(stage issuer.Stage) bool {
	return r.record.ServesOld() && (stage == issuer.Trust || stage == issuer.Switch)
}

// cluster returns the best description of the cluster that there is: the spec,
// else the file at hand, else what the API servers show.
func (r *run) cluster() issuer.Cluster {
	if r.spec != nil {
		return r.spec.Cluster
	}
	if r.file != nil {
		return *r.file
	}
	c := issuer.Cluster{Name: r.config.Kops.Name, Region: r.config.AWS.Region}
	for _, s := range r.servers {
		if len(s.Issuers) > len(c.Fields.Additional) && (c.Fields.Issuer == "" || len(s.Issuers) > 1) {
			c.Fields = issuer.Fields{Issuer: s.Issuers.Signer(), Additional: s.Issuers[1:]}
			c.KubernetesVersion, c.APIAudiences = s.Version, s.Audiences
		}
	}
	for _, name := range r.accepted() {
		if strings.HasPrefix(name, "https://api.internal.") {
			c.DefaultIssuer = name
		}
	}
	return c
}

// known returns the servers whose issuers are known.
func (r *run) known() []issuer.Server {
	return slices.DeleteFunc(slices.Clone(r.servers), func(s issuer.Server) bool { return len(s.Issuers) == 0 })
}

// accepted returns every issuer that some server accepts.
func (r *run) accepted() issuer.Issuers {
	var all issuer.Issuers
	for _, s := range r.servers {
		for _, name := range s.Issuers {
			if !all.Accepts(name) {
				all = append(all, name)
			}
		}
	}
	return all
}

// state is the input of the safety rule. The spec counts as bootable: an
// update that was cut short may have applied it in part.
func (r *run) state() issuer.State {
	state := r.running()
	if r.spec != nil {
		state.Bootable = []issuer.Acceptor{{Name: "a server that boots from the applied spec", Issuers: r.applied.Issuers()}}
		if list := r.spec.Cluster.Issuers(); !list.Equivalent(r.applied.Issuers()) {
			state.Bootable = append(state.Bootable, issuer.Acceptor{Name: "a server that boots after the next `kops update`", Issuers: list})
		}
	}
	return state
}

func (r *run) running() issuer.State {
	var state issuer.State
	for _, s := range r.known() {
		state.Running = append(state.Running, issuer.Acceptor{Name: "the server on " + s.Node, Issuers: s.Issuers})
	}
	return state
}

// span returns the earliest and the latest stage among acceptors. Mixed is earlier than any.
func (r *run) span(acceptors ...issuer.Acceptor) (low, high issuer.Stage) {
	low, high = issuer.Mixed, issuer.Mixed
	for i, a := range acceptors {
		stage := r.record.StageOf(a.Issuers)
		if i == 0 || stage.Before(low) {
			low = stage
		}
		if high.Before(stage) {
			high = stage
		}
	}
	return low, high
}

// fullSpan is the span of the servers, the applied spec and the spec.
func (r *run) fullSpan() (low, high issuer.Stage) {
	state := r.state()
	return r.span(slices.Concat(state.Running, state.Bootable)...)
}

// stage is the stage that all servers are in, or Mixed.
func (r *run) stage() issuer.Stage {
	if low, high := r.span(r.running().Running...); low == high {
		return low
	}
	return issuer.Mixed
}

// checkSafe applies the safety rule to the cluster as it stands.
func (r *run) checkSafe() issuer.Check {
	const id = "issuers.safe"
	violations := r.state().Violations()
	if len(violations) == 0 {
		return issuer.Found(id, issuer.Pass, "every server accepts every issuer that any server signs with")
	}
	reasons := make([]string, len(violations))
	for i, v := range violations {
		reasons[i] = v.String()
	}
	return issuer.Found(id, issuer.Fail, "%s", strings.Join(reasons, "; ")).
		WithRemedy("Replace no instance by hand. `issuer-migrate apply` repairs this on the way to the new issuer, and `issuer-migrate rollback` on the way back.")
}
