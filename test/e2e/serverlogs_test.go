//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"issuer-migrate/test/lab"
)

// auditEvent is what the scenarios need of a line in the logs of lab.Options.AuditLog.
type auditEvent struct {
	Time time.Time `json:"requestReceivedTimestamp"`
	User struct{ Extra map[string][]string }
}

// fillLogs adds 100 kB a second to every server's audit log until stop is called, as a busy cluster would. So the logs
// rotate however fast the machine is, and also while the product reads them.
func (s *scenario) fillLogs() (stop func()) {
	transport, err := rest.TransportFor(s.lab.Config)
	s.check(err)
	client := http.Client{Transport: transport, Timeout: time.Second}
	ctx, stop := context.WithCancel(s.Context())
	go wait.UntilWithContext(ctx, func(context.Context) {
		for _, server := range s.lab.Servers() {
			// A server that is booting doesn't answer.
			if response, err := client.Get("https://" + server.IP + "/version?padding=" + strings.Repeat("x", 25_000)); err == nil {
				_ = response.Body.Close()
			}
		}
	}, 250*time.Millisecond)
	return stop
}

// productRequests returns the product's requests in one log file.
func (s *scenario) productRequests(path string) (events []auditEvent) {
	s.Helper()
	log, err := os.ReadFile(path)
	s.check(err)
	for line := range bytes.Lines(log) {
		if !bytes.Contains(line, []byte(`"userAgent":"issuer-migrate`)) || !bytes.HasSuffix(line, []byte("\n")) {
			continue
		}
		var event auditEvent
		s.check(json.Unmarshal(line, &event))
		events = append(events, event)
	}
	return events
}

func (s *scenario) auditLogs() []string {
	s.Helper()
	logs, err := s.lab.AuditLogs()
	s.check(err)
	return logs
}

// wantCertificateChanged fails unless the API servers saw the product with several client certificates in that time.
func (s *scenario) wantCertificateChanged(from, to time.Time) {
	s.Helper()
	certificates := map[string]bool{}
	for _, path := range s.auditLogs() {
		for _, event := range s.productRequests(path) {
			for _, id := range event.User.Extra["authentication.kubernetes.io/credential-id"] {
				if strings.HasPrefix(id, "X509SHA256=") && event.Time.After(from) && event.Time.Before(to) {
					certificates[id] = true
				}
			}
		}
	}
	s.step("the product has called with %d certificates", len(certificates))
	if len(certificates) < 2 {
		s.Error("the administrator's certificate didn't change in mid-run")
	}
}

// wantLogsRotated fails unless each server of the switch, whose log is the evidence for the drop, had rotated that
// log before the first server of the drop was launched.
func (s *scenario) wantLogsRotated() {
	s.Helper()
	instances := s.lab.Instances()
	drop := slices.IndexFunc(instances, func(i lab.Instance) bool { return slices.Equal(i.Issuers, []string{lab.DiscoveryIssuer}) })
	if drop < 0 {
		s.Fatal("no server has reached the drop")
	}
	for _, server := range instances {
		if !slices.Equal(server.Issuers, []string{lab.DiscoveryIssuer, lab.DefaultIssuer}) {
			continue
		}
		rotations := 0
		for _, path := range s.auditLogs() {
			rotated, err := time.Parse("kube-apiserver-audit-2006-01-02T15-04-05.000.log", filepath.Base(path))
			if err == nil && strings.HasSuffix(filepath.Dir(path), server.ID) && rotated.Before(instances[drop].Launched) {
				rotations++
			}
		}
		s.step("%s had rotated its log %d times before the drop", server.ID, rotations)
		if rotations == 0 {
			s.Errorf("the audit log of %s didn't rotate", server.ID)
		}
	}
}
