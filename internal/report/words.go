package report

import (
	"slices"
	"strings"
	"time"
	"unicode"

	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

// clean removes what could move the cursor or reorder a line. Much of what we
// print comes from the cluster: names, log lines, the claims of tokens.
func clean(s string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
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

// some lists the first few names.
func some(names []string) string {
	const shown = 3
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return strings.Join(names[:shown], ", ") + " and " + english.Number(len(names)-shown) + " more"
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

func (n names) of(url string) string {
	switch url {
	case "":
		return "?"
	case n.to:
		return "NEW"
	case n.from:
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

// legend returns the name and URL of the issuers that are known.
func (n names) legend() [][]string {
	var rows [][]string
	if n.from != "" && n.from != n.to {
		rows = append(rows, []string{"OLD", n.from})
	}
	if n.to != "" {
		rows = append(rows, []string{"NEW", n.to})
	}
	return rows
}

func serverState(s issuer.Server) string {
	state := "ready"
	if !s.Ready {
		state = "not ready"
	}
	if s.Cordoned {
		state += ", cordoned"
	}
	if s.Leaving {
		state += ", leaving"
	}
	return state
}

// statusFacts returns the labelled lines of a status.
func statusFacts(s issuer.Status) [][]string {
	safe := "yes: every server accepts every issuer in use"
	if !s.Safe {
		safe = "NO, or not proven: tokens may be rejected"
	}
	rows := [][]string{{"Safe", safe}}
	if !s.SwitchTime.IsZero() {
		rows = append(rows, []string{"Switch time", timestamp(s.SwitchTime)})
	}
	if s.HoldersLeft != nil {
		rows = append(rows, []string{"Holders left", english.Number(*s.HoldersLeft) + ", going by the ages of pods"})
	}
	if !s.DropDue.IsZero() {
		rows = append(rows, []string{"Drop due", timestamp(s.DropDue) + " at the earliest, without restarts"})
	}
	return rows
}
