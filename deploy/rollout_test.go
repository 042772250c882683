package deploy_test

import (
	"strings"
	"testing"
)

// rollOut runs the real script on a spec that turns the add-ons' roles on. Its second guard exits with $SECOND.
const rollOut = `
cat >../bin/kops <<'END'
#!/bin/sh
case "$*" in
"get cluster -o json") echo '{"spec": {"iam": {"useServiceAccountExternalPermissions": true}}}' ;;
"get cluster --full"*) printf '// a warning\n{"spec": {"iam": {}}}\n'; exit "${APPLIED:-0}" ;;
"get instancegroups") echo a ControlPlane ;;
update*ManagedFile=Ignore*) echo roles >>../calls ;;
update*) echo publish >>../calls ;;
esac
END
cat >../bin/issuer-migrate <<'END'
#!/bin/sh
if [ "$1" = guard ] && grep -qs roles ../calls; then exit "$SECOND"; fi
END
printf '#!/bin/sh\n' >../bin/sleep
chmod +x ../bin/*
KOPS_CLUSTER_NAME=a KOPS_STATE_STORE=s3://b "$DEPLOY/roll-out.sh" cluster.yaml
`

func TestRollOutGivesNoPodARoleThatWasNotAssumed(t *testing.T) {
	for _, c := range []struct {
		env     string
		exit    int
		updates string
	}{
		{"SECOND=0", 0, "roles publish"}, {"SECOND=3", 3, "roles"}, {"APPLIED=1", 1, ""},
	} {
		if exit, calls, _ := runJob(t, rollOut, c.env); exit != c.exit || strings.Join(strings.Fields(calls), " ") != c.updates {
			t.Errorf("with %s it exited %d after the updates %q, want %d after %q", c.env, exit, calls, c.exit, c.updates)
		}
	}
}
