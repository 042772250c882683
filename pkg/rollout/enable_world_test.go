package rollout

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/kube/addon"
	"issuer-migrate/internal/manifest"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// noAddons is a cluster with no annotated account.
type noAddons struct{ AddonReaders }

func (noAddons) Accounts(context.Context) (inventory.Accounts, error) {
	return inventory.Accounts{}, nil
}

const (
	modelHold  = "arn:aws:iam::1:policy" + issuer.HoldPath + issuer.HoldPrefix + "1.masters"
	rolePrefix = "arn:aws:iam::1:role/"
	// A grant in IAM works after iamLag, and a revocation at once. An old pod goes on for podLag after its successor has started.
	iamLag, podLag = 20 * time.Second, 100 * time.Second
)

var modelAccounts = []string{"aws-cloud-controller-manager", "dns-controller"}

// addonWorld is a cluster with IRSA and no record, whose add-ons call AWS all the time. It fails as soon as one would be denied.
type addonWorld struct {
	*fakeCluster
	wanted, applied issuer.AddonFields
	// These say since when a grant has stood: the inline permissions, the hold, and each role. Zero is not granted.
	inline, held time.Time
	roles        map[string]time.Time
	holdMade     bool
	// published is what the state store's manifests say. The pods follow it at once.
	published issuer.AddonFields
	// onRole and onInstance are until when some pod uses those credentials.
	onRole, onInstance time.Time
	// stuck keeps an old pod for good.
	stuck   bool
	refuses bool
	others  []string

	certManagerAt, webhookAt time.Time
	hook                     addon.Webhook
	ownCertManager, crashes  bool
	accounts                 inventory.Accounts
	// refusing is for how long pods could not be created.
	refusing time.Duration

	// budget is the number of changes after which the run is killed, if it is positive.
	budget, changes int
}

func newAddonWorld() *addonWorld {
	w := &addonWorld{fakeCluster: newFakeCluster(), roles: map[string]time.Time{}}
	w.still = true
	w.spec = issuer.Fields{Issuer: newIssuer, Discovery: &issuer.Discovery{Store: newStore, EnableProvider: true}}
	w.completed, w.template, w.fakeCluster.published = w.spec, w.spec, true
	for _, i := range w.instances {
		i.issuers = issuer.Issuers{newIssuer}
	}
	w.pods, w.inline, w.onPass = nil, w.time.Add(-time.Hour), func(d time.Duration) {
		if w.stopsPods() {
			w.refusing += d
		}
		w.judgeAddons()
	}
	return w
}

func (w *addonWorld) with(edits ...func(*Config)) *Engine {
	e := w.fakeCluster.with(append(edits, func(c *Config) { c.Target = issuer.Target{} })...)
	e.Readers.Kops, e.Readers.Proof, e.Readers.Addons, e.Writers.Kops, e.Writers.Addons = w, w, w, w, w
	return e
}

func (w *addonWorld) works(since time.Time) bool {
	return !since.IsZero() && w.time.Sub(since) >= iamLag
}

func (w *addonWorld) usesRoles() bool { return w.published.OwnRoles || w.time.Before(w.onRole) }

func (w *addonWorld) usesInstance() bool {
	return !w.published.OwnRoles || w.stuck || w.time.Before(w.onInstance)
}

func (w *addonWorld) judgeAddons() {
	if w.usesInstance() && !w.works(w.inline) && !w.works(w.held) {
		w.fail("a pod on the instance's role is denied")
	}
	for _, account := range modelAccounts {
		if w.usesRoles() && (!w.works(w.roles[account]) || w.refuses) {
			w.fail("%s can't assume its role", account)
		}
	}
}

// change makes one change after the other, and is where a run is killed.
func (w *addonWorld) change(ctx context.Context, steps ...func()) error {
	for _, step := range steps {
		if err := w.write(ctx, "addons"); err != nil {
			return err
		}
		step()
		w.judgeAddons()
		if w.changes++; w.changes == w.budget {
			w.kill(errKilled)
		}
	}
	return context.Cause(ctx)
}

func (w *addonWorld) grant(since *time.Time, granted bool) {
	if !granted {
		*since = time.Time{}
	} else if since.IsZero() {
		*since = w.time
	}
}

func (w *addonWorld) wantsRole(account string) bool {
	return w.wanted.OwnRoles || w.wanted.Kept[account] != ""
}

func (w *addonWorld) iamTasks() []func() {
	tasks := []func(){
		func() { w.grant(&w.inline, !w.wanted.OwnRoles) },
		func() {
			if w.grant(&w.held, len(w.wanted.Hold) > 0); !w.held.IsZero() && !w.holdMade {
				w.fail("the hold doesn't exist")
			}
		},
	}
	for _, account := range modelAccounts {
		tasks = append(tasks, func() {
			since := w.roles[account]
			w.grant(&since, w.wantsRole(account))
			w.roles[account] = since
		})
	}
	return tasks
}

// allTasks are those of a plain update, which keeps no order.
func (w *addonWorld) allTasks() []func() {
	tasks := append(w.iamTasks(), func() { w.applied = w.wanted }, func() {
		if w.published.OwnRoles && !w.wanted.OwnRoles {
			w.onRole = w.time.Add(podLag)
		} else if !w.published.OwnRoles && w.wanted.OwnRoles {
			w.onInstance = w.time.Add(podLag)
		}
		if w.published = w.wanted; w.wanted.CertManager && !w.wanted.OwnCertManager {
			if w.grant(&w.certManagerAt, true); w.ownCertManager {
				w.fail("the user's cert-manager was overwritten")
			}
		}
		if w.wanted.Webhook && !w.hook.Applied {
			if w.hook, w.webhookAt = (addon.Webhook{Active: true, Applied: true, Left: true}), w.time; !w.ownCertManager && !w.works(w.certManagerAt) {
				w.fail("the webhook came before cert-manager was ready")
			}
		}
	})
	w.rand.Shuffle(len(tasks), func(i, j int) { tasks[i], tasks[j] = tasks[j], tasks[i] })
	return tasks
}

func (w *addonWorld) Spec(ctx context.Context) (kops.Spec, error) {
	spec, err := w.world.Spec(ctx)
	spec.Cluster = spec.Cluster.WithAddonFields(w.wanted)
	return spec, err
}

func (w *addonWorld) Applied(ctx context.Context) (issuer.Cluster, error) {
	c, err := w.world.Applied(ctx)
	return c.WithAddonFields(w.applied), err
}

func (w *addonWorld) WriteAddons(ctx context.Context, _ kops.Spec, f issuer.AddonFields) (kops.Spec, error) {
	if err := w.change(ctx, func() { w.wanted = f; w.revision++ }); err != nil {
		return kops.Spec{}, err
	}
	return w.Spec(ctx)
}

func (w *addonWorld) Update(ctx context.Context, _ bool) error { return w.change(ctx, w.allTasks()...) }
func (w *addonWorld) UpdateRoles(ctx context.Context) error    { return w.change(ctx, w.iamTasks()...) }

func (w *addonWorld) CreateHold(ctx context.Context, _ oidc.Hold) error {
	return w.change(ctx, func() { w.holdMade = true })
}

func (w *addonWorld) DeleteHold(ctx context.Context, _ string) error {
	return w.change(ctx, func() {
		if w.holdMade = false; !w.held.IsZero() {
			w.fail("the hold is still attached")
		}
	})
}

func (w *addonWorld) PendingAddons(context.Context, issuer.Feature, issuer.Cluster, issuer.Cluster) (kops.Pending, error) {
	p := kops.Pending{Unrelated: w.unrelated}
	if !w.wanted.Equal(w.applied) || w.wanted.OwnRoles != w.published.OwnRoles || !w.wanted.Same(issuer.Webhook, w.published) ||
		w.inline.IsZero() != w.wanted.OwnRoles || w.held.IsZero() == (len(w.wanted.Hold) > 0) ||
		slices.ContainsFunc(modelAccounts, func(account string) bool { return w.roles[account].IsZero() == w.wantsRole(account) }) {
		p.Issuer = []string{"ours"}
	}
	return p, nil
}

func (w *addonWorld) AddonPermissions(context.Context, string, map[string]string) (oidc.AddonPermissions, error) {
	p := oidc.AddonPermissions{RolePrefix: rolePrefix, Roles: map[string]string{}, Needed: []oidc.Hold{{ARN: modelHold}}}
	if w.holdMade {
		p.Made = []string{modelHold}
	}
	if !w.held.IsZero() {
		p.Attached, p.Covered, p.Needed = []string{modelHold}, true, nil
	}
	for account, since := range maps.All(w.roles) {
		if !since.IsZero() {
			p.Roles[account] = "[]"
		}
	}
	return p, nil
}

func (w *addonWorld) CheckKopsAudience(ctx context.Context, _ string) issuer.Checks {
	return w.looked(ctx, "discovery.provider")
}

func (w *addonWorld) AssumeRole(_ context.Context, role, _ string) issuer.Checks {
	account, _, isAddon := strings.Cut(path.Base(role), ".")
	if w.refuses || isAddon && !w.works(w.roles[account]) {
		return issuer.Checks{{ID: "sts.assume-role", Result: issuer.Fail, Message: role}}
	}
	return issuer.Checks{{ID: "sts.assume-role", Result: issuer.Pass, Message: role}}
}

func (w *addonWorld) Workloads(context.Context) (all []addon.Workload, _ error) {
	for _, account := range modelAccounts {
		role, workload := rolePrefix+manifest.AddonRole("model.example.com", account), addon.Workload{Name: account, Account: account, Wanted: 1}
		if w.published.OwnRoles {
			workload.Role = role
		}
		if w.usesRoles() {
			workload.Pods = append(workload.Pods, addon.Pod{Name: "with", Role: role})
		}
		if w.usesInstance() {
			workload.Pods = append(workload.Pods, addon.Pod{Name: "without"})
		}
		all = append(all, workload)
	}
	return all, nil
}

func (w *addonWorld) Others(context.Context) ([]string, error)             { return w.others, nil }
func (w *addonWorld) Accounts(context.Context) (inventory.Accounts, error) { return w.accounts, nil }
func (w *addonWorld) Webhook(context.Context) (addon.Webhook, error)       { return w.hook, nil }

func (w *addonWorld) CertManager(context.Context) (addon.CertManager, error) {
	if w.ownCertManager || w.works(w.certManagerAt) {
		return addon.CertManager{Own: w.ownCertManager}, nil
	}
	return addon.CertManager{Trouble: "it has no pods"}, nil
}

func (w *addonWorld) stopsPods() bool { return w.hook.Active && (w.crashes || !w.works(w.webhookAt)) }

func (w *addonWorld) Admit(_ context.Context, _ issuer.Server, namespace, account string) (inventory.RoleUse, error) {
	if w.stopsPods() {
		return inventory.RoleUse{}, errors.New(`failed calling webhook "pod-identity-webhook.amazonaws.com"`)
	}
	for _, a := range w.accounts.Annotated {
		if w.hook.Active && a.Namespace == namespace && a.Account == account {
			return a.RoleUse, nil
		}
	}
	return inventory.RoleUse{}, nil
}

func (w *addonWorld) DisableWebhook(ctx context.Context) error {
	return w.change(ctx, func() { w.hook.Active = false })
}

func (w *addonWorld) RemoveWebhook(ctx context.Context) error {
	return w.change(ctx, func() { w.hook.Active = false }, func() { w.hook = addon.Webhook{} })
}

// state says how the world stands, once its pods have settled.
func (w *addonWorld) state() string {
	w.pass(podLag)
	roles := 0
	for _, since := range w.roles {
		if !since.IsZero() {
			roles++
		}
	}
	return fmt.Sprintf("own=%t roles=%d inline=%t hold=%t webhook=%t/%t", w.published.OwnRoles, roles, !w.inline.IsZero(),
		w.holdMade || len(w.wanted.Hold)+len(w.wanted.Kept) > 0, w.published.Webhook, w.hook != addon.Webhook{})
}
