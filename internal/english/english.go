// Package english writes numbers and counts of things for messages, and tells what has no place in one.
package english

import (
	"strconv"
	"unicode"
)

// IsControl reports whether a character could move the cursor, or break or reorder a line.
func IsControl(r rune) bool {
	return (r < ' ' || r > '~') && unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Number writes n with commas between the thousands, as in 12,345.
func Number(n int) string {
	text := strconv.Itoa(n)
	for at := len(text) - 3; at > 0 && text[at-1] != '-'; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

// Plural counts things whose plural ends in s, as in "1 pod" and "1,200 pods".
func Plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return Number(n) + " " + noun + "s"
}
