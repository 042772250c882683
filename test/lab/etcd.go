package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// startEtcd runs one etcd outside the machines. checkQuorum stands in for the members that kOps would run.
func (l *Lab) startEtcd(ctx context.Context) error {
	output, err := l.logFile("etcd")
	if err != nil {
		return err
	}
	cmd := exec.Command(l.tools["etcd"], "--data-dir", filepath.Join(l.work, "etcd"),
		"--listen-client-urls", etcdURL, "--advertise-client-urls", etcdURL)
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { l.fail(fmt.Errorf("etcd ended: %w", cmd.Wait())) }()
	return Retry(ctx, time.Minute, func(ctx context.Context) error { return callEtcd(ctx, "range", "/") })
}

// removeEndpoint takes an API server out of the Service default/kubernetes, as it does itself when it shuts down.
func removeEndpoint(ctx context.Context, ip string) error {
	return callEtcd(ctx, "deleterange", "/registry/masterleases/"+ip)
}

func callEtcd(ctx context.Context, operation, key string) error {
	body, err := json.Marshal(map[string][]byte{"key": []byte(key)})
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, etcdURL+"/v3/kv/"+operation, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("etcd answered %s with %s", operation, response.Status)
	}
	return nil
}

// checkQuorum fails the lab if terminating a machine leaves fewer than two of three control-plane machines up.
func (l *Lab) checkQuorum(terminated *machine) {
	if l.options.SingleControlPlane || terminated.Role != RoleControlPlane {
		return
	}
	up := 0
	for _, m := range l.running() {
		if m.Role == RoleControlPlane && m.isServing() {
			up++
		}
	}
	if up < 2 {
		l.fail(fmt.Errorf("etcd would have lost its quorum: %s was terminated with %d other control-plane machines up", terminated.ID, up))
	}
}
