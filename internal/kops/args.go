package kops

import (
	"fmt"
	"slices"
	"strings"

	"issuer-migrate/pkg/issuer"
)

// connectionFlags say how kops reaches the API. Each of its commands that goes there has them.
var connectionFlags = []string{"api-server", "use-kubeconfig"}

// deleteFlags are the flags of rolling-update that `delete instance` has too.
var deleteFlags = append([]string{
	"validation-timeout", "validate-count", "post-drain-delay", "fail-on-drain-error", "fail-on-validate-error",
}, connectionFlags...)

// reservedRollFlags would take the choice of what is replaced, and when, out of our hands.
var reservedRollFlags = []string{
	"instance-group", "instance-groups", "ig", "instance-group-roles", "instance-group-role", "roles", "role",
	"force", "interactive", "yes", "name", "state", "cloudonly",
}

// CheckRollArgs refuses arguments that aren't single --flag=value words, or that we set ourselves.
func CheckRollArgs(args []string) error {
	for _, arg := range args {
		if !isLongFlag(arg) {
			return fmt.Errorf("--roll-arg %q is not a long flag: write each as --roll-arg=--flag=value", arg)
		}
		if slices.Contains(reservedRollFlags, flagName(arg)) {
			return fmt.Errorf("--roll-arg %s is refused: servers are chosen by their issuers, and drained and replaced one at a time", arg)
		}
	}
	return nil
}

func (k *CLI) rollArgsAmong(flags []string) []string {
	return slices.DeleteFunc(slices.Clone(k.RollArgs), func(arg string) bool { return !slices.Contains(flags, flagName(arg)) })
}

// rollValue returns the value of a flag among RollArgs, or "". As for kops, the last one counts.
func (k *CLI) rollValue(flag string) string {
	value := ""
	for _, arg := range k.rollArgsAmong([]string{flag}) {
		value = flagValue(arg)
	}
	return value
}

const overridesFlag = "lifecycle-overrides"

// updateFlags are the flags of `kops update cluster` that the user may add. Each
// of the others applies only a part, writes during a preview, deletes, changes
// the kOps version, or rewrites the kubeconfig that the run is using.
var updateFlags = append([]string{overridesFlag, "ignore-kubelet-version-skew"}, connectionFlags...)

// lifecycles are what kOps can be told to do with a kind of task.
var lifecycles = []string{"Sync", "Ignore", "WarnIfInsufficientAccess", "ExistsAndValidates", "ExistsAndWarnIfChanges"}

// bootTasks carry the issuers to new instances. Overridden, they would be neither applied nor shown as pending.
var bootTasks = []string{"ManagedFile", "BootstrapScript", "LaunchTemplate", "InstanceTemplate", "VMScaleSet"}

// CheckUpdateArgs refuses arguments with which `kops update` would do more, or less, than apply the spec.
func CheckUpdateArgs(args []string) error {
	for _, arg := range args {
		switch name := flagName(arg); {
		case !isLongFlag(arg), flagValue(arg) == "" && (name == overridesFlag || name == "api-server"):
			return fmt.Errorf("--update-arg %q is not a long flag with its value: write each as --update-arg=--flag=value", arg)
		case !slices.Contains(updateFlags, name):
			return fmt.Errorf("--update-arg %s is refused: `kops update` must apply the whole spec, and do nothing else. It takes --%s", arg, strings.Join(updateFlags, ", --"))
		case name == overridesFlag:
			for override := range strings.SplitSeq(flagValue(arg), ",") {
				if err := checkOverride(override); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func checkOverride(override string) error {
	task, lifecycle, _ := strings.Cut(override, "=")
	if task == "" || strings.ContainsAny(task, "\" \t\r\n") || !slices.Contains(lifecycles, lifecycle) {
		return fmt.Errorf("--update-arg has the lifecycle override %q: write TASK=LIFECYCLE, with one of %s", override, strings.Join(lifecycles, ", "))
	}
	if slices.Contains(bootTasks, task) && lifecycle != "Sync" {
		return fmt.Errorf("--update-arg has the lifecycle override %s, which could keep the issuers from reaching new instances: leave it out", override)
	}
	return nil
}

// UpdateClusterArgs are the arguments of `kops update`, less --yes. With
// keepRoles it leaves IAM roles alone, whatever the user's overrides say.
func (k *CLI) UpdateClusterArgs(keepRoles bool) []string {
	args := []string{"update", "cluster", "--create-kube-config=false"}
	var overrides []string
	for _, arg := range k.UpdateArgs {
		if flagName(arg) != overridesFlag {
			args = append(args, arg)
			continue
		}
		for override := range strings.SplitSeq(flagValue(arg), ",") {
			overrides = withOverride(overrides, override)
		}
	}
	// Ignore changes no role either, and is the choice of those who may not even read them.
	if keepRoles && !slices.Contains(overrides, "IAMRole=Ignore") {
		overrides = withOverride(overrides, issuer.LifecycleOverride)
	}
	if len(overrides) > 0 {
		args = append(args, "--"+overridesFlag, strings.Join(overrides, ","))
	}
	return args
}

// withOverride adds an override in place of any earlier one for the same task.
func withOverride(overrides []string, override string) []string {
	task, _, _ := strings.Cut(override, "=")
	return append(slices.DeleteFunc(overrides, func(earlier string) bool { return strings.HasPrefix(earlier, task+"=") }), override)
}

func isLongFlag(arg string) bool {
	return strings.HasPrefix(arg, "--") && arg != "--"
}

func flagName(arg string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
	return name
}

func flagValue(arg string) string {
	_, value, _ := strings.Cut(arg, "=")
	return value
}
