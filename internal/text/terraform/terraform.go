// Package terraform writes the commands that apply a stage where kOps runs with --target=terraform.
//
// kOps gives the IAM provider and the two documents the same addresses whatever
// the issuer. A plain `terraform apply` after a change of signer would therefore
// delete the outgoing issuer's, while pods still take its tokens to STS. Roles that users
// build on kOps' outputs for the provider would lose the outgoing issuer in the same apply.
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
	planFile     = "issuer.tfplan"
	// documents is a pattern for the names that kOps gives the two objects.
	documents = `(discovery|keys)-json`
	// writeOverrides does for the roles what kOps' lifecycle override does, which here would leave
	// them out of the output. It also makes Terraform refuse to delete the documents and the provider.
	writeOverrides = `/^resource "aws_iam_role" / { print $0 "\n  lifecycle { ignore_changes = [assume_role_policy] }\n}" } ` +
		`/^resource "(aws_iam_openid_connect_provider" |aws_s3_object" "` + documents + `")/ { print $0 "\n  lifecycle { prevent_destroy = true }\n}" } ` + keepOutputs
	// keepOutputs holds kOps' two outputs for the provider, and the locals of the same names, at what `terraform output`
	// shows. Whatever is built on them then stays as it is, in this module, in those that it calls, and in other states.
	keepOutputs = `/^iam_openid_connect_provider_arn = "/ { kept["arn"] = kept["issuer"] = $3; sub(/arn:.*:oidc-provider./, "", kept["issuer"]) } ` +
		`/^output "iam_openid_connect_provider_(arn|issuer)"/ { name = substr($2, 2, length($2) - 2); value = kept[$2 ~ /_arn/ ? "arn" : "issuer"]; ` +
		`if (value != "") print $0 "\n  value = " value "\n}\nlocals {\n  " name " = " value "\n}" }`
	// checkPlan fails if a plan takes a provider out of a role's trust policy, or can't tell yet. That finds a role
	// that refers to the provider's resource, and one whose code lacks what --allow-role-edits added.
	checkPlan = `def providers: [.assume_role_policy // "" | scan("oidc-provider/[^\"]+")]; ` +
		`[input.resource_changes[]? | select(.type == "aws_iam_role" and .change.after and (.change.before | providers) - (.change.after | providers) != []) | .address] | ` +
		`if . == [] then empty else error("these roles would stop trusting an issuer, so name both in their code: " + join(", ")) end`
)

// Commands returns what follows `kops update cluster --target=terraform`. They can be run again from the start.
func (s Stage) Commands() []string {
	terraform := func(args ...string) string {
		return shell.Join(append([]string{"terraform", "-chdir=" + s.Dir}, args...)...)
	}
	overrides := filepath.Join(s.Dir, overrideFile)
	commands := []string{shell.Join("rm", "-f", "--", overrides)}
	if s.BothInUse {
		commands[0] = "outputs=$(" + terraform("output") + `) && printf '%s\n' "$outputs" | ` + shell.Join("cat", "--", "-", filepath.Join(s.Dir, "kubernetes.tf")) +
			" | " + shell.Join("awk", writeOverrides) + " >" + shell.Join(overrides)
	}
	provider := ProviderAddress(s.Cluster)
	if s.SignerChanges {
		ours := `aws_s3_object\.` + documents + "|" + strings.ReplaceAll(provider, ".", `\.`)
		commands = append(commands, terraform("state", "list")+" | "+shell.Join("grep", "-xE", ours)+" | xargs -r "+terraform("state", "rm"))
		if s.Provider != "" {
			commands = append(commands, terraform("import", provider, s.Provider))
		}
	}
	if !s.BothInUse || !s.SignerChanges {
		return append(commands, terraform("apply"))
	}
	// One line, so that pasting it can't go on to the apply. A saved plan would be applied without asking, and holds the state.
	return append(commands, strings.Join([]string{
		terraform("plan", "-out="+planFile), "plan=$(" + terraform("show", "-json", planFile) + ")", shell.Join("rm", "--", filepath.Join(s.Dir, planFile)),
		`printf '%s' "$plan" | ` + shell.Join("jq", "-n", checkPlan), terraform("apply"),
	}, " && "))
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
