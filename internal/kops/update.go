package kops

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/pkg/issuer"
)

// Update applies the spec. From then on any instance that starts boots with it.
func (k *CLI) Update(ctx context.Context, keepRoles bool) error {
	_, err := k.read(ctx, append(k.UpdateClusterArgs(keepRoles), "--yes")...)
	return err
}

// Preview asks kops what it would change. values are the issuers and audiences
// that a migration's own changes may mention.
func (k *CLI) Preview(ctx context.Context, keepRoles bool, groups []issuer.Group, values []string) (Pending, error) {
	args := k.UpdateClusterArgs(keepRoles)
	out, err := k.read(ctx, args...)
	if err != nil {
		return Pending{}, err
	}
	pending, err := parsePreview(string(out), groups, values)
	if err != nil {
		return Pending{}, fmt.Errorf("reading the output of `%s`: %w", k.Command(args...), err)
	}
	pending.Command = k.Command(args...)
	return pending, nil
}

// change is one task of a preview.
type change struct {
	verb, task string
	fields     []string
	// lines are the added and removed lines of its diffs, trimmed and without the sign.
	lines []string
	// values are its changes that fit on one line, as "before -> after".
	values []string
}

// parsePreview goes by the closing line, since kops exits 0 with or without changes.
func parsePreview(out string, groups []issuer.Group, values []string) (Pending, error) {
	if strings.Contains(out, "\nNo changes need to be applied") || strings.HasPrefix(out, "No changes need to be applied") {
		return Pending{}, nil
	}
	changes := splitChanges(out)
	if !strings.Contains(out, "Must specify --yes to apply changes") || len(changes) == 0 {
		return Pending{}, errors.New("it says neither that nothing would change, nor what would")
	}
	var p Pending
	for _, c := range changes {
		switch {
		case c.verb == "deferred":
			// Left for --prune, which we never pass.
		case c.onlyReorders():
			// No update ever clears it.
		case c.followsFromIssuer(groups, values):
			p.Issuer = append(p.Issuer, c.task)
		default:
			p.Unrelated = append(p.Unrelated, c.task)
		}
	}
	return p, nil
}

var headings = map[string]string{
	"Will create resources":                            "create",
	"Will modify resources":                            "modify",
	"Will delete items":                                "delete",
	"Items will be deleted during update":              "delete",
	"Items will be deleted only when the --prune flag": "deferred",
}

func splitChanges(out string) []change {
	var changes []change
	verb := ""
	for line := range strings.Lines(out) {
		line = strings.TrimRight(line, "\r\n")
		detail, isDetail := strings.CutPrefix(line, "  \t")
		switch {
		case line == "":
		case !strings.HasPrefix(line, " "):
			verb = ""
			for heading, v := range headings {
				if strings.HasPrefix(line, heading) {
					verb = v
				}
			}
		case verb == "":
		case !isDetail || len(changes) == 0:
			changes = append(changes, change{verb: verb, task: strings.Join(strings.Fields(line), " ")})
		default:
			c := &changes[len(changes)-1]
			field, text, _ := strings.Cut(detail, "\t")
			if field = strings.TrimSpace(field); field != "" {
				c.fields, c.values = append(c.fields, field), append(c.values, strings.TrimSpace(text))
			} else if strings.HasPrefix(text, "+ ") || strings.HasPrefix(text, "- ") {
				c.lines = append(c.lines, strings.TrimSpace(text[2:]))
			}
		}
	}
	return changes
}

// onlyReorders recognises a change to nothing but the order of a provider's
// audiences or thumbprints. IAM doesn't keep that order, and kOps compares it.
func (c change) onlyReorders() bool {
	items := func(list string) []string {
		return slices.Sorted(strings.SplitSeq(strings.Trim(list, "[]"), ", "))
	}
	for i, field := range c.fields {
		before, after, found := strings.Cut(c.values[i], " -> ")
		if field != "ClientIDs" && field != "Thumbprints" || !found || !slices.Equal(items(before), items(after)) {
			return false
		}
	}
	return c.verb == "modify" && strings.HasPrefix(c.task, "IAMOIDCProvider/") && len(c.fields) > 0
}

// issuerLine matches the lines of a completed spec or a nodeup configuration
// that our fields decide, in the spelling of either.
var issuerLine = regexp.MustCompile(`(?i)^(generation|creationTimestamp|serviceAccountIssuer|serviceAccountJWKSURI|additionalServiceAccountIssuers|serviceAccountIssuerDiscovery|discoveryStore|enableAWSOIDCProvider|additionalAudiences):`)

// isAuditLine reports whether the temporary audit log adds this line to a completed spec or a nodeup configuration.
func isAuditLine(line string) bool {
	return slices.Contains(strings.Split(audit.TemporaryPolicy, "\n"), line) || slices.Contains([]string{
		"fileAssets:", "FileAssets:", "- content: |", "roles:", "- ControlPlane", "- APIServer",
		"name: " + audit.TemporaryAsset, "path: " + audit.TemporaryPolicyPath,
		"auditLogPath: " + audit.TemporaryLogPath, "auditPolicyFile: " + audit.TemporaryPolicyPath,
		fmt.Sprint("auditLogMaxBackups: ", audit.TemporaryBackups), fmt.Sprint("auditLogMaxSize: ", audit.TemporaryMegabytes),
	}, line)
}

// followsFromIssuer errs towards false: a change that isn't recognised is unrelated.
func (c change) followsFromIssuer(groups []issuer.Group, values []string) bool {
	kind, name, _ := strings.Cut(c.task, "/")
	only := func(field string, ours func(line string) bool) bool {
		return c.verb == "modify" && slices.Equal(c.fields, []string{field}) &&
			!slices.ContainsFunc(c.lines, func(line string) bool { return line != "" && !ours(line) })
	}
	runsAPIServer := func(named func(group string) bool) bool {
		return slices.ContainsFunc(groups, func(g issuer.Group) bool { return g.APIServer && named(g.Name) })
	}
	switch {
	case kind == "IAMOIDCProvider", c.task == "ManagedFile/discovery.json", c.task == "ManagedFile/keys.json":
		return true
	case c.task == "ManagedFile/cluster-completed.spec",
		kind == "ManagedFile" && runsAPIServer(func(group string) bool { return name == "nodeupconfig-"+group }):
		// The user's own audit settings have lines like ours.
		ourAudit := slices.ContainsFunc(c.lines, func(line string) bool {
			return strings.Contains(line, audit.TemporaryAsset) || strings.Contains(line, audit.TemporaryPolicyPath)
		})
		return only("Contents", func(line string) bool {
			item, isItem := strings.CutPrefix(line, "- ")
			return issuerLine.MatchString(line) || isItem && slices.Contains(values, item) || ourAudit && isAuditLine(line)
		})
	case kind == "LaunchTemplate" && runsAPIServer(func(group string) bool { return strings.HasPrefix(name, group+".") }):
		c.lines = expandUserData(c.lines)
		return only("UserData", func(line string) bool { return strings.HasPrefix(line, "NodeupConfigHash:") })
	case kind == "IAMRole" && slices.ContainsFunc(c.lines, func(line string) bool { return strings.Contains(line, ":oidc-provider/") }):
		return only("RolePolicyDocument", func(string) bool { return true })
	}
	return false
}
