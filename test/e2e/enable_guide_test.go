//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"

	"issuer-migrate/test/lab"
)

// The commands of the guide's numbered steps, as they are written there, lead from the ticket to add-ons and
// a workload with roles. The workload is Debian's boto3, and only the real webhook tells it of its role.
func TestGuide(t *testing.T) {
	long(t)
	commands := guideCommands(t)
	inLab(t, lab.Options{SingleControlPlane: true, DNS: true, Addons: true}, func(s *scenario) {
		s.check(os.Unsetenv("ISSUER_MIGRATE_OWNER"))
		s.Setenv("ISSUER_MIGRATE_REFRESH", "all") // else the drop waits an hour for kubelets
		s.Chdir(s.TempDir())
		s.startWeb()
		s.wantWebSays("NoCredentialsError")
		s.wantAddonsOnInstanceRole()

		for _, command := range commands {
			if setting, ok := strings.CutPrefix(command, "export "); ok {
				name, value, _ := strings.Cut(setting, "=")
				s.Setenv(name, value)
				continue
			}
			r := s.try("sh", "-ec", command)
			if r.Code != 0 {
				s.Fatalf("the guide's `%s` exited with %d", command, r.Code)
			}
			if strings.HasSuffix(command, "verify --service-account shop/web") {
				s.createPrintedRole("shop.web", r.Stdout)
			}
		}

		s.wantWebSays(":assumed-role/shop.web/")
		if template := s.kubectl("get", "--namespace", lab.Namespace, "deployment/web", "-o", "yaml"); strings.Contains(template, "AWS_ROLE_ARN") {
			s.Error("the workload was patched")
		}
		s.wantAddonsOnOwnRoles()
		s.wantNoRejections(1000)
	})
}

// guideCommands returns the lines of the shell blocks in the guide's numbered sections, less their comments.
func guideCommands(t *testing.T) (commands []string) {
	t.Helper()
	guide, err := os.ReadFile("../../docs/guide.md")
	if err != nil {
		t.Fatal(err)
	}
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```")
	for section := range strings.SplitSeq(string(guide), "\n## ") {
		if section[0] < '1' || section[0] > '9' {
			continue
		}
		for _, block := range blocks.FindAllStringSubmatch(section, -1) {
			for line := range strings.Lines(block[1]) {
				command, _, _ := strings.Cut(line, " # ")
				commands = append(commands, strings.TrimSpace(command))
			}
		}
	}
	return commands
}

// startWeb runs the guide's workload, which keeps asking AWS who it is.
func (s *scenario) startWeb() {
	s.Helper()
	python, err := exec.LookPath("python3-boto3")
	s.check(err)
	python, err = filepath.EvalSymlinks(python)
	s.check(err)
	s.apply(fmt.Sprintf(strings.ReplaceAll(boto3Workload, "billing", "web"), lab.BusyboxImage, askWhoIAm, lab.AWSEndpoint, filepath.Dir(python)))
	s.kubectl("scale", "--namespace", lab.Namespace, "deployment/web", "--replicas=2")
}

func (s *scenario) wantWebSays(text string) {
	s.Helper()
	s.kubectl("rollout", "status", "--namespace", lab.Namespace, "deployment/web", "--timeout=3m")
	s.eventually(3*time.Minute, func() error {
		time.Sleep(2 * time.Second)
		if log := s.try("kubectl", "logs", "--namespace", lab.Namespace, "deployment/web", "--tail=1").Output(); !strings.Contains(log, text) {
			return fmt.Errorf("boto3 says %q, want %q", log, text)
		}
		return nil
	})
}

// createPrintedRole is the step that the guide leaves to the reader's own tools.
func (s *scenario) createPrintedRole(name, output string) {
	s.Helper()
	_, rest, _ := strings.Cut(output, "{")
	var trust json.RawMessage
	s.check(json.NewDecoder(strings.NewReader("{" + rest)).Decode(&trust))
	_, err := iam.NewFromConfig(s.lab.AWS).CreateRole(s.Context(), &iam.CreateRoleInput{RoleName: &name, AssumeRolePolicyDocument: aws.String(string(trust))})
	s.check(err)
}
