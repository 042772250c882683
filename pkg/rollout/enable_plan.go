package rollout

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/manifest"
	"issuer-migrate/internal/text/terraform"
	"issuer-migrate/pkg/issuer"
)

// describeStep says what a step does.
func describeStep(step issuer.AddonStep, undo bool) string {
	if step == issuer.StepHold && undo {
		return "hold: attach the add-ons' permissions to the control plane's role"
	}
	return string(step) + ": " + map[issuer.AddonStep]string{
		issuer.StepHold:        "attach a copy of its permissions to the control plane's role",
		issuer.StepRoles:       "make the add-ons' roles, assume each, and have kOps restart their pods with them",
		issuer.StepRelease:     "once every pod has its role, detach the copy",
		issuer.StepReturn:      "have kOps restart the add-ons' pods without their roles, which stay for now",
		issuer.StepRemove:      "once no pod has a role, detach the copy and delete the roles",
		issuer.StepCertManager: "have kOps install cert-manager",
		issuer.StepWebhook:     "once cert-manager is ready, have kOps install the webhook",
		issuer.StepWebhookOff:  "turn the webhook off in the spec; cert-manager stays",
	}[step]
}

// foretell lists what a run with Yes would do.
func (en *enabler) foretell(ctx context.Context) {
	s, seen, step := en.s, en.seen, en.edit.Step
	way := []issuer.AddonStep{issuer.StepHold, issuer.StepRoles, issuer.StepRelease}
	switch {
	case en.Feature == issuer.Webhook && en.Undo:
		way = []issuer.AddonStep{issuer.StepWebhookOff}
	case en.Feature == issuer.Webhook:
		way = []issuer.AddonStep{issuer.StepCertManager, issuer.StepWebhook}
	case en.Undo:
		way = []issuer.AddonStep{issuer.StepHold, issuer.StepReturn, issuer.StepRemove}
	}
	if step != "" {
		for _, left := range way[slices.Index(way, step):] {
			s.changed("%s", describeStep(left, en.Undo))
		}
	}
	switch {
	case en.Feature == issuer.AddonRoles && (step != "" || len(seen.iam.Made) > 0):
		s.changed("delete the IAM policies that held the copy")
	case en.Feature == issuer.Webhook && en.Undo && (step != "" || seen.webhook.Left || seen.webhook.Applied):
		s.changed("delete the webhook's objects")
	case en.Feature == issuer.Webhook && step != "":
		s.changed("take the webhook out again if it keeps pods from being created for %s", en.Grace)
	}
	if en.Feature != issuer.AddonRoles || en.Undo || step == "" {
		return
	}
	name := s.snapshot().Manifest.Name
	s.snippet("Each add-on, its role, and what leaves "+manifest.ControlPlaneRole(name)+" with it", "", func() (string, error) {
		all, err := addonWorkloads(ctx, s.observer)
		var text strings.Builder
		for _, w := range all {
			fmt.Fprintf(&text, "%s\n  role:   %s\n  leaves: %s\n", w.Name, manifest.AddonRole(name, w.Account), issuer.AddonAccess[w.Account])
		}
		return text.String() + "What kOps grants for add-ons that it doesn't run leaves too. The workers' role stays as it is.\n", err
	})
	if step == issuer.StepRelease && len(seen.iam.Leaving) > 0 {
		s.snippet("The actions that leave", "", func() (string, error) { return strings.Join(seen.iam.Leaving, "\n") + "\n", nil })
	}
}

// RollOut lists the commands that apply the manifest at path. terraformDir is as for Step.RollOut.
func (e AddonEdit) RollOut(k Kops, path, terraformDir string) []Command {
	cli := &kops.CLI{Path: k.Path, Name: k.Name, State: k.State, UpdateArgs: k.UpdateArgs}
	guard := Command{Own: []string{"guard", "-f", path}}
	commands := []Command{guard, {Line: cli.Command("replace", "-f", path)}}
	roles, rest := cli.Command(append(cli.UpdateRolesArgs(), "--yes")...), cli.Command(append(cli.UpdateClusterArgs(false), "--yes")...)
	if terraformDir != "" {
		commands = append(commands, Command{Line: cli.Command(append(cli.UpdateClusterArgs(false), "--target=terraform", "--out="+terraformDir)...)})
		var names []string
		for _, account := range slices.Sorted(maps.Keys(issuer.AddonAccess)) {
			names = append(names, manifest.AddonRole(k.Name, account))
		}
		roles, rest = terraform.Apply(terraformDir, names...), terraform.Apply(terraformDir)
	}
	if e.Step == issuer.StepRoles {
		commands = append(commands, Command{Line: roles}, Command{Line: fmt.Sprintf("sleep %.0f", spreadTime.Seconds())}, guard)
	}
	return append(commands, Command{Line: rest})
}
