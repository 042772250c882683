package offline_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"issuer-migrate/internal/evidence/audit"
)

const (
	mib     = 1 << 20
	cluster = "apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata: {name: a.example.com}\nspec:\n" +
		"  cloudProvider: aws\n  kubernetesVersion: 1.33.4\n  subnets: [{zone: eu-west-1a}]\n"
	planned = "https://example-oidc.s3.eu-west-1.amazonaws.com/prod"
)

// TestMain lets the test binary read an audit log by itself, which the product does only beside a cluster.
func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "read-audit-log" {
		_, err := new(audit.Reader).Read(context.Background(), nil, os.Args[2:])
		fmt.Println(err)
		return
	}
	m.Run()
}

// input makes a file or folder at a path.
type input func(path string) error

// repeated is a text with its middle n times.
func repeated(head, middle string, n int, tail string) input {
	return func(path string) error {
		return os.WriteFile(path, []byte(head+strings.Repeat(middle, n)+tail), 0o600)
	}
}

// numbered is like repeated, with the count for the %d in the middle.
func numbered(head, middle string, n int) input {
	return func(path string) error {
		text := []byte(head)
		for i := range n {
			text = fmt.Appendf(text, middle, i)
		}
		return os.WriteFile(path, text, 0o600)
	}
}

func zeros(size int64) input {
	return func(path string) error {
		return errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, size))
	}
}

// zipped is a gzip file of 10 MB that has nothing but the text, over and over.
func zipped(text string) input {
	return func(path string) error {
		var member bytes.Buffer
		w := gzip.NewWriter(&member)
		_, err := w.Write(bytes.Repeat([]byte(text), 8*mib/len(text)))
		if err := errors.Join(err, w.Close()); err != nil {
			return err
		}
		return os.WriteFile(path, bytes.Repeat(member.Bytes(), 10_000_000/member.Len()), 0o600)
	}
}

func folder(n int, each input) input {
	return func(path string) error {
		err := os.Mkdir(path, 0o700)
		for i := 0; i < n && err == nil; i++ {
			err = each(filepath.Join(path, fmt.Sprint(i, ".yaml")))
		}
		return err
	}
}

// BenchmarkOversized runs each input under `ulimit -v 4000000`, and wants a plan or the refusal that fits.
func BenchmarkOversized(b *testing.B) {
	const (
		plan     = `issuer-migrate plan --discovery-store s3://example-oidc/prod -f `
		manifest = plan + `"$1"`
		waivers  = plan + `../../testdata/reports/plain.yaml --waiver-file "$1"`
		log      = `"$0" read-audit-log "$1"`
		group    = "---\napiVersion: kops.k8s.io/v1alpha2\nkind: InstanceGroup\nmetadata: {name: g%d}\nspec: {role: APIServer}\n"
	)
	for _, c := range []struct {
		name, command string
		make          input
		want          string
	}{
		{"manifest/list-1MiB", manifest, repeated(cluster+"  sshAccess: [", "a,", mib/2-200, "]\n"), "keys and values"},
		{"manifest/list-15MiB", manifest, repeated(cluster+"  sshAccess: [", "a,", 15*mib/2, "]\n"), "this document is larger"},
		{"manifest/json-15MiB", manifest, repeated("[", "0,", 15*mib/2, "0]"), "this document is larger"},
		{"manifest/most-values", manifest, repeated(cluster+"  sshAccess: [", "a,", 29_900, "]\n"), planned},
		{"manifest/longest-text", manifest, repeated(cluster+"  hooks:\n  - manifest: |\n", "      echo a\n", mib/13-200, ""), planned},
		{"manifest/most-groups", manifest, numbered(cluster, group, 1000), planned},
		{"manifest/many-issuers", manifest, numbered(cluster+"  kubeAPIServer:\n    additionalServiceAccountIssuers:\n", "    - a%d\n", 29_000), "the limit is 100"},
		{"manifest/many-lists", manifest, repeated(cluster, "---\n{apiVersion: v1, kind: A, a: ["+strings.Repeat("a,", 29_000)+"]}\n", 150, ""), "the input has more than"},
		{"manifest/many-documents", manifest, repeated("", "---\n~\n", 2*mib, ""), "documents"},
		{"manifest/many-json-values", manifest, repeated("", "{} ", 5*mib, ""), "not a kOps manifest"},
		{"manifest/brackets", manifest, repeated(cluster+"  a: ", "[", mib-200, ""), "not valid YAML"},
		{"manifest/newlines", manifest, repeated("", "\n", 15*mib, ""), "it is empty"},
		{"manifest/endless-stdin", "yes | " + plan + "-", zeros(0), "larger than 16 MiB"},
		{"manifest/large-folder", manifest, folder(30, zeros(1<<30)), "the folder"},
		{"waivers/1GiB", waivers, zeros(1 << 30), "larger than 256 KiB"},
		{"waivers/one-key", waivers, repeated("{", "a,", 130_000, "}"), "more than 10 keys"},
		{"waivers/many-items", waivers, repeated("waivers: [", "a,", 130_000, "]"), "Write a list"},
		{"audit/gzip-of-newlines", log, zipped("\n"), "in a row"},
		{"audit/gzip-of-spaces", log, zipped(" "), "times its size"},
		{"audit/gzip-of-documents", log, zipped("{\n}\n"), "in a row"},
		{"audit/folder-of-gzips", log, folder(8, zipped(" ")), "the rest of the folder"},
		{"audit/1GiB-line", log, zeros(1 << 30), "longer than 64 MiB"},
		{"audit/long-array", log, repeated("[", "0,", 10*mib, `"auditID"]`+"\n"), "no audit events"},
		{"audit/long-document", log, repeated("{\n\"a\": \"", "a", 65*mib, ""), "over 64 MiB"},
		{"audit/endless-pipe", `yes | "$0" read-audit-log /dev/stdin`, zeros(0), "in a row"},
	} {
		b.Run(c.name, func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "input")
			if err := c.make(path); err != nil {
				b.Fatal(err)
			}
			measure(b, c.want, func() *exec.Cmd {
				cmd := exec.Command("sh", "-c", "ulimit -v 4000000 && "+c.command, os.Args[0], path)
				cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
				return cmd
			})
		})
	}
}
