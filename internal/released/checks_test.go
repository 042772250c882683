package released

import (
	"slices"
	"testing"

	"issuer-migrate/internal/check"
)

func TestReleasedCheckIDs(t *testing.T) {
	Check(t, "checks.txt", check.IDs())
}

func TestALostLineIsNoticedAndAnAddedOneIsNot(t *testing.T) {
	if got := missing("a\nb c\nd\n", []string{"a", "b", "d", "e"}); !slices.Equal(got, []string{"b c"}) {
		t.Errorf("got %q", got)
	}
}
