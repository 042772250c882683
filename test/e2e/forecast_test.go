//go:build e2e

package e2e

import (
	"io"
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
	Restarts []struct {
		Namespace, Name string
		Certain         bool
	}
	Next []string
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
	if len(f.Next) != 1 || !strings.HasPrefix(f.Next[0], "issuer-migrate apply ") {
		s.Fatalf("the dry run ends with %q, want one apply", f.Next)
	}
	words := strings.Split(strings.TrimSuffix(s.run("sh", "-c", `printf '%s\n' `+f.Next[0]), "\n"), "\n")[1:]
	for i, word := range words {
		if word == "json" && (words[i-1] == "--output" || words[i-1] == "-o") {
			s.Errorf("the command carries the dry run's format: %s", f.Next[0])
		}
	}
	return words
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
