package lab

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// toolbox maps the names of the programs that the lab runs to their real paths.
type toolbox map[string]string

func findTool(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("%s is not on PATH: run `make tools`, and start the lab through make", name)
	}
	return filepath.EvalSymlinks(path)
}

func findTools(options Options) (toolbox, error) {
	tools := toolbox{}
	for _, name := range []string{
		"busybox", "containerd", "containerd-shim-runc-v2", "ctr", "runc", "ptp", "host-local", "loopback", "etcd", "kops",
		"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-log-runner", "kubelet", "coredns", "python3-kubernetes",
	} {
		path, err := findTool(name)
		if err != nil {
			return nil, err
		}
		tools[name] = path
	}
	if options.Kops != "" {
		path, err := findTool("kops-" + options.Kops)
		if err != nil {
			return nil, fmt.Errorf("there is no kops %s on PATH: run `hack/tools.sh kops-%[1]s`", options.Kops)
		}
		tools["kops"] = path
	}
	release := options.Kubernetes
	if release == "" {
		return tools, nil
	}
	server, err := findTool("kube-apiserver-" + release)
	if err != nil {
		return nil, fmt.Errorf("there is no Kubernetes %s on PATH: run `hack/tools.sh kubernetes-%[1]s`", release)
	}
	// No component may be newer than its API server.
	for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"} {
		tools[name] = filepath.Join(filepath.Dir(server), name)
	}
	return tools, nil
}

// run returns a program's standard output. An error carries its standard error.
func run(ctx context.Context, stdin, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", filepath.Base(program), strings.Join(args, " "), err, &stderr)
	}
	return string(output), err
}

// script runs shell commands, with busybox's own ip, mount and so on.
func (l *Lab) script(ctx context.Context, script string, args ...string) error {
	_, err := run(ctx, "", l.tools["busybox"], append([]string{"sh", "-ec", script, "sh"}, args...)...)
	return err
}
