package rollout

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"

	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/internal/manifest"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/pkg/verify"
)

// migrator returns the real engine, with the world behind each of its ports.
func (w *world) migrator(config Config) *Migrator {
	config.Kops.Name = "model.example.com"
	return &Migrator{config: config.withDefaults(), progress: &progress{out: config.Progress}, ports: ports{
		kops: w, api: w, inspect: w, evidence: w, cloud: w, records: w, clock: w, evict: w.evict,
		lock: func(ctx context.Context) (context.Context, func(), issuer.Checks, error) {
			return ctx, func() {}, nil, w.call(ctx)
		},
		stamp: func(ctx context.Context, _ issuer.Store) (string, error) { return fmt.Sprint(w.stamp), w.call(ctx) },
	}}
}

func (w *world) now() time.Time { return w.time }

func (w *world) sleep(ctx context.Context, d time.Duration) error {
	w.pass(d)
	return context.Cause(ctx)
}

// looked is a check that passes if the world can be reached.
func (w *world) looked(ctx context.Context, id string) issuer.Checks {
	if err := w.call(ctx); err != nil {
		return issuer.Checks{unknown(id, "look", err)}
	}
	return issuer.Checks{{ID: id, Result: issuer.Pass}}
}

// shown is what the engine is told of a list of issuers.
func (w *world) shown(list issuer.Issuers) issuer.Issuers {
	if w.hideInitial && !list.Accepts(newIssuer) {
		return slices.Insert(slices.Clone(list), 1, newIssuer)
	}
	return list
}

func (w *world) shownSpec(f issuer.Fields) issuer.Cluster {
	if w.hideInitial {
		list := w.shown(w.describe(f).Issuers())
		f.Issuer, f.Additional = list[0], list[1:]
	}
	return w.describe(f)
}

// kops

func (w *world) Spec(ctx context.Context) (kops.Spec, error) {
	err := w.call(ctx)
	return kops.Spec{Cluster: w.shownSpec(w.spec), Revision: fmt.Sprint(w.revision), Manifest: modelManifest}, err
}

func (w *world) Applied(ctx context.Context) (issuer.Cluster, error) {
	return w.shownSpec(w.completed), w.call(ctx)
}

func (w *world) Write(ctx context.Context, base kops.Spec, fields issuer.Fields) (kops.Spec, error) {
	if !w.spec.Equal(fields) {
		if base.Revision != fmt.Sprint(w.revision) {
			return kops.Spec{}, kops.ErrChanged
		}
		if err := w.steps(ctx, func() { w.spec = fields; w.revision++; w.stamp++ }); err != nil {
			return kops.Spec{}, err
		}
	}
	return w.Spec(ctx)
}

func (w *world) Preview(ctx context.Context, _ bool, _ []issuer.Group, _ []string) (kops.Pending, error) {
	var pending kops.Pending
	if !w.spec.Equal(w.completed) || !w.spec.Equal(w.template) {
		pending.Issuer = []string{"LaunchTemplate/cp"}
	}
	return pending, w.call(ctx)
}

func (w *world) Update(ctx context.Context, _ bool) error {
	writes := []func(){
		func() {
			if !w.completed.Equal(w.spec) {
				w.completed = w.spec
				w.stamp++
			}
		},
		func() {
			if w.template = w.spec; w.spec.Issuer == newIssuer && !w.published {
				w.fail("NEW signs before it is published")
			}
		},
	}
	if w.chance(0.5) {
		slices.Reverse(writes)
	}
	return w.steps(ctx, writes...)
}

func (w *world) outdated(i *instance) bool {
	return !slices.Equal(i.issuers, w.describe(w.template).Issuers())
}

// Instances leaves out those that are terminating, and knows groups by the cloud's names.
func (w *world) Instances(ctx context.Context) (kops.Listing, error) {
	if err := w.call(ctx); err != nil {
		return kops.Listing{}, w.asKops(err)
	}
	var listing kops.Listing
	for _, i := range w.those(func(i *instance) bool { return i.endedAt.IsZero() }) {
		listed := kops.Instance{ID: i.id, CloudGroup: i.group + ".apiservers.model.example.com"}
		if i.controlPlane {
			listed.CloudGroup = i.group + ".masters.model.example.com"
		}
		if w.up(i) {
			listed.Node = i.id
		}
		listing.Instances = append(listing.Instances, listed)
	}
	return listing, nil
}

func (w *world) RollGroup(ctx context.Context, group string) (bool, error) {
	found := w.those(func(i *instance) bool { return i.group == group && w.up(i) && w.outdated(i) })
	if len(found) == 0 || w.chance(0.05) { // kOps may also see no need, wrongly
		return false, w.asKops(w.call(ctx))
	}
	if len(found) > 1 {
		w.fail("a rolling update took %d servers at once", len(found))
	}
	if w.broken {
		return false, &kops.Error{Output: "cluster did not validate", Err: errPassing}
	}
	return true, w.terminate(ctx, found[0], !found[0].controlPlane)
}

func (w *world) DeleteInstance(ctx context.Context, node string, surge bool) (bool, error) {
	if w.broken {
		w.fail("the drain of %s hangs on an unready pod behind its budget", node)
	}
	return w.deleteInstance(ctx, node, surge)
}

func (w *world) DeleteInstanceToRepair(ctx context.Context, node string) (bool, error) {
	return w.deleteInstance(ctx, node, false)
}

func (w *world) deleteInstance(ctx context.Context, node string, surge bool) (bool, error) {
	found := w.those(func(i *instance) bool { return i.id == node && w.up(i) })
	if len(found) == 0 {
		return false, w.asKops(w.call(ctx))
	}
	return true, w.terminate(ctx, found[0], surge)
}

func (w *world) terminate(ctx context.Context, i *instance, surge bool) error {
	if !w.outdated(i) && !i.cordoned {
		w.fail("%s was replaced, though it had the right issuers", i.id)
	}
	for _, other := range w.instances {
		// What the autoscaler does after our last look is beyond anyone's help.
		if launched := other.upAt.Add(-70 * time.Second); other != i && other.controlPlane && i.controlPlane &&
			other.endedAt.IsZero() && !w.up(other) && launched.Before(w.lastLook) {
			w.fail("%s was replaced while %s was down: etcd lost its quorum", i.id, other.id)
		}
	}
	detach := func() {
		if surge && !i.detached && i.endedAt.IsZero() {
			i.detached = true
			w.pass(w.launch(i.group, false).upAt.Sub(w.time))
		}
	}
	return w.asKops(w.steps(ctx, detach, func() { i.cordoned = true }, func() {
		if i.endedAt.IsZero() {
			w.terminations++
			w.end(i)
		}
	}))
}

func (w *world) asKops(err error) error {
	if err == errPassing { //nolint:errorlint // never wrapped
		return &kops.Error{Err: err}
	}
	return err
}

func (w *world) Versions(ctx context.Context) (string, string, error) {
	return "1.37.0", "1.37.0", w.call(ctx)
}

func (w *world) Keypairs(ctx context.Context) ([]byte, error) {
	return []byte(`[{"name":"service-account","id":"1","isPrimary":true,"subject":"CN=service-account","hasPrivateKey":true}]`), w.call(ctx)
}

func (w *world) CA(ctx context.Context) ([]byte, error) { return nil, w.call(ctx) }

// The cluster

func (w *world) Now(ctx context.Context) (time.Time, error) {
	err := w.call(ctx)
	return w.time, err
}

func (w *world) Servers(ctx context.Context) ([]issuer.Server, error) {
	if err := w.call(ctx); err != nil {
		return nil, err
	}
	w.lastLook = w.time
	var servers []issuer.Server
	for _, i := range w.instances {
		s := issuer.Server{Node: i.id, ID: i.id, Group: w.label, ControlPlane: i.controlPlane, Version: "v1.34.3", Cordoned: i.cordoned}
		switch {
		case w.up(i):
			s.Issuers, s.Ready, s.Serving = w.shown(i.issuers), !w.broken || i.issuers.Accepts(oldIssuer), true
		case w.time.Before(i.goneAt):
			s.Leaving = true
		default:
			continue
		}
		servers = append(servers, s)
	}
	return servers, nil
}

func (w *world) CrossCheck(ctx context.Context, _ []issuer.Server) issuer.Checks {
	return w.looked(ctx, "servers.tokens")
}

func (w *world) Keys(ctx context.Context, _ []issuer.Server) (jose.JSONWebKeySet, issuer.Checks) {
	return jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{KeyID: "1"}}}, w.looked(ctx, "keys.agree")
}

func (w *world) Token(ctx context.Context, _, _, _ string) (string, error) { return "", w.call(ctx) }

func (w *world) Counters(ctx context.Context, servers []issuer.Server) ([]issuer.Counters, error) {
	if err := w.call(ctx); err != nil {
		return nil, err
	}
	var reading []issuer.Counters
	for _, s := range servers {
		if s.Leaving {
			continue
		}
		found := w.those(func(i *instance) bool { return i.id == s.ID && w.up(i) })
		if len(found) == 0 {
			return nil, errPassing
		}
		i := found[0]
		reading = append(reading, issuer.Counters{Server: i.id, Node: i.id, At: w.time, Started: i.upAt, Attempts: i.attempts, Errors: i.errors})
	}
	return reading, nil
}

func (w *world) Identify(ctx context.Context, _ []byte) issuer.Checks {
	return w.looked(ctx, "cluster.identity")
}

func (w *world) Health(ctx context.Context) issuer.Checks {
	if w.broken {
		return issuer.Checks{{ID: "cluster.health", Result: issuer.Fail}}
	}
	return w.looked(ctx, "cluster.health")
}

func (w *world) Permissions(ctx context.Context, _ verify.Needs) issuer.Checks {
	return w.looked(ctx, "permissions.kubernetes")
}

func (w *world) Baseline(ctx context.Context, _ []string) (issuer.Baseline, error) {
	return issuer.Baseline{}, w.call(ctx)
}

func (w *world) System(ctx context.Context, _ []issuer.Server, _ []string, _ *issuer.Baseline) issuer.Checks {
	return w.looked(ctx, "system.ready")
}

// Holders goes by pods' ages alone, never by their tokens: a wrong switch time gets tokens rejected.
func (w *world) Holders(ctx context.Context, search verify.Search) (verify.Evidence, error) {
	if err := w.call(ctx); err != nil {
		return verify.Evidence{}, err
	}
	var evidence verify.Evidence
	for _, p := range w.pods {
		if !w.hideHolders && (search.SwitchTime.IsZero() || !p.created.After(search.SwitchTime)) {
			evidence.Holders = append(evidence.Holders, issuer.Holder{
				Kind: "Pod", Namespace: "ns", Name: p.name, Verdict: issuer.Holds, System: p.system,
				Replace: []issuer.PodRef{{Namespace: "ns", Name: p.name, UID: p.name}},
			})
			evidence.Checks = append(evidence.Checks, issuer.Check{ID: "holders.pods", Result: issuer.Waiting, Subject: "ns/" + p.name, Until: w.time.Add(time.Hour)})
		}
	}
	return evidence, nil
}

func (w *world) evict(ctx context.Context, pods []issuer.PodRef, o refresh.Options) ([]issuer.PodRef, issuer.Checks, error) {
	for n, ref := range pods {
		if err := w.call(ctx); err != nil {
			return pods[:n], nil, err
		}
		if i := slices.IndexFunc(w.pods, func(p *pod) bool { return p.name == ref.UID }); i >= 0 && !o.DryRun {
			w.restart(i)
		}
	}
	return pods, nil, nil
}

func (w *world) Sandboxes(ctx context.Context, _ verify.Probes) issuer.Checks {
	return w.looked(ctx, "nodes.sandbox")
}

func (w *world) RemoveProbes(ctx context.Context, _ verify.Probes) error { return w.call(ctx) }

func (w *world) AWSUsers(ctx context.Context) ([]issuer.PodRef, error) { return nil, w.call(ctx) }

func (w *world) load(ctx context.Context) ([]byte, error) { return w.record, w.call(ctx) }

func (w *world) save(ctx context.Context, data []byte) error {
	if err := w.call(ctx); err != nil {
		return err
	}
	w.record = data
	return w.call(ctx)
}

func (w *world) event(context.Context, bool, string, string) {}

// AWS

func (w *world) BucketRegion(ctx context.Context, _ string) (string, error) {
	return "eu-central-1", w.call(ctx)
}

func (w *world) Preflight(ctx context.Context, _ oidc.Site) issuer.Checks {
	return w.looked(ctx, "discovery.bucket")
}

func (w *world) Publish(ctx context.Context, _ oidc.Site, dryRun bool) ([]string, issuer.Checks, error) {
	return nil, nil, w.steps(ctx, func() { w.published = w.published || !dryRun })
}

func (w *world) Prove(ctx context.Context, _ oidc.Site, _ string) issuer.Checks {
	if !w.published {
		return issuer.Checks{{ID: "discovery.served", Result: issuer.Fail}}
	}
	return w.looked(ctx, "discovery.served")
}

func (w *world) Served(ctx context.Context, _ string, _ jose.JSONWebKeySet) issuer.Checks {
	return w.looked(ctx, "discovery.old-served")
}

func (w *world) ImportBlock(ctx context.Context, _ oidc.Site) (string, error) { return "", w.call(ctx) }

func (w *world) Roles(ctx context.Context, _, _ string, _ bool) (oidc.Roles, error) {
	return oidc.Roles{}, w.call(ctx)
}

func (w *world) AssumeRole(ctx context.Context, _, _ string) issuer.Checks {
	return w.looked(ctx, "sts.assume-role")
}

func (w *world) TrustPolicy(ctx context.Context, _, _, _ string) (string, error) {
	return "", w.call(ctx)
}

// modelManifest is the text that plan passes on. The engine goes by the Cluster beside it.
var modelManifest, _ = manifest.Parse([]manifest.Source{{Name: "cluster.yaml", Data: []byte("apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata: {name: model.example.com}\nspec: {cloudProvider: aws}\n")}}, "")
