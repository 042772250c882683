// Package shell writes command lines for people to paste into a POSIX shell.
package shell

import (
	"regexp"
	"strings"
)

// bare matches the words that need no quotes. A leading = is left out because
// zsh expands it to the path of a command.
var bare = regexp.MustCompile(`^[\w@%+:,./-][\w@%+:,./=-]*$`)

// Join returns a command line that a shell splits into exactly args.
func Join(args ...string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		assignment := i == 0 && strings.Contains(arg, "=")
		if bare.MatchString(arg) && !assignment {
			words[i] = arg
		} else {
			words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
