// Command lab starts a lab for `make lab` and `make demo`, and controls it from inside.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"time"

	"issuer-migrate/test/lab"
)

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() > 0 {
			os.Exit(exit.ExitCode())
		}
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) == 0 || (args[0] != "run" && args[0] != "demo") {
		return control(args)
	}
	var options lab.Options
	flags := flag.NewFlagSet("lab "+args[0], flag.ExitOnError)
	flags.BoolVar(&options.SingleControlPlane, "single", false, "one control-plane machine instead of three")
	flags.BoolVar(&options.APIServerGroup, "apiserver-group", false, "add an instance group of role APIServer")
	flags.StringVar(&options.Kubernetes, "kubernetes", "", "a `release` fetched with hack/tools.sh kubernetes-RELEASE")
	flags.StringVar(&options.Kops, "kops", "", "a `release` built with hack/tools.sh kops-RELEASE")
	flags.BoolVar(&options.DNS, "dns", false, "names in Route 53 for the API, in place of a load balancer")
	flags.BoolVar(&options.KopsPace, "kops-pace", false, "leave kops its default pauses")
	flags.BoolVar(&options.AuditLog, "audit", false, "keep audit logs, as $LAB_LOGS/*/kube-apiserver-audit*.log")
	flags.BoolVar(&options.IRSA, "irsa", false, "start with IRSA on, from "+lab.LegacyStore)
	flags.DurationVar(&options.STSCache, "sts-cache", 0, "how long STS keeps an issuer's keys")
	flags.BoolVar(&options.GroupLabel, "group-label", false, "put kops.k8s.io/instancegroup in every group's nodeLabels")
	flags.BoolVar(&options.Production, "production", false, "add kOps' add-ons, a company's workloads, and workers that come and go")
	flags.BoolVar(&options.Addons, "addons", false, "add kOps' add-ons that call AWS, and let cert-manager and the pod identity webhook be enabled")
	flags.BoolVar(&options.NoReadOnce, "no-read-once", false, "leave out the workload that reads its token only once")
	if err := flags.Parse(args[1:]); err != nil {
		return err
	}
	program := func(ctx context.Context, _ *lab.Lab) error { return shell(ctx, strings.Join(flags.Args(), " ")) }
	if args[0] == "demo" {
		switch move := flags.Arg(0); move {
		case "", "issuer":
			program = demoMigration
		case "key":
			program, options.IRSA, options.STSCache = demoRotation, true, demoSTSCache
		default:
			return fmt.Errorf("there is no demo %q: give MOVE=issuer or MOVE=key", move)
		}
	}
	if !lab.Isolated() {
		return lab.Isolate(args, os.Stdin, os.Stdout, os.Stderr)
	}

	fmt.Fprintln(os.Stderr, "Starting the lab: a kOps cluster on this machine, with AWS emulated.")
	began := time.Now()
	l, err := lab.Start(ctx, options)
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "The cluster %s is up, after %s.\n", lab.ClusterName, time.Since(began).Round(time.Second))
	return errors.Join(program(ctx, l), l.Close())
}

// shell runs a script, or an interactive shell if there is none.
func shell(ctx context.Context, script string) error {
	if err := os.Setenv("PATH", os.Getenv("LAB_PROGRAMS")+":"+os.Getenv("PATH")); err != nil {
		return err
	}
	if script != "" {
		return attached(ctx, "bash", "-c", script).Run()
	}
	fmt.Fprint(os.Stderr, "issuer-migrate, kops and kubectl are set up for it. Leaving this shell ends it. Also:\n", lab.CommandUsage)
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // Ctrl-C is the shell's
	cmd := attached(ctx, "bash", "--norc")
	cmd.Env = append(os.Environ(), `PS1=lab:\W\$ `)
	return cmd.Run()
}

func attached(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd
}

// control hands a command to the lab that this process is in.
func control(args []string) error {
	if !lab.Isolated() {
		return errors.New("this is not a lab's shell: start one with `make lab`")
	}
	body, err := json.Marshal(args)
	if err != nil {
		return err
	}
	response, err := http.Post(lab.CommandURL, "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	output, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return errors.New(strings.TrimSpace(string(output)))
	}
	_, err = os.Stdout.Write(output)
	return err
}
