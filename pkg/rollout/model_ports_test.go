package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/evidence/probe"
	"issuer-migrate/internal/evidence/rejection"
	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/internal/manifest"
	"issuer-migrate/internal/text/workloadpatch"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// engine returns the real engine, with the world behind each of its ports.
func (w *world) engine(config Config) *Engine {
	config.Kops.Name, config.Timeout, config.Settle = "model.example.com", 30*time.Minute, 2*time.Minute
	config.Search.ScanSecrets = true
	return &Engine{
		Config: config, Progress: &Progress{},
		Readers: Readers{Kops: w, Boot: boot{w}, API: w, ServerLogs: serverLogs(nil), Cluster: w, Tokens: w, Objects: w, Store: w, Proof: w, IAM: w, Addons: noAddons{}, Clock: clock{w}},
		Writers: Writers{Kops: w, Keyset: w, Publisher: w, IAM: w, Evictions: w, Probes: w, Records: w, Lock: lock{w}},
	}
}

type serverLogs rejection.ServerLogs

func (l serverLogs) Read(context.Context, []issuer.Counters) rejection.ServerLogs {
	return rejection.ServerLogs(l)
}

type lock struct{ *world }

func (l lock) Delete(ctx context.Context) error { return l.call(ctx) }

type clock struct{ w *world }

func (c clock) Now() time.Time { return c.w.time }

func (c clock) Sleep(ctx context.Context, d time.Duration) error {
	c.w.pass(d)
	return context.Cause(ctx)
}

func (w *world) Acquire(ctx context.Context) (context.Context, func(), issuer.Checks, error) {
	if err := w.call(ctx); err != nil {
		return nil, nil, nil, err
	}
	held, lose := context.WithCancelCause(ctx)
	w.loseLock = lose
	return held, func() { lose(nil); w.loseLock = nil }, nil, nil
}

func (w *world) Held(ctx context.Context) (bool, error) { return w.loseLock != nil, w.call(ctx) }

// looked is a check that passes if the world can be reached, unless it is the one that fails.
func (w *world) looked(ctx context.Context, id string) issuer.Checks {
	if err := w.call(ctx); err != nil {
		return unknown(id, "look", err)
	}
	if id == w.failing {
		return issuer.Checks{{ID: id, Result: issuer.Fail}}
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
		if lost := lostEdit(w.spec, fields); lost != "" {
			w.fail("the user's edit was reverted: %s is gone", lost)
		}
		if err := w.steps(ctx, "spec", func() { w.spec = fields; w.revision++; w.stamp++ }); err != nil {
			return kops.Spec{}, err
		}
	}
	return w.Spec(ctx)
}

func (w *world) Pending(ctx context.Context, _ issuer.Cluster, _ bool) (kops.Pending, error) {
	var pending kops.Pending
	if !w.spec.Equal(w.completed) || !w.spec.Equal(w.template) {
		pending.Issuer = []string{"LaunchTemplate/cp"}
	}
	if w.keys != nil && (len(pending.Issuer) > 0 || w.keys.pending()) {
		pending.Issuer, pending.Keys = []string{"LaunchTemplate/cp"}, []string{"LaunchTemplate/cp"}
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
			if w.setTemplate(w.spec); w.spec.Issuer == newIssuer && !w.published {
				w.fail("NEW signs before it is published")
			}
			w.applyKeys()
		},
	}
	if w.keys != nil {
		writes = append(writes, w.publishKeys)
	}
	if w.chance(0.5) {
		slices.Reverse(writes)
	}
	return w.steps(ctx, "update", writes...)
}

func (w *world) outdated(i *instance) bool {
	return !slices.Equal(i.issuers, w.booting())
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
		if listed.Status = "UpToDate"; i.templates != w.templates {
			listed.Status = "NeedsUpdate"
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
		return false, errors.Join(kops.ErrNotValidated, &kops.Error{Err: errPassing})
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
	return w.asKops(w.steps(ctx, "server", detach, func() { i.cordoned = true }, func() {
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

func (k boot) BootDigest(ctx context.Context, _ kops.Spec) (string, error) {
	return fmt.Sprint("digest ", k.w.foreignChanges), k.w.call(ctx)
}

func (k boot) StateVersion(ctx context.Context, _ issuer.Store) (string, error) {
	return fmt.Sprint(k.w.stamp), k.w.call(ctx)
}

type boot struct{ w *world }

func (k boot) Keys(ctx context.Context, _ issuer.Cluster) (kops.Keys, error) {
	if k.w.keys != nil {
		err := k.w.call(ctx)
		return k.w.keys.read(), err
	}
	id := cmp.Or(k.w.bootKey, "1")
	keys := []kops.BootKeys{{Group: "cp", Accepts: []string{id}, Signer: id}}
	return kops.Keys{Applied: keys, Next: keys}, k.w.call(ctx)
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
			s.Issuers, s.Ready, s.Serving = w.shown(i.issuers), !i.unready && (!w.broken || i.issuers.Accepts(oldIssuer)), true
			if w.keys != nil {
				s.Issuers = w.keys.issuers
			}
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
		reading = append(reading, issuer.Counters{Server: i.id, Node: i.id, At: w.time, Started: i.upAt, Attempts: i.attempts, Errors: i.errors, Stale: i.stale})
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

func (w *world) Permissions(ctx context.Context, _ cluster.Needs) issuer.Checks {
	return w.looked(ctx, "permissions.kubernetes")
}

func (w *world) Baseline(ctx context.Context, _ []string) (issuer.Baseline, error) {
	return issuer.Baseline{}, w.call(ctx)
}

func (w *world) System(ctx context.Context, _ []issuer.Server, _ []string, _ *issuer.Baseline) issuer.Checks {
	return w.looked(ctx, "system.ready")
}

// Holders gives the real judge what a cluster shows, which is never the token that a pod has in memory.
func (w *world) Holders(ctx context.Context, search cluster.Search) (cluster.Evidence, error) {
	if err := w.call(ctx); err != nil {
		return cluster.Evidence{}, err
	}
	q := holders.Question{
		Outgoing: search.Outgoing, Accepted: search.Accepted, SwitchTime: search.SwitchTime,
		Outlook: search.Outlook, Strict: search.Strict, Window: search.Window, NodeProbe: search.NodeProbe, ScanSecrets: search.ScanSecrets,
	}
	nameOf := func(token string) string { return token }
	if search.Keys != nil {
		// Claims have no kid here, so a key goes by the name of its side.
		nameOf = func(kid string) string {
			return map[bool]string{true: search.Outgoing, false: "another key"}[slices.Contains(search.Keys.Outgoing, kid)]
		}
	}
	node := &holders.Node{Name: "node"}
	if search.NodeProbe {
		node.Reading = &probe.Reading{Pods: map[string][]claims.Claims{}}
	}
	facts := holders.Facts{Now: w.time, LongestWatch: time.Hour, Opened: search.Stale, Seen: search.Seen, Nodes: map[string]*holders.Node{"node": node}, HasAccount: func(string) bool { return true }}
	for _, p := range w.pods {
		if w.hideHolders {
			break
		}
		facts.Pods = append(facts.Pods, &holders.Pod{
			PodRef: issuer.PodRef{Namespace: "ns", Name: p.name, UID: p.name}, Node: "node", Workload: "Deployment/app", Account: "ns/default",
			Born: p.created, System: p.system, Tokens: []holders.Token{{Path: "/token", Life: audit.StaleAfter}},
		})
		if search.NodeProbe {
			node.Reading.Pods[p.name] = []claims.Claims{{Issuer: nameOf(p.file), Account: "ns/default", PodUID: p.name}}
		}
	}
	if !search.SwitchTime.IsZero() && !w.time.Before(q.WindowOpens()) {
		facts.Counters, facts.CountersErr = w.Counters(ctx, search.Servers)
	}
	answer := holders.Judge(q, facts)
	return cluster.Evidence{Holders: answer.Holders, Checks: answer.Checks, Stale: answer.Opened, Seen: answer.Seen}, nil
}

func (w *world) Preview(ctx context.Context, pods []issuer.PodRef, _ refresh.Options) (refresh.Result, error) {
	return refresh.Result{Pods: pods}, w.call(ctx)
}

func (w *world) Evict(ctx context.Context, pods []issuer.PodRef, o refresh.Options) (refresh.Result, error) {
	if o.DryRun {
		return w.Preview(ctx, pods, o)
	}
	for n, ref := range pods {
		if err := w.write(ctx, "pod"); err != nil {
			return refresh.Result{Pods: pods[:n]}, err
		}
		if i := slices.IndexFunc(w.pods, func(p *pod) bool { return p.name == ref.UID }); i >= 0 {
			w.restart(i)
		}
	}
	return refresh.Result{Pods: pods}, nil
}

// evicting is a function as the port for evictions.
type evicting func(context.Context, []issuer.PodRef, refresh.Options) (refresh.Result, error)

func (f evicting) Evict(ctx context.Context, pods []issuer.PodRef, o refresh.Options) (refresh.Result, error) {
	return f(ctx, pods, o)
}

// previewing is the cluster's objects, with a function for the evictions.
type previewing struct {
	*world
	evict evicting
}

func (p previewing) Preview(ctx context.Context, pods []issuer.PodRef, o refresh.Options) (refresh.Result, error) {
	o.DryRun = true
	return p.evict(ctx, pods, o)
}

func (w *world) Verifiers(ctx context.Context, _ cluster.Search, earlier map[string]string) (issuer.Checks, map[string]string) {
	if len(earlier) > 0 || w.visited && w.terminations == 0 {
		return issuer.Checks{{ID: "verifiers.outside", Result: issuer.Fail, Subject: "vault"}}, map[string]string{"vault": "it fetches the keys"}
	}
	return w.looked(ctx, "verifiers.outside"), nil
}

func (w *world) OwnToken(ctx context.Context, _ cluster.Search) issuer.Checks {
	return w.looked(ctx, "holders.self")
}

func (w *world) Sandboxes(ctx context.Context, _ cluster.Probes) issuer.Checks {
	return w.looked(ctx, "nodes.sandbox")
}

func (w *world) AWSUsers(ctx context.Context) ([]issuer.PodRef, error) { return nil, w.call(ctx) }

func (w *world) Load(ctx context.Context) ([]byte, error) { return w.record, w.call(ctx) }

func (w *world) Save(ctx context.Context, data []byte) error {
	if err := w.write(ctx, "record"); err != nil {
		return err
	}
	w.record = data
	return w.call(ctx)
}

func (w *world) Delete(ctx context.Context) error {
	return w.steps(ctx, "record", func() { w.record = nil })
}

func (w *world) RemoveProbes(ctx context.Context, _ cluster.Probes) error {
	return w.write(ctx, "probes")
}

func (w *world) TokenFrom(ctx context.Context, server issuer.Server, _, _, _ string, _ time.Duration) (string, error) {
	if len(server.Keys) > 0 {
		return server.Keys[0], w.call(ctx)
	}
	return server.Issuers.Signer(), w.call(ctx)
}

func (w *world) RoleUses(ctx context.Context) ([]inventory.RoleUse, error) {
	return slices.Clone(w.uses), w.call(ctx)
}

func (w *world) CheckDrain(ctx context.Context, _, _ []string) (issuer.Checks, error) {
	return w.onServers, w.call(ctx)
}

func (w *world) InstanceIDs(_ context.Context, nodes []string) ([]string, error) { return nodes, nil }

func (w *world) Workloads(ctx context.Context, _, _ string) ([]workloadpatch.Workload, error) {
	return []workloadpatch.Workload{{Kind: "deployment", Name: "front"}}, w.call(ctx)
}

func (w *world) Event(ctx context.Context, _ bool, _, _ string) { _ = w.write(ctx, "event") }

// AWS

func (w *world) BucketRegion(ctx context.Context, _ string) (string, error) {
	return "eu-central-1", w.call(ctx)
}

func (w *world) Preflight(ctx context.Context, _ oidc.Site) ([]string, issuer.Checks) {
	return nil, w.looked(ctx, "discovery.bucket")
}

func (w *world) Publish(ctx context.Context, _ oidc.Site, dryRun bool) ([]string, issuer.Checks, error) {
	if dryRun {
		return nil, nil, w.call(ctx)
	}
	return nil, nil, w.steps(ctx, "documents", func() { w.published = true })
}

func (w *world) CDNURL(context.Context, issuer.Store) (string, error) { return w.cdn, nil }

func (w *world) CreateCDN(ctx context.Context, _ oidc.Site) ([]string, issuer.Checks, error) {
	w.cdn = newIssuer // the model's judge knows no other
	return nil, nil, w.write(ctx, "distribution")
}

func (w *world) Retire(ctx context.Context, r oidc.Retirement, dryRun bool) ([]string, issuer.Checks, error) {
	if dryRun {
		return []string{r.Issuer}, w.blocking, nil
	}
	w.retired = append(w.retired, r)
	return []string{r.Issuer}, w.blocking, w.write(ctx, "retirement")
}

func (w *world) CheckAccount(ctx context.Context, _, _ string, _ []string) issuer.Checks {
	return w.looked(ctx, "aws.account")
}

func (w *world) Roles(ctx context.Context, _, _ string) oidc.Roles {
	return oidc.Roles{Trusting: w.trusting, Checks: w.looked(ctx, "roles.trust")}
}

func (w *world) EditRoles(ctx context.Context, from, to string, leave func(string) bool) oidc.Roles {
	w.left = slices.DeleteFunc([]string{"by-terraform", "legacy-web", "web", "x"}, func(name string) bool { return !leave(name) })
	if err := w.write(ctx, "roles"); err != nil {
		return oidc.Roles{Checks: unknown("roles.trust", "edit", err)}
	}
	return w.Roles(ctx, from, to)
}

func (w *world) StillTrusted(_ context.Context, _, _ string, seen map[string][]string) (all map[string][]string, checks issuer.Checks) {
	all = map[string][]string{}
	for _, role := range slices.Concat(w.trusting, slices.Collect(maps.Keys(seen))) {
		if all[role] = []string{"*"}; !slices.Contains(w.trusting, role) {
			checks = append(checks, issuer.Check{ID: "roles.trust", Result: issuer.Fail, Subject: role})
		}
	}
	return all, checks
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

func (w *world) ProviderARN(_ context.Context, issuerURL string) (string, error) {
	return "arn:aws:iam::123456789012:oidc-provider/" + issuerURL[len("https://"):], nil
}

func (w *world) AssumeRole(ctx context.Context, _, _ string) issuer.Checks {
	return w.looked(ctx, "sts.assume-role")
}

func (w *world) TrustPolicy(ctx context.Context, _, _, _ string) (string, error) {
	return "", w.call(ctx)
}

// modelManifest is the text that plan passes on. The engine goes by the Cluster beside it.
var modelManifest, _ = manifest.Parse([]manifest.Source{{Name: "cluster.yaml", Data: []byte("apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata: {name: model.example.com}\nspec: {cloudProvider: aws}\n")}}, "")
