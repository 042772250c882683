package testcluster

import (
	"os"
	"os/exec"
	"testing"

	"issuer-migrate/internal/testcluster/port"
)

// process is a child that writes to a log file.
type process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

func run(t testing.TB, log, program string, args ...string) *process {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		t.Fatalf("%s was not found. Install it with `make tools`, and run the tests with `make test`.", program)
	}
	file, err := os.Create(log)
	must(t, err)
	p := &process{cmd: exec.Command(path, args...), log: log, exited: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = file, file
	p.cmd.SysProcAttr = dieWithParent()
	must(t, p.cmd.Start())
	must(t, file.Close())
	go func() {
		_ = p.cmd.Wait() // it only ever ends by a kill or a crash, which the log explains
		close(p.exited)
	}()
	return p
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended already
	<-p.exited
}

// tail returns the end of the log.
func (p *process) tail() string {
	data, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(data[max(0, len(data)-3000):])
}

// reservePort returns a port that stays this cluster's, whether or not a server is running on it.
func (c *Cluster) reservePort(t testing.TB, address string) int {
	t.Helper()
	number, release, err := port.Reserve(address)
	must(t, err)
	c.owner.Cleanup(release)
	return number
}
