package kops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// change is one task in the preview of `kops update`.
type change struct {
	verb, task string
	fields     []string
	// values are its changes that fit on one line, as "before -> after".
	values []string
	// diff has the lines of its longer changes: each starts with "+ ", "- " or two spaces, or is a gap.
	diff []string
}

// gap stands in a diff for lines that stay as they are.
const gap = "..."

// preview asks kops what `kops update` would change.
func (k *CLI) preview(ctx context.Context, keepRoles bool) ([]change, error) {
	args := k.UpdateClusterArgs(keepRoles)
	out, err := k.read(ctx, args...)
	if err != nil {
		return nil, err
	}
	changes, err := parsePreview(string(out))
	if err != nil {
		return nil, fmt.Errorf("reading the output of `%s`: %w", k.Command(args...), err)
	}
	return changes, nil
}

// parsePreview goes by the closing line, since kops exits 0 with or without changes.
func parsePreview(out string) ([]change, error) {
	if strings.Contains("\n"+out, "\nNo changes need to be applied") {
		return nil, nil
	}
	changes := splitChanges(out)
	if !strings.Contains(out, "Must specify --yes to apply changes") || len(changes) == 0 {
		return nil, errors.New("it says neither that nothing would change, nor what would")
	}
	return changes, nil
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
			} else if len(text) >= len("+ ") {
				c.diff = append(c.diff, text)
			}
		}
	}
	return changes
}

// modifiesOnly reports whether the change is to this one field of something that exists.
func (c change) modifiesOnly(field string) bool {
	return c.verb == "modify" && slices.Equal(c.fields, []string{field})
}

// changedLines returns the added and removed lines that aren't blank, trimmed and without the sign.
func (c change) changedLines() []string {
	var lines []string
	for _, line := range c.diff {
		if text := strings.TrimSpace(line[2:]); text != "" && (line[0] == '+' || line[0] == '-') {
			lines = append(lines, text)
		}
	}
	return lines
}

// contents returns a file of the state store as it is, and as the change would
// leave it. kops prints the latter nowhere, and the diff alone says little: it is
// made letter by letter, so it also shows lines as removed and added that stay.
// It has no line numbers and loses some empty lines, so both texts come without any.
func (c change) contents(read readFile, name string) (before, after string, err error) {
	text, err := read(name)
	if err != nil {
		return "", "", err
	}
	old := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
	rest := old
	var patched, from, to []string
	for _, line := range append(slices.Clip(c.diff), gap) {
		switch sign, text := line[0], line[2:]; {
		case line == gap:
			at := indexOfRun(rest, from)
			if at < 0 {
				return "", "", fmt.Errorf("the preview of `kops update` doesn't fit %s in the state store: someone may be updating the cluster", name)
			}
			patched = append(append(patched, rest[:at]...), to...)
			rest, from, to = rest[at+len(from):], nil, nil
		case text == "":
		case sign == '+':
			to = append(to, text)
		case sign == '-':
			from = append(from, text)
		default:
			from, to = append(from, text), append(to, text)
		}
	}
	return strings.Join(old, "\n") + "\n", strings.Join(append(patched, rest...), "\n") + "\n", nil
}

// indexOfRun returns where run first stands in lines, or -1.
func indexOfRun(lines, run []string) int {
	for i := 0; i+len(run) <= len(lines); i++ {
		if slices.Equal(lines[i:i+len(run)], run) {
			return i
		}
	}
	return -1
}
