// Package terraform writes the commands that apply a stage where kOps runs with --target=terraform.
//
// kOps gives the IAM provider and the two documents the same addresses whatever
// the issuer. A plain `terraform apply` after a change of signer would therefore
// delete the outgoing issuer's, while pods still take its tokens to STS.
package terraform

import (
	"path/filepath"
	"strings"

	"issuer-migrate/internal/shell"
)

// Stage is one stage, as far as Terraform is concerned.
type Stage struct {
	// Dir is kOps' output, and the root module.
	Dir     string
	Cluster string
	// BothInUse is true while AWS must accept tokens of both issuers.
	BothInUse bool
	// SignerChanges is true if the documents and the provider become another issuer's.
	SignerChanges bool
	// Provider is the ARN of the incoming signer's provider, if kOps declares it.
	Provider string
}

const (
	overrideFile = "issuer_override.tf"
	// documents is a pattern for the names that kOps gives the two objects.
	documents = `(discovery|keys)-json`
	// writeOverrides does for the roles what kOps' lifecycle override does, which here would leave
	// them out of the output. It also makes Terraform refuse to delete the documents and the provider.
	writeOverrides = `/^resource "aws_iam_role" / { print $0 "\n  lifecycle { ignore_changes = [assume_role_policy] }\n}" } ` +
		`/^resource "(aws_iam_openid_connect_provider" |aws_s3_object" "` + documents + `")/ { print $0 "\n  lifecycle { prevent_destroy = true }\n}" }`
)

// Commands returns what follows `kops update cluster --target=terraform`. They can be run again from the start.
func (s Stage) Commands() []string {
	terraform := func(args ...string) string {
		return shell.Join(append([]string{"terraform", "-chdir=" + s.Dir}, args...)...)
	}
	overrides := filepath.Join(s.Dir, overrideFile)
	commands := []string{shell.Join("rm", "-f", "--", overrides)}
	if s.BothInUse {
		commands[0] = shell.Join("awk", writeOverrides) + " <" + shell.Join(filepath.Join(s.Dir, "kubernetes.tf")) + " >" + shell.Join(overrides)
	}
	provider := ProviderAddress(s.Cluster)
	if s.SignerChanges {
		ours := `aws_s3_object\.` + documents + "|" + strings.ReplaceAll(provider, ".", `\.`)
		commands = append(commands, terraform("state", "list")+" | "+shell.Join("grep", "-xE", ours)+" | xargs -r "+terraform("state", "rm"))
		if s.Provider != "" {
			commands = append(commands, terraform("import", provider, s.Provider))
		}
	}
	return append(commands, terraform("apply"))
}

// ProviderAddress returns the address at which kOps declares a cluster's IAM OIDC provider.
func ProviderAddress(cluster string) string {
	name := strings.Map(func(r rune) rune { // a cluster's name is a DNS name, whose dots kOps turns to hyphens
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '_' {
			return r
		}
		return '-'
	}, cluster)
	if name != "" && name[0] >= '0' && name[0] <= '9' {
		name = "prefix_" + name
	}
	return "aws_iam_openid_connect_provider." + name
}
