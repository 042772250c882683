package manifest

import (
	"iter"
	"strings"
)

// The helpers here know three line ends: LF, CRLF and CR.

// lineStart returns the offset of the line that holds the offset at.
func lineStart(text string, at int) int {
	return strings.LastIndexAny(text[:at], "\r\n") + 1
}

// lineEnd returns the offset of the next line end, or of the end of the text.
func lineEnd(text string, at int) int {
	if i := strings.IndexAny(text[at:], "\r\n"); i >= 0 {
		return at + i
	}
	return len(text)
}

// nextLine returns the offset of the following line, or of the end of the text.
func nextLine(text string, at int) int {
	end := lineEnd(text, at)
	if strings.HasPrefix(text[end:], "\r\n") {
		return end + 2
	}
	return min(end+1, len(text))
}

// previousEnd returns the offset of the line end before the line that starts at start.
func previousEnd(text string, start int) int {
	if strings.HasSuffix(text[:start], "\r\n") {
		return start - 2
	}
	return max(start-1, 0)
}

// lines yields each line's offset, and the line without its end.
func lines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for at := 0; at < len(text); at = nextLine(text, at) {
			if !yield(at, text[at:lineEnd(text, at)]) {
				return
			}
		}
	}
}

// indentAt returns the blanks at the start of the line that holds the offset at.
func indentAt(text string, at int) string {
	line := text[lineStart(text, at):]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

// startsLine reports whether only blanks precede the offset on its line.
func startsLine(text string, at int) bool {
	return lineStart(text, at)+len(indentAt(text, at)) == at
}

// newlineAt returns the line end that is in use at the offset.
func newlineAt(text string, at int) string {
	if end := lineEnd(text, at); end < len(text) {
		return text[end:nextLine(text, end)]
	}
	if start := lineStart(text, at); start > 0 {
		return text[previousEnd(text, start):start]
	}
	return "\n"
}

func isComment(line string) bool {
	return strings.HasPrefix(strings.TrimLeft(line, " \t"), "#")
}

func isBlank(line string) bool {
	return strings.Trim(line, " \t") == ""
}

// skipSpace returns the offset of the next thing that is neither white space nor a comment.
func skipSpace(text string, at int) int {
	for at < len(text) {
		switch text[at] {
		case ' ', '\t', '\r', '\n':
			at++
		case '#':
			at = lineEnd(text, at)
		default:
			return at
		}
	}
	return at
}
