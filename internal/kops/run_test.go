package kops

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// standIn returns a CLI whose binary is a shell script. What real kops does is tested in the lab.
func standIn(t *testing.T, script string) *CLI {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kops")
	if err := os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o755); err != nil {
		t.Fatal(err)
	}
	return &CLI{Path: path, Name: "it's.example.com"}
}

func TestFailureIsACommandToPasteWithoutCredentials(t *testing.T) {
	k := standIn(t, `echo 'I0101 10:00:00.000000    1 x.go:1] sent Bearer eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJ4In0.c2lnbmF0dXJl' >&2
echo MIIEowIBAAKCAQEAu1SU1LfVLPHCozMxH2Mo4lgOEePzNm0tRgeLezV6ffAt0gun >&2
printf 'Error: no such bucket' >&2; exit 1`)
	err := k.Update(context.Background(), true)
	if err == nil {
		t.Fatal("no error")
	}
	for _, want := range []string{"--lifecycle-overrides IAMRole=ExistsAndWarnIfChanges --yes", `--name 'it'`, "sent Bearer [redacted]", "Error: no such bucket"} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("%q is not in: %v", want, err)
		}
	}
	for _, secret := range []string{"c2lnbmF0dXJl", "MIIEow"} {
		if strings.Contains(err.Error(), secret) {
			t.Errorf("%q is in: %v", secret, err)
		}
	}
}

func TestMissingBinary(t *testing.T) {
	k := &CLI{Path: filepath.Join(t.TempDir(), "kops")}
	if _, err := k.Spec(context.Background()); !errors.Is(err, ErrNotInstalled) {
		t.Errorf("got %v", err)
	}
}

// The test runs itself as the parent, and kills that. The child holds a pipe
// open, so the read returns only once the child is dead too.
func TestChildDiesWithUs(t *testing.T) {
	ways := map[string]func(*exec.Cmd) error{"tethered": runTethered, "watched": runWatched}
	if way := ways[os.Getenv("PARENT_OF")]; way != nil {
		child := exec.Command("/bin/sh", "-c", "sleep 0.2; echo started; sleep 20 >&-; echo survived")
		child.Stdout = os.Stdout
		t.Fatal(way(child))
	}
	for name := range ways {
		t.Run(name, func(t *testing.T) {
			parent := exec.Command(os.Args[0], "-test.run=^TestChildDiesWithUs$")
			parent.Env = append(os.Environ(), "PARENT_OF="+name)
			pipe, err := parent.StdoutPipe()
			if err != nil {
				t.Fatal(err)
			}
			if err := parent.Start(); err != nil {
				t.Fatal(err)
			}
			out := bufio.NewReader(pipe)
			if line, _ := out.ReadString('\n'); line != "started\n" {
				t.Fatalf("got %q", line)
			}
			if err := parent.Process.Kill(); err != nil {
				t.Fatal(err)
			}
			if rest, _ := io.ReadAll(out); len(rest) > 0 {
				t.Errorf("the child lived on: %q", rest)
			}
			_ = parent.Wait()
		})
	}
}

func TestTheSpecOfAnIPv6ClusterHasTheIssuerThatThisKopsDerives(t *testing.T) {
	k := standIn(t, `[ "$1" = version ] && exec echo 1.29.2
cat ../../testdata/cases/ipv6.yaml
echo '  serviceAccountIssuerDiscovery: {discoveryStore: "s3://oidc"}'`)
	k.Name = "prod.example.com"
	spec, err := k.Spec(t.Context())
	if got := spec.Cluster.Issuers().Signer(); err != nil || got != "https://s3.dualstack.eu-central-1.amazonaws.com/oidc" {
		t.Errorf("got %s, %v", got, err)
	}
}
