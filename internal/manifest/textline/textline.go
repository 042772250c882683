// Package textline finds the lines of a YAML or JSON text by byte offset. It knows
// three line ends: LF, CRLF and CR.
package textline

import (
	"iter"
	"strings"
)

// Start returns the offset of the line that holds the offset at.
func Start(text string, at int) int {
	return strings.LastIndexAny(text[:at], "\r\n") + 1
}

// End returns the offset of the next line end, or of the end of the text.
func End(text string, at int) int {
	if i := strings.IndexAny(text[at:], "\r\n"); i >= 0 {
		return at + i
	}
	return len(text)
}

// Next returns the offset of the following line, or of the end of the text.
func Next(text string, at int) int {
	end := End(text, at)
	if strings.HasPrefix(text[end:], "\r\n") {
		return end + 2
	}
	return min(end+1, len(text))
}

// PreviousEnd returns the offset of the line end before the line that starts at start.
func PreviousEnd(text string, start int) int {
	if strings.HasSuffix(text[:start], "\r\n") {
		return start - 2
	}
	return max(start-1, 0)
}

// All yields each line's offset, and the line without its end.
func All(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for at := 0; at < len(text); at = Next(text, at) {
			if !yield(at, text[at:End(text, at)]) {
				return
			}
		}
	}
}

// Indent returns the blanks at the start of the line that holds the offset at.
func Indent(text string, at int) string {
	line := text[Start(text, at):]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

// IsFirst reports whether only blanks precede the offset on its line.
func IsFirst(text string, at int) bool {
	return Start(text, at)+len(Indent(text, at)) == at
}

// Newline returns the line end that is in use at the offset.
func Newline(text string, at int) string {
	if end := End(text, at); end < len(text) {
		return text[end:Next(text, end)]
	}
	if start := Start(text, at); start > 0 {
		return text[PreviousEnd(text, start):start]
	}
	return "\n"
}

// IsComment reports whether the text starts with a comment, after any blanks.
func IsComment(line string) bool {
	return strings.HasPrefix(strings.TrimLeft(line, " \t"), "#")
}

// IsBlank reports whether a line has nothing but spaces and tabs.
func IsBlank(line string) bool {
	return strings.Trim(line, " \t") == ""
}
