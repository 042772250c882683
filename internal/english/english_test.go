package english

import "testing"

func TestPlural(t *testing.T) {
	for n, want := range map[int]string{
		0: "0 pods", 1: "1 pod", 999: "999 pods", 1000: "1,000 pods", 1234567: "1,234,567 pods", -100: "-100 pods", -1000: "-1,000 pods",
	} {
		if got := Plural(n, "pod"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
