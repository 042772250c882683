package shell

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestJoinQuotesOnlyWhereNeeded(t *testing.T) {
	for want, args := range map[string][]string{
		"kops update --state=s3://b/p":   {"kops", "update", "--state=s3://b/p"},
		`plan -f 'my cluster.yaml' ''`:   {"plan", "-f", "my cluster.yaml", ""},
		`'./a=b/kops' '=ls' 'it'\''s' x`: {"./a=b/kops", "=ls", "it's", "x"},
	} {
		if got := Join(args...); got != want {
			t.Errorf("Join(%q) = %s, want %s", args, got, want)
		}
	}
}

func TestAShellReadsBackTheSameWords(t *testing.T) {
	words := []string{"", "a b", "it's", `"`, `\`, "$HOME", "`pwd`", "*", "~", "#x", "a;b", "a\nb", "a\n", "{a,b}", "é", "!"}
	out, err := exec.CommandContext(t.Context(), "sh", "-c", Join(append([]string{"printf", `%s\0`}, words...)...)).Output()
	if err != nil {
		t.Fatal(err)
	}
	if got := strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00"); !slices.Equal(got, words) {
		t.Errorf("the shell read %q, want %q", got, words)
	}
}
