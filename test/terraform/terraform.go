// Package terraform runs the real Terraform and its AWS provider against an awsfront.
package terraform

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Module is a folder that Terraform has been set up in.
type Module struct {
	t                     *testing.T
	dir, endpoint, region string
}

// Init sets up the module in dir, for the AWS at endpoint.
func Init(t *testing.T, dir, endpoint, region string) Module {
	t.Helper()
	m := Module{t, dir, endpoint, region}
	m.Must("init", "-plugin-dir", os.Getenv("TERRAFORM_PLUGINS"))
	return m
}

// Write adds a file to the module in dir.
func Write(t *testing.T, dir, name string, content []byte) {
	t.Helper()
	name = filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(name, content, 0o600); err != nil {
		t.Fatal(err)
	}
}

// Run runs a command of Terraform's, and returns all that it printed.
func (m Module) Run(args ...string) (string, error) {
	return m.run(exec.CommandContext(m.t.Context(), "terraform", args...))
}

// Paste runs a line in a shell, with further variables in its environment.
func (m Module) Paste(line string, env ...string) (string, error) {
	return m.run(exec.CommandContext(m.t.Context(), "sh", "-c", line), env...)
}

func (m Module) run(cmd *exec.Cmd, env ...string) (string, error) {
	cmd.Dir = m.dir
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + m.dir, "CHECKPOINT_DISABLE=1", "TF_INPUT=0", "TF_CLI_ARGS=-no-color",
		"AWS_ENDPOINT_URL=" + m.endpoint, "AWS_REGION=" + m.region, "AWS_MAX_ATTEMPTS=1",
		"AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test", "AWS_EC2_METADATA_DISABLED=true",
		// Some calls put a name before the endpoint's. With these, none leaves the machine.
		"HTTP_PROXY=" + m.endpoint, "HTTPS_PROXY=" + m.endpoint,
	}
	cmd.Env = append(cmd.Env, env...)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// Must is Run for a command that has to succeed.
func (m Module) Must(args ...string) string {
	m.t.Helper()
	output, err := m.Run(args...)
	if err != nil {
		m.t.Fatalf("terraform %q (`make test-terraform` fetches it and its provider): %v\n%s", args, err, output)
	}
	return output
}
