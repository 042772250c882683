package rollout

import (
	"slices"

	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/text/terraform"
	"issuer-migrate/pkg/issuer"
)

// Step is the edit that takes a manifest one stage on, or back.
type Step struct {
	Stage issuer.Stage
	// Fields are the values to set. They are nil if the gate is closed or no stage is left.
	Fields *issuer.Fields
	// Groups are the instance groups that have yet to be rolled for the stage.
	Groups []string
	// AllGroups is true if a server's group is not known, as without kops. Every
	// group that runs an API server is then to be rolled.
	AllGroups bool
	// KeepRoles is true if `kops update` must carry issuer.LifecycleOverride.
	KeepRoles bool
	// SignerChanges is true if the stage has another issuer sign. Provider is then the
	// ARN of its IAM provider, if kOps is to manage that.
	SignerChanges bool
	Provider      string
	// Publishes is true if NEW's documents are due once the stage is rolled out.
	Publishes bool
}

func stepOf(s Snapshot, t Transition) Step {
	step := Step{
		Stage: t.Stage, KeepRoles: s.keepsRoles(t.Stage), SignerChanges: t.Signer != "",
		Publishes: t.Stage == issuer.Trust && !t.Back && s.Record.Store != nil,
	}
	for _, server := range s.known() {
		// One whose drain was given up stays out of the load balancer until it is replaced.
		if server.Issuers.Equivalent(t.Issuers) && !server.Cordoned {
			continue
		}
		if server.Group == "" {
			step.AllGroups = true
		} else if !slices.Contains(step.Groups, server.Group) {
			step.Groups = append(step.Groups, server.Group)
		}
	}
	return step
}

// Command is a line for the user to run: one of ours, as its words after the program's name, or another program's.
type Command struct {
	Own  []string
	Line string
}

// RollOut lists the commands that apply the manifest at path, one group at a time.
// terraformDir is the output of `kops update --target=terraform`, or "".
func (step Step) RollOut(k Kops, path, terraformDir string) []Command {
	cli := &kops.CLI{Path: k.Path, Name: k.Name, State: k.State, RollArgs: k.RollArgs, UpdateArgs: k.UpdateArgs}
	var commands []Command
	own := func(words ...string) { commands = append(commands, Command{Own: words}) }
	withKops := func(args ...string) { commands = append(commands, Command{Line: cli.Command(args...)}) }

	own("guard", "-f", path)
	withKops("replace", "-f", path)
	if terraformDir == "" {
		withKops(append(cli.UpdateClusterArgs(step.KeepRoles), "--yes")...)
	} else {
		withKops(append(cli.UpdateClusterArgs(false), "--target=terraform", "--out="+terraformDir)...)
		stage := terraform.Stage{Dir: terraformDir, Cluster: k.Name, BothInUse: step.KeepRoles, SignerChanges: step.SignerChanges, Provider: step.Provider}
		for _, line := range stage.Commands() {
			commands = append(commands, Command{Line: line})
		}
	}
	own("status", "--record")
	rolls := [][]string{cli.RollServersArgs()}
	if !step.AllGroups {
		rolls = nil
		for _, group := range step.Groups {
			rolls = append(rolls, cli.RollGroupArgs(group))
		}
	}
	for _, roll := range rolls {
		withKops(roll...)
		own("verify", "--yes")
	}
	if step.Publishes {
		own("publish", "--yes")
	}
	return commands
}
