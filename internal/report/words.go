package report

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

// clean removes what could move the cursor or reorder a line. Much of what we
// print comes from the cluster: names, log lines, the claims of tokens.
func clean(s string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && english.IsControl(r) {
			return -1
		}
		return r
	}, s)
}

func oneLine(s string) string {
	return strings.Join(strings.Fields(clean(s)), " ")
}

// words splits a line at its spaces, but keeps a `command` in one piece.
func words(line string) []string {
	var all []string
	start, quoted := 0, false
	for i, r := range line + " " {
		switch {
		case r == '`':
			quoted = !quoted && strings.Contains(line[i+1:], "`")
		case (r == ' ' || r == '\t') && !quoted:
			if i > start {
				all = append(all, line[start:i])
			}
			start = i + 1
		}
	}
	return all
}

// isVerbatim reports whether a line of a message is code or a command, and not prose.
func isVerbatim(line string) bool {
	return slices.ContainsFunc([]string{" ", "\t", "{", "}", "[", "]"}, func(start string) bool { return strings.HasPrefix(line, start) })
}

// counted writes a name, with the number of things that it stands for if that is more than one.
func counted(name string, n int) string {
	if n == 1 {
		return name
	}
	return name + " (" + english.Number(n) + ")"
}

// timestamp writes a time in the form that --deadline takes.
func timestamp(t time.Time) string {
	return t.UTC().Format(time.RFC3339)
}

// withUntil returns a check's message with the time at which it can clear.
func withUntil(c issuer.Check) string {
	if c.Until.IsZero() || c.Result != issuer.Waiting || strings.Contains(c.Message, timestamp(c.Until)) {
		return c.Message
	}
	return strings.TrimSuffix(c.Message, ".") + " (until " + timestamp(c.Until) + ")"
}

// names calls the two issuers of a migration OLD and NEW, and others by their URL.
type names struct{ from, to string }

func namesOf(m issuer.Migration) (n names) {
	n.from, n.to = m.Spelled()
	return n
}

func (n names) of(url string) string {
	switch {
	case url == "":
		return "?"
	case n.to == "" || n.from == n.to:
	case url == n.to:
		return "NEW"
	case url == n.from:
		return "OLD"
	}
	return url
}

func (n names) all(issuers issuer.Issuers) string {
	if len(issuers) == 0 {
		return "?"
	}
	short := make([]string, len(issuers))
	for i, url := range issuers {
		short[i] = n.of(url)
	}
	return strings.Join(short, ", ")
}

// legend returns the issuers that are known, and the stages in a row with the current one in brackets.
func (n names) legend(current issuer.Stage) [][]string {
	if n.to == "" || n.from == n.to {
		return nil
	}
	rows := [][]string{{"OLD", cmp.Or(n.from, "?")}, {"NEW", n.to}}
	switch current {
	case "":
		return rows
	case issuer.Mixed:
		return append(rows, []string{"Now", "[mixed]"})
	}
	return append(rows, []string{"Now", strings.Replace("initial -> trust -> switch -> drop", string(current), "["+string(current)+"]", 1)})
}
