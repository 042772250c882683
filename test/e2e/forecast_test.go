//go:build e2e

package e2e

import (
	"io"
	"slices"
	"strings"

	"issuer-migrate/pkg/issuer"
)

// forecast is the JSON of a dry run.
type forecast struct {
	Checks issuer.Checks
	Work   []struct {
		issuer.Check
		Stage   issuer.Stage
		Certain bool
	}
	Restarts []restart
	Next     []string
}

type restart struct {
	Namespace, Name string
	Certain         bool
}

// dryRun runs issuer-migrate without --yes. It may be blocked, but it must not fail.
func (s *scenario) dryRun(args ...string) (f forecast) {
	s.Helper()
	r := s.try("issuer-migrate", append(args, "-o", "json")...)
	if r.Code != 0 && r.Code != 3 {
		s.Fatalf("the dry run exited with %d", r.Code)
	}
	s.decode(r.Stdout, &f)
	return f
}

// wayThrough returns the arguments of the one command that a dry run has printed, as a shell reads them.
func (s *scenario) wayThrough(f forecast) []string {
	s.Helper()
	if len(f.Next) != 1 || !strings.HasPrefix(f.Next[0], "issuer-migrate apply ") && !strings.HasPrefix(f.Next[0], "issuer-migrate rotate-key ") {
		s.Fatalf("the dry run ends with %q, want one apply or rotate-key", f.Next)
	}
	return strings.Split(strings.TrimSuffix(s.run("sh", "-c", `printf '%s\n' `+f.Next[0]), "\n"), "\n")[1:]
}

// wantInTheWay fails unless each finding, written as ID=SUBJECT or ID=OWNER, keeps a gate shut.
func (s *scenario) wantInTheWay(checks issuer.Checks, findings ...string) {
	s.Helper()
	for _, finding := range findings {
		if !slices.ContainsFunc(inTheWay(checks), func(c issuer.Check) bool {
			return slices.Contains([]string{c.ID, c.ID + "=" + c.Subject, c.ID + "=" + c.Owner}, finding)
		}) {
			s.Errorf("%s is not in the way", finding)
		}
	}
}

// wantOneScreen runs a command that must be blocked, and fails unless its report has the parts and fits in 50 lines.
func (s *scenario) wantOneScreen(args []string, parts ...string) {
	s.Helper()
	report := s.wantReport(3, args, parts...)
	if lines := strings.Count(report, "\n"); lines > 50 {
		s.Errorf("the report of %s has %d lines, want at most 50", args[0], lines)
	}
}

// quietly runs issuer-migrate and decodes its JSON, which stays out of the test's log.
func (s *scenario) quietly(into any, args ...string) (code int) {
	s.Helper()
	r := s.spawn(io.Discard, "issuer-migrate", append(args, "-o", "json")...).wait()
	if r.Stdout == "" {
		s.Errorf("issuer-migrate %s exited with %d: %s", strings.Join(args, " "), r.Code, r.Stderr)
		return r.Code
	}
	s.decode(r.Stdout, into)
	return r.Code
}

// logHolders logs what keeps the gate of the drop shut.
func (s *scenario) logHolders() {
	s.Helper()
	var report struct{ Checks issuer.Checks }
	s.quietly(&report, "tokens")
	var lines strings.Builder
	for _, c := range inTheWay(report.Checks) {
		lines.WriteString("\n" + string(c.Result) + " " + c.ID + " " + c.Subject + ": " + c.Message)
		if !c.Until.IsZero() {
			lines.WriteString(c.Until.UTC().Format(", until 15:04:05"))
		}
	}
	s.step("in the way of the drop:%s", &lines)
}
