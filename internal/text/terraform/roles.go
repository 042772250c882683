package terraform

import (
	"strings"

	"issuer-migrate/internal/shell"
)

// Apply returns the command that applies kOps' output or, if roles are named, only those of them that it declares, with their policies.
func Apply(dir string, roles ...string) string {
	words := []string{"terraform", "-chdir=" + dir, "apply"}
	for _, role := range roles {
		_, name, _ := strings.Cut(ProviderAddress(role), ".") // kOps names every resource in the same way
		words = append(words, "-target=aws_iam_role_policy."+name)
	}
	return shell.Join(words...)
}
