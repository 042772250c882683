//go:build e2e && realtime

package e2e

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/test/lab"
)

// neededRestarts are the production shape's workloads that don't clear by themselves, by namespace.
var neededRestarts = map[string][]struct{ name, reason string }{
	lab.Namespace: {
		{"mesh", "its 12 h token outlasts the wait"},
		{"operator", "it can create tokens"},
		{"read-once", "it goes on with its first token"},
	},
	"kube-system": {
		{"calico-node", "it keeps a token on the host"},
		{"aws-cloud-controller-manager", "it can create tokens"},
	},
}

// TestRealTime does as a new user would: a dry run, and then the command that it prints. It has the
// product's own waits, so kubelets renew their tokens by themselves. `make e2e-real-time` runs it.
func TestRealTime(t *testing.T) {
	inLab(t, lab.Options{Production: true}, func(s *scenario) {
		s.useDefaults("OWNER", "SETTLE", "SOAK", "WINDOW")
		s.wantAuditSettings(false)

		args := s.wayThrough(s.dryRun("apply", "--discovery-store", lab.DiscoveryStore))
		for _, arg := range args {
			flag, _, _ := strings.Cut(arg, "=")
			if strings.HasPrefix(flag, "-") && !slices.Contains([]string{"--discovery-store", "--owner", "--wait", "--waive", "--yes"}, flag) {
				s.Errorf("the dry run's command has %s", flag)
			}
		}

		clock := &gateClock{log: s.Output()}
		r := s.awaitApply(clock, args)
		if r.Code != 0 || slices.Contains(args, "--until") {
			s.Errorf("the dry run's command did not finish the migration, and exited with %d", r.Code)
			s.logHolders()
			r.Stderr += s.awaitApply(clock, s.waivingAllWork("apply", "--discovery-store", lab.DiscoveryStore)).Stderr // to show whether anything else is wrong
		}
		s.lab.StopChurn()

		s.wantNeededRestarts(r.Stderr, s.wantGateInTime(clock))
		s.wantReport(0, []string{"report"})
		s.wantReplacements(9)
		s.wantAuditSettings(false)
		s.wantNoRejections(10000)
		s.wantMigrated()
		s.wantProductionWorking()
	})
}

// usualPolicy leaves out health checks and events, as most published audit policies do.
const usualPolicy = `
kubeAPIServer:
  auditLogPath: /var/log/kube-apiserver-audit.log
  auditLogMaxSize: 10
  auditLogMaxBackups: 20
  auditPolicyFile: /etc/kubernetes/audit/policy.yaml
fileAssets:
- name: audit-policy
  path: /etc/kubernetes/audit/policy.yaml
  roles: [ControlPlane]
  content: |
    apiVersion: audit.k8s.io/v1
    kind: Policy
    omitStages: [RequestReceived]
    rules:
    - {level: None, nonResourceURLs: ["/healthz*", /version, "/swagger*"]}
    - {level: None, resources: [{group: "", resources: [events]}]}
    - {level: None, users: ["system:kube-proxy"], verbs: [watch]}
    - {level: Metadata}
`

// Under such a policy the stale-token counter must agree with the logs, and it sees only tokens that are an hour old.
func TestOwnAuditPolicy(t *testing.T) {
	inLab(t, lab.Options{SingleControlPlane: true, Spec: usualPolicy}, func(s *scenario) {
		s.useDefaults("WINDOW")
		s.kubectl("create", "deployment", "agent", "--namespace", "kube-system", "--image", lab.Image("client"))
		s.check(s.lab.AwaitCalls(s.Context(), "client"))

		args := []string{"apply", "--discovery-store", lab.DiscoveryStore}
		f := s.dryRun(args...)
		if !slices.ContainsFunc(f.Checks, func(c issuer.Check) bool { return c.ID == "audit.coverage" && c.Result == issuer.Pass }) {
			s.Error("audit.coverage doesn't pass")
		}
		clock := &gateClock{log: s.Output()}
		r := s.awaitApply(clock, s.wayThrough(f))
		if r.Code != 0 {
			s.Errorf("apply exited with %d", r.Code)
		}
		s.wantGateInTime(clock)
		restarted := slices.Concat(restartedIn("kube-system", r.Stderr), restartedIn(lab.Namespace, r.Stderr))
		if !slices.Equal(restarted, []string{"aws-cloud-controller-manager", "calico-node", "read-once"}) {
			s.Errorf("restarted %v, want only the two that can create tokens, and read-once", restarted)
		}
		s.wantNoRejections(10000)
		s.wantText(s.clusterSpec(), "auditPolicyFile: /etc/kubernetes/audit/policy.yaml", "name: audit-policy")
		s.wantMigrated()
	})
}

// useDefaults takes back the lab's values for these flags.
func (s *scenario) useDefaults(names ...string) {
	for _, name := range names {
		s.check(os.Unsetenv("ISSUER_MIGRATE_" + name))
	}
}

// wantGateInTime fails unless the gate of the drop opened within 65 minutes of the switch time, which it returns.
func (s *scenario) wantGateInTime(clock *gateClock) time.Time {
	s.Helper()
	switched, opened := clock.times()
	took := opened.Sub(switched).Round(time.Second)
	s.step("the gate opened %s after the switch time", took)
	if switched.IsZero() || opened.IsZero() || took > 65*time.Minute {
		s.Error("the gate must open within 65 minutes")
	}
	return switched
}

// waivingAllWork returns the arguments of a command that none of what a dry run finds can stop.
func (s *scenario) waivingAllWork(command ...string) []string {
	args := append(slices.Clone(command), "--owner", "kops", "--wait", "90m")
	for _, task := range s.dryRun(args...).Work {
		args = append(args, "--waive", issuer.Waiver{ID: task.ID, Subject: cmp.Or(task.Owner, task.Subject)}.String())
	}
	return append(args, "--yes")
}

// awaitApply runs apply to its end. While that waits at the gate, it logs what for.
func (s *scenario) awaitApply(clock *gateClock, args []string) result {
	s.step("$ issuer-migrate %s", strings.Join(args, " "))
	p := s.spawn(clock, "issuer-migrate", args...)
	for {
		select {
		case <-p.done:
			return p.wait()
		case <-time.After(6 * time.Minute):
			s.step("the workloads so far: %+v", s.lab.Counts().Total())
			if switched, opened := clock.times(); !switched.IsZero() && opened.IsZero() {
				s.logHolders()
			}
		}
	}
}

// wantNeededRestarts fails unless the run restarted the neededRestarts and no others.
// One may be missing only if a roll or the churn has replaced all its pods since the switch.
func (s *scenario) wantNeededRestarts(progress string, switched time.Time) {
	s.Helper()
	for namespace, needed := range neededRestarts {
		restarted := restartedIn(namespace, progress)
		for _, workload := range needed {
			s.step("%s/%s needs a new pod, because %s; restarted: %t", namespace, workload.name, workload.reason, slices.Contains(restarted, workload.name))
			restarted = slices.DeleteFunc(restarted, func(name string) bool { return name == workload.name })
			for _, pod := range s.pods(namespace, "") {
				if strings.HasPrefix(pod.Name, workload.name+"-") && pod.Status.StartTime != nil && pod.Status.StartTime.Time.Before(switched) {
					s.Errorf("%s/%s is from before the switch", namespace, pod.Name)
				}
			}
		}
		for _, name := range restarted {
			s.Errorf("%s/%s was restarted, and didn't need it", namespace, name)
		}
	}
}

var switchTimeLine = regexp.MustCompile(`the switch time is (\S+Z)`)

// gateClock logs apply's progress with the time since the switch, and notes two of its lines.
type gateClock struct {
	log              io.Writer
	mu               sync.Mutex
	switched, opened time.Time
}

func (c *gateClock) Write(line []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if match := switchTimeLine.FindSubmatch(line); match != nil && c.opened.IsZero() {
		c.switched, _ = time.Parse(time.RFC3339, string(match[1])) // the scenario fails on a zero time
	}
	if strings.Contains(string(line), "drop: the gate is open") && c.opened.IsZero() {
		c.opened = time.Now()
	}
	if !c.switched.IsZero() {
		_, _ = fmt.Fprintf(c.log, "[switch + %s] ", time.Since(c.switched).Round(time.Second))
	}
	return c.log.Write(line)
}

func (c *gateClock) times() (switched, opened time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.switched, c.opened
}
