package cli

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/state"
	"issuer-migrate/internal/testcluster"
	"issuer-migrate/internal/text/history"
	"issuer-migrate/pkg/issuer"
)

func TestReportReadsTheRecordOfARealCluster(t *testing.T) {
	cluster := testcluster.Start(t)
	kubeconfig := "--kubeconfig=" + cluster.Kubeconfig(t)
	want := func(code int, text string, args ...string) {
		t.Helper()
		if got, stdout, stderr := execute(append([]string{"report", kubeconfig}, args...)...); got != code || !strings.Contains(stdout+stderr, text) {
			t.Errorf("exit code %d, want %d and %q\n%s%s", got, code, text, stdout, stderr)
		}
	}
	want(1, "no run with --yes")

	records := &state.ConfigMap{Client: cluster.Client}
	record := state.Record{Record: *issuer.NewRecord("prod", issuer.Migration{From: "https://a", To: "https://b"})}
	save := func() {
		t.Helper()
		data, err := json.MarshalIndent(record, "", "  ")
		if err == nil {
			err = records.Save(t.Context(), data)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	save()
	want(0, "has no history")

	entries := make([]history.Entry, 2000)
	for i := range entries {
		entries[i] = history.Entry{Kind: history.Changed, Text: strings.Repeat("x", 400)}
	}
	t.Setenv("GITHUB_ACTOR", "octocat")
	record.History.Add(time.Now(), history.Run{By: operator()}, entries...)
	save()
	want(0, "for octocat", "-o", "json")
	want(0, "oldest entries were dropped")
	want(1, "use -o text", "-o", "junit")
}

func TestControlCharactersReachNoTerminal(t *testing.T) {
	t.Chdir(cases)
	const text = "a\nNext: forged\x1b[2J"
	guard := []string{"guard", "--base", "at-switch.yaml", "-f", "at-drop.yaml"}
	for want, args := range map[string][]string{
		"Waived because: a Next: forged": append(guard, "--waive", "holders.unproven", "--reason", text),
		"control character":              {"plan", "-f", "calico.yaml", "--to", text},
		"unknown flag":                   {"plan", "--" + text},
	} {
		_, stdout, stderr := execute(args...)
		if got := stdout + stderr; !strings.Contains(got, want) || strings.Contains(got, "\nNext: forged") || strings.Contains(got, "\x1b") {
			t.Errorf("%q", got)
		}
	}
}
