package kops

import (
	"os"
	"strings"
	"testing"
)

func TestARepairGoesOnIfTheServerCannotBeDetached(t *testing.T) {
	k := standIn(t, `case "$*" in
get*) echo '[{"id": "i-1", "nodeName": "i-1", "instanceGroup": "api.apiservers.c"}]' ;;
*--surge=true*) echo "$*" >>"$0.calls"; echo 'Error: failed to detach instance: AccessDenied' >&2; exit 1 ;;
*) echo "$*" >>"$0.calls" ;;
esac`)
	said := ""
	k.Name, k.Progress = "c", func(line string) { said += line }
	if found, err := k.DeleteInstanceToRepair(t.Context(), "i-1"); !found || err != nil {
		t.Fatalf("got %t, %v", found, err)
	}
	const want = "delete instance i-1 --yes --surge=true --post-drain-delay=30s --validate-count=0 --name c\n" +
		"delete instance i-1 --yes --surge=false --name c\n"
	if calls, err := os.ReadFile(k.Path + ".calls"); err != nil || string(calls) != want {
		t.Errorf("%v, and kops was run as:\n%s", err, calls)
	}
	if !strings.Contains(said, "stays in the load balancer") {
		t.Errorf("the user was told %q", said)
	}
}
