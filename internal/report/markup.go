package report

import (
	"regexp"
	"strings"
)

// The pieces of Markdown. Whatever they are given comes out as text: never as
// HTML, a link, an image, a mention or the end of a fence.

var (
	// autolinked matches the words that GitHub or GitLab would turn into a link,
	// a mention, a reference or an emoji. Backslashes don't stop those; a code span does.
	autolinked = regexp.MustCompile(`(?i)://|www\.|@|[#!%&$~]\d|:[\w+-]+:`)
	commandIn  = regexp.MustCompile("^([^`]*)`([^`]+)`([^`]*)$")
	// listMark matches the start of a list, a rule, a heading's underline or one of GitLab's quick actions.
	listMark  = regexp.MustCompile(`^(\d*)([-+=/]|\d[.)])`)
	special   = regexp.MustCompile("[\\\\`*_\\[\\]|~#$]")
	entities  = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	backticks = regexp.MustCompile("`+")
	fenceInfo = regexp.MustCompile(`^\w*`)
)

func escape(s string) string {
	return entities.Replace(special.ReplaceAllString(s, `\$0`))
}

// ticks returns a run of backticks that is longer than any in the text.
func ticks(text string, atLeast int) string {
	for _, run := range backticks.FindAllString(text, -1) {
		atLeast = max(atLeast, len(run)+1)
	}
	return strings.Repeat("`", atLeast)
}

func code(s string) string {
	if s = oneLine(s); s == "" {
		return ""
	}
	if strings.Contains(s, "`") {
		s = " " + s + " "
	}
	return ticks(s, 1) + s + ticks(s, 1)
}

// inline writes text on one line, with its `commands` and URLs as code.
func inline(s string) string {
	all := words(oneLine(s))
	for i, word := range all {
		parts := commandIn.FindStringSubmatch(word)
		switch {
		case parts != nil && code(parts[2]) != "" && !autolinked.MatchString(parts[1]+" "+parts[3]):
			all[i] = escape(parts[1]) + code(parts[2]) + escape(parts[3])
		case autolinked.MatchString(word):
			bare := strings.TrimRight(word, ".,;")
			all[i] = code(bare) + word[len(bare):]
		default:
			all[i] = escape(word)
		}
	}
	return strings.Join(all, " ")
}

// paragraphs writes text that may start a line. Its first line is prose; any
// others, such as a policy in a remedy, follow in a fence at the given indentation.
func paragraphs(indent, s string) string {
	first, rest, _ := strings.Cut(strings.TrimSpace(clean(s)), "\n")
	text := listMark.ReplaceAllStringFunc(inline(first), func(mark string) string {
		return mark[:len(mark)-1] + `\` + mark[len(mark)-1:]
	})
	if rest != "" {
		text += strings.ReplaceAll("\n"+fence("text", rest), "\n", "\n"+indent)
	}
	return text
}

func fence(language, text string) string {
	if text = strings.Trim(clean(text), "\n"); text == "" {
		return ""
	}
	return ticks(text, 3) + fenceInfo.FindString(language) + "\n" + text + "\n" + ticks(text, 3)
}

// factList writes rows of a label and a value as list items. An empty label repeats the one above.
func factList(rows [][]string) []string {
	var items []string
	label := ""
	for _, row := range rows {
		if row[0] != "" {
			label = inline(row[0])
		}
		items = append(items, "- **"+label+":** "+paragraphs("  ", oneLine(row[1])))
	}
	return items
}

// tableOf writes rows, of which the first is the heading.
func tableOf(rows [][]string) string {
	var lines []string
	for i, row := range rows {
		line := "|"
		for _, cell := range row {
			// A bar ends a cell even inside a code span, unless it has a backslash.
			line += " " + strings.ReplaceAll(strings.ReplaceAll(inline(cell), `\|`, "|"), "|", `\|`) + " |"
		}
		if lines = append(lines, line); i == 0 {
			lines = append(lines, "|"+strings.Repeat(" --- |", len(row)))
		}
	}
	return strings.Join(lines, "\n")
}
