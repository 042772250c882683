package manifest

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/pkg/issuer"
)

func audited(f issuer.Fields) issuer.Fields {
	f.Audit = true
	return f
}

func TestTheTemporaryAuditLogLeavesNoTrace(t *testing.T) {
	seeded(t)
	rapid.Check(t, func(t *rapid.T) {
		cluster := model(issuer.Fields{}, rapid.Bool().Draw(t, "logLevel"))
		if rapid.Bool().Draw(t, "assets") {
			cluster["spec"].(map[string]any)[assetsSection] = []any{map[string]any{"name": "theirs", "content": "a\nb\n"}}
		}
		text := write(t, cluster)
		if rapid.Bool().Draw(t, "CRLF") {
			text = strings.ReplaceAll(text, "\n", "\r\n")
		}
		original := mustParse(t, text)
		m := original
		for _, to := range []issuer.Fields{audited(atTrust), audited(atSwitch), atDrop, audited(atSwitch), audited(atTrust), {}} {
			m = mustParse(t, textOf(mustEdit(t, m, to)))
			c := m.Cluster()
			if !c.Fields.Equal(to) || c.OwnAudit || !SameBesidesFields(original, m) || (c.AuditPolicies[audit.TemporaryPolicyPath] == audit.TemporaryPolicy) != to.Audit {
				t.Fatalf("the edit to %+v gave\n%s", to, textOf(m))
			}
			if strings.HasPrefix(text, "{") && !json.Valid([]byte(textOf(m))) || !to.Audit && strings.Contains(textOf(m), "audit") {
				t.Fatalf("the edit to %+v gave\n%s", to, textOf(m))
			}
		}
		if textOf(m) != text {
			t.Fatalf("got\n%s\nwant\n%s", textOf(m), text)
		}
	})
}

func TestAUsersAuditSettingsStay(t *testing.T) {
	const head = "apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata: {name: a}\nspec:\n  configBase: s3://state/a\n"
	own := mustParse(t, head+"  kubeAPIServer:\n    auditLogMaxSize: 100\n")
	if _, err := own.With(audited(atTrust)); !own.Cluster().OwnAudit || err == nil || !strings.Contains(err.Error(), "of its own") {
		t.Errorf("with a setting of the user's: %v", err)
	}

	during := textOf(mustEdit(t, mustParse(t, head), audited(atSwitch)))
	for name, c := range map[string]struct{ old, edited, stays string }{
		"a larger log":     {"auditLogMaxSize: 100", "auditLogMaxSize: 500", "auditLogMaxSize: 500"},
		"their own policy": {`auditPolicyFile: "` + audit.TemporaryPolicyPath + `"`, "auditPolicyFile: /etc/theirs.yaml", audit.TemporaryLogPath},
	} {
		after := textOf(mustEdit(t, mustParse(t, strings.Replace(during, c.old, c.edited, 1)), atDrop))
		if !strings.Contains(after, c.edited) || !strings.Contains(after, c.stays) || strings.Contains(after, audit.TemporaryAsset) {
			t.Errorf("%s: after the drop:\n%s", name, after)
		}
	}
}
