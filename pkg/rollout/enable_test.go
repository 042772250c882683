package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/state"
	"issuer-migrate/pkg/issuer"
)

const (
	allOff    = "own=false roles=0 inline=true hold=false webhook=false/false"
	rolesOn   = "own=true roles=2 inline=false hold=false webhook=false/false"
	webhookOn = "own=false roles=0 inline=true hold=false webhook=true/true"
)

var (
	forRoles   = EnableOptions{Feature: issuer.AddonRoles}
	forWebhook = EnableOptions{Feature: issuer.Webhook}
	annotated  = inventory.Annotated{RoleUse: inventory.RoleUse{Role: rolePrefix + "web", Namespace: "shop", Account: "web"}}
)

func undoing(o EnableOptions) EnableOptions {
	o.Undo = !o.Undo
	return o
}

// enable fails the test unless the run is held up by just these checks, and ends in the state.
func (w *addonWorld) enable(t *testing.T, o EnableOptions, config func(*Config), want string, ids ...string) Report {
	t.Helper()
	_, r, err := w.with(config).Enable(t.Context(), o)
	w.expecter(t)(r.Stage, ids...)(r, err)
	if got := w.state(); want != "" && got != want || w.failure != "" {
		t.Fatalf("ended in %s, want %s. %s", got, want, w.failure)
	}
	return r
}

func asIs(*Config) {}

// killAfter runs until it has made so many changes, and reports whether it was killed.
func (w *addonWorld) killAfter(t *testing.T, o EnableOptions, changes int) bool {
	t.Helper()
	ctx, kill := context.WithCancelCause(t.Context())
	defer kill(nil)
	w.kill, w.budget, w.changes = kill, changes, 0
	_, _, err := w.with().Enable(ctx, o)
	if w.budget = 0; err != nil && !errors.Is(err, errKilled) || w.failure != "" {
		t.Fatalf("%+v, killed after %d: %v %s", o, changes, err, w.failure)
	}
	return err != nil
}

// A run in either direction is killed after each change. One in either direction follows and is killed too, and a third ends.
func TestEnableSurvivesKills(t *testing.T) {
	for on, forward := range map[string]EnableOptions{rolesOn: forRoles, webhookOn: forWebhook} {
		ends := map[bool]string{false: on, true: allOff}
		for _, first := range []EnableOptions{forward, undoing(forward)} {
			for n, killed := 1, true; killed; n++ {
				for variant := range 12 {
					t.Run(fmt.Sprint(first.Feature, first.Undo, n, "-", variant), func(t *testing.T) {
						w := newAddonWorld()
						for range variant {
							w.rand.Uint64()
						}
						if first.Undo {
							w.enable(t, forward, asIs, on)
						}
						killed = w.killAfter(t, first, n)
						second, last := forward, forward
						second.Undo, last.Undo = variant&1 == 1, variant&2 == 2
						if variant >= 4 {
							w.killAfter(t, second, 1+w.rand.IntN(12))
						}
						// A run that finds the webhook half removed finishes that first.
						if !last.Undo && w.hook.Applied && !w.hook.Active && w.wanted.Webhook {
							_, _, _ = w.with().Enable(t.Context(), last)
						}
						w.enable(t, last, asIs, ends[last.Undo])
					})
					if t.Failed() {
						return
					}
				}
			}
		}
	}
}

// The spec alone holds the permissions, whoever applies it.
func TestEnableSurvivesSomebodyElsesUpdate(t *testing.T) {
	for _, undo := range []bool{false, true} {
		for n, killed := 1, true; killed; n++ {
			w, o := newAddonWorld(), forRoles
			if o.Undo = undo; undo {
				w.enable(t, forRoles, asIs, rolesOn)
			}
			killed = w.killAfter(t, o, n)
			// Their update may start a pod before its role has spread, which nothing in a spec can prevent.
			for _, task := range w.iamTasks() {
				task()
			}
			w.pass(iamLag)
			for _, task := range w.allTasks() {
				task()
			}
			w.pass(time.Second)
			w.enable(t, o, asIs, map[bool]string{false: rolesOn, true: allOff}[undo])
		}
	}
}

// This is the control: the model does see the outage.
func TestPlainUpdateDeniesAddons(t *testing.T) {
	w := newAddonWorld()
	w.wanted.OwnRoles = true
	for _, task := range w.allTasks() {
		task()
	}
	if w.pass(time.Second); w.failure == "" {
		t.Error("nothing was denied")
	}
}

func TestEnableDryRun(t *testing.T) {
	w := newAddonWorld()
	r := w.enable(t, forRoles, dry, allOff)
	if len(w.writes) > 0 || len(r.Changes) != 4 || len(r.Snippets) != 1 || !strings.Contains(r.Snippets[0].Text, "dns-controller.kube-system.sa.model.example.com") {
		t.Errorf("wrote %v, and reported %+v", w.writes, r)
	}
	w.enable(t, forRoles, asIs, rolesOn)
	if r := w.enable(t, forRoles, dry, rolesOn); len(r.Changes) > 0 {
		t.Errorf("afterwards: %v", r.Changes)
	}
}

func TestEnableStops(t *testing.T) {
	for id, trouble := range map[string]func(*addonWorld){
		"kops.pending":       func(w *addonWorld) { w.unrelated = []string{"LaunchTemplate/nodes"} },
		"discovery.provider": func(w *addonWorld) { w.failing = "discovery.provider" },
		"aws.account":        func(w *addonWorld) { w.failing = "aws.account" },
		"kops.version":       func(w *addonWorld) { w.binary = "1.38.0" },
		"keys.rotation":      func(w *addonWorld) { w.bootKey = "2" },
		"enable.busy": func(w *addonWorld) {
			w.spec.Additional = []string{oldIssuer}
			w.completed = w.spec
			for _, i := range w.instances {
				i.issuers = issuer.Issuers{newIssuer, oldIssuer}
			}
		},
	} {
		for _, o := range []EnableOptions{forRoles, forWebhook} {
			t.Run(id+"/"+string(o.Feature), func(t *testing.T) {
				w := newAddonWorld()
				trouble(w)
				w.enable(t, o, asIs, allOff, id)
			})
		}
	}
	newAddonWorld().enable(t, forRoles, func(c *Config) { c.Owner = "" }, allOff, "spec.owner")
}

func TestEnableRefusesDuringARotation(t *testing.T) {
	w := newAddonWorld()
	w.withKeys(true, false)
	if _, err := w.fakeCluster.with(func(c *Config) { c.Target = issuer.Target{} }).RotateKey(t.Context(), issuer.Trust, RefreshNeeded); err != nil {
		t.Fatal(err)
	}
	w.enable(t, forRoles, asIs, allOff, "record.target")
}

func TestOthersOnTheControlPlaneNeedConsent(t *testing.T) {
	w := newAddonWorld()
	w.others = []string{"ops/autoscaler"}
	w.enable(t, forRoles, waiving("addons.others"), allOff, "addons.others")
	w.enable(t, forRoles, func(c *Config) { c.Waivers = []issuer.Waiver{{ID: "addons.others", Subject: "ops/autoscaler"}} }, rolesOn)
	if record, err := state.Parse(w.record); w.record != nil && (err != nil || record.Attempt != nil || len(record.Waivers) > 0) {
		t.Errorf("the record: %v\n%s", err, w.record)
	}
}

func TestPoliciesThatTheRolesLackNeedConsent(t *testing.T) {
	w := newAddonWorld()
	w.tweak = func(c *issuer.Cluster) { c.Addons.OwnPolicies = []string{"ebs-key"} }
	w.enable(t, forRoles, asIs, allOff, "addons.policies")
	w.enable(t, forRoles, waiving("addons.policies"), rolesOn)
}

func TestRolesThatSTSRefusesReachNoPod(t *testing.T) {
	w := newAddonWorld()
	w.refuses = true
	w.enable(t, forRoles, asIs, allOff, "sts.assume-role")
}

func TestAnOldPodKeepsThePermissions(t *testing.T) {
	w := newAddonWorld()
	w.stuck = true
	w.enable(t, forRoles, asIs, "own=true roles=2 inline=false hold=true webhook=false/false", "addons.pods")
	w.stuck = false
	w.enable(t, forRoles, asIs, rolesOn)
}

func TestWebhook(t *testing.T) {
	w := newAddonWorld()
	w.ownCertManager, w.refuses, w.accounts.Annotated = true, true, []inventory.Annotated{annotated}
	w.enable(t, forWebhook, asIs, allOff, "accounts.trust")

	w.refuses, w.crashes = false, true
	w.enable(t, forWebhook, asIs, allOff, "webhook.admits")
	if w.refusing < DefaultGrace || w.refusing > DefaultGrace+10*time.Second {
		t.Errorf("pods were refused for %s", w.refusing)
	}

	w.crashes = false
	r := w.enable(t, forWebhook, asIs, webhookOn)
	if !slices.ContainsFunc(r.Checks, func(c issuer.Check) bool { return c.ID == "webhook.injects" && c.Result == issuer.Pass }) {
		t.Errorf("no pod was given a role: %+v", r.Checks)
	}

	// Once pods rely on it, it goes only with consent.
	w.crashes, w.accounts.Served = true, []string{"shop/web"}
	w.enable(t, forWebhook, asIs, webhookOn, "webhook.admits", "rollback.dependents")
	w.enable(t, undoing(forWebhook), asIs, webhookOn, "rollback.dependents")
	w.enable(t, undoing(forWebhook), waiving("rollback.dependents"), allOff)
}

// fromGit has next write each step and guard judge it, applies it as next says, and returns the steps.
func (w *addonWorld) fromGit(t *testing.T, o EnableOptions) (steps []issuer.AddonStep) {
	t.Helper()
	file := w.describe(w.spec).WithAddonFields(w.wanted)
	guard := func() {
		r, err := w.with(dry).Guard(t.Context(), file)
		w.expecter(t)(r.Stage)(r, err)
	}
	for range 40 {
		o.File = &file
		edit, r, err := w.with(func(c *Config) { c.Owner = "" }).Enable(t.Context(), o)
		if o.Undo = edit.Back; err != nil || r.Outcome == Blocked && !edit.Due {
			t.Fatal(err, obstacles(r))
		} else if edit.Step == "" {
			return steps
		} else if !edit.Due {
			w.pass(time.Minute)
			continue
		}
		steps, file = append(steps, edit.Step), file.WithAddonFields(edit.Fields)
		if again, _, _ := w.with().Enable(t.Context(), o); !again.Written {
			t.Errorf("before %s is applied, next has %+v", edit.Step, again)
		}
		guard()
		if w.wanted = edit.Fields; edit.Step == issuer.StepRoles {
			for _, task := range w.iamTasks() {
				task()
			}
			w.pass(spreadTime)
			guard()
		}
		for _, task := range w.allTasks() {
			task()
		}
		w.pass(spreadTime)
	}
	t.Fatal("it never ends")
	return nil
}

func TestEnableFromGit(t *testing.T) {
	w := newAddonWorld()
	for _, c := range []struct {
		o           EnableOptions
		crashes     bool
		steps, ends string
	}{
		{forRoles, false, "[hold roles release]", rolesOn},
		{undoing(forRoles), false, "[hold return remove]", allOff},
		{forWebhook, true, "[cert-manager webhook webhook-off]", allOff},
		{forWebhook, false, "[webhook]", webhookOn},
		{undoing(forWebhook), false, "[webhook-off]", allOff},
	} {
		w.crashes = c.crashes
		if steps, ends := fmt.Sprint(w.fromGit(t, c.o)), w.state(); steps != c.steps || ends != c.ends || w.failure != "" {
			t.Fatalf("%+v took %s, and ended in %s. %s", c, steps, ends, w.failure)
		}
	}
}

func TestGuardJudgesTheStepsLive(t *testing.T) {
	plain := newFakeCluster()
	r, err := plain.with(dry).Guard(t.Context(), plain.describe(plain.spec).WithAddonFields(issuer.AddonFields{CertManager: true}))
	plain.expecter(t)(issuer.Initial)(r, err) // cert-manager needs no IRSA

	hold, ownWebhook := []string{modelHold}, issuer.AddonFields{CertManager: true, OwnCertManager: true, Webhook: true}
	for id, c := range map[string]struct {
		applied, next issuer.AddonFields
		trouble       func(*addonWorld)
	}{
		"enable.order":         {next: issuer.AddonFields{CertManager: true, Webhook: true}},
		"addons.hold":          {applied: issuer.AddonFields{Hold: hold}, next: issuer.AddonFields{Hold: hold, OwnRoles: true}},
		"webhook.cert-manager": {next: ownWebhook},
		"webhook.other":        {next: ownWebhook, trouble: func(w *addonWorld) { w.hook.Other = "theirs" }},
		"addons.pods": {issuer.AddonFields{Hold: hold, OwnRoles: true}, issuer.AddonFields{OwnRoles: true}, func(w *addonWorld) {
			w.roles = map[string]time.Time{modelAccounts[0]: w.inline, modelAccounts[1]: w.inline}
		}},
		"rollback.dependents": {issuer.AddonFields{Hold: hold, OwnRoles: true}, issuer.AddonFields{Hold: hold, Kept: map[string]string{"dns-controller": "[]"}},
			func(w *addonWorld) { w.published.OwnRoles = true }},
	} {
		t.Run(id, func(t *testing.T) {
			w := newAddonWorld()
			if w.wanted, w.applied = c.applied, c.applied; c.trouble != nil {
				c.trouble(w)
			}
			r, err := w.with(dry).Guard(t.Context(), w.describe(w.spec).WithAddonFields(c.next))
			w.expecter(t)(r.Stage, id)(r, err)
		})
	}
}

func TestVerifyListsAccountsAndPods(t *testing.T) {
	w, stale := newAddonWorld(), annotated
	stale.Stale = []string{"shop/front"}
	w.refuses, w.accounts.Annotated = true, []inventory.Annotated{stale}
	r, err := w.with(dry).Verify(t.Context(), VerifyOptions{})
	w.expecter(t)(r.Stage)(r, err)
	for id, subject := range map[string]string{"accounts.trust": "shop/web", "accounts.pods": "shop/front"} {
		if !slices.ContainsFunc(r.Checks, func(c issuer.Check) bool { return c.ID == id && c.Subject == subject && c.Result == issuer.Warn }) {
			t.Errorf("no %s for %s: %+v", id, subject, r.Checks)
		}
	}
}
