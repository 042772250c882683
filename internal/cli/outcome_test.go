package cli

import "testing"

func TestASuggestedCommandKeepsEachValueOfARepeatedFlag(t *testing.T) {
	apply, _, _ := newRoot(nil).Find([]string{"apply"})
	if err := apply.ParseFlags([]string{"--roll-arg=--drain-timeout=5m", "--roll-arg", "--a=b,c d"}); err != nil {
		t.Fatal(err)
	}
	in := &invocation{cmd: apply}
	in.typed = append(in.typed, apply.Flag("roll-arg"))
	for name, want := range map[string]string{
		"rollback": "issuer-migrate rollback --roll-arg=--drain-timeout=5m '--roll-arg=--a=b,c d'",
		"status":   "issuer-migrate status",
	} {
		if got := in.command(name); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
