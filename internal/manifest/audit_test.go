package manifest

import (
	"encoding/json"
	"reflect"
	"regexp"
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
	own := mustParse(t, head+"  kubeAPIServer:\n    auditLogPath: '-'\n    auditPolicyFile: /etc/theirs.yaml\n")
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

const (
	theirPolicy = "  fileAssets:\n  - name: policy\n    path: /etc/audit/policy.yaml\n    content: '{kind: Policy, rules: [{level: Metadata}]}'\n"
	usesPolicy  = "  kubeAPIServer:\n    auditPolicyFile: /etc/audit/policy.yaml\n"
)

func planOf(t *testing.T, m *Manifest) issuer.Plan {
	t.Helper()
	plan, err := issuer.PlanOffline(m.Cluster(), issuer.Target{To: newURL})
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func finding(checks issuer.Checks, id string) issuer.Check {
	for _, c := range checks {
		if c.ID == id {
			return c
		}
	}
	return issuer.Check{}
}

func TestSettingsThatWriteNoLogComeBackFromTheManifestAlone(t *testing.T) {
	for _, spec := range []string{
		"  kubeAPIServer:\n    auditLogPath: /var/log/audit.log # one day\n",
		"  kubeAPIServer:\n    auditLogPath: '-'\n    auditLogFormat: legacy\n    auditLogMaxAge: 3\n",
		"  kubeAPIServer:\n    auditLogMaxBackups: 1\n    auditLogMaxSize: 100\n",
		"  kubeAPIServer:\n    auditWebhookConfigFile: \"/etc/audit/webhook.yaml\"\n",
		theirPolicy + usesPolicy,
	} {
		original := mustParse(t, head+spec)
		during := mustParse(t, textOf(mustEdit(t, original, audited(atSwitch))))
		c, server := during.Cluster(), during.serverFields()
		if original.Cluster().OwnAudit || c.AuditShortfall != "" || !SameBesidesFields(original, during) || server["auditWebhookConfigFile"] != nil {
			t.Errorf("%s:\n%s", c.AuditShortfall, textOf(during))
		}
		if want := original.Cluster().AuditValues; !reflect.DeepEqual(c.AuditValues, want) || want.FileAsset["content"] != c.AuditPolicies[audit.TemporaryPolicyPath] {
			t.Errorf("a template is told %+v, and then %+v", want, c.AuditValues)
		}
		for key, value := range c.AuditValues.Server {
			if server[key] != value {
				t.Errorf("a template is told %s: %v, and the edit has %v", key, value, server[key])
			}
		}
		if back := textOf(mustEdit(t, during, issuer.Fields{})); back != head+spec {
			t.Errorf("got\n%s\nwant\n%s", back, head+spec)
		}
	}
}

func TestSettingsComeBackAlsoAfterTheUserHasStoppedOurLog(t *testing.T) {
	const spec = "  kubeAPIServer:\n    auditLogPath: /var/log/audit.log\n"
	during := textOf(mustEdit(t, mustParse(t, head+spec), audited(atSwitch)))
	stopped := regexp.MustCompile(`(?m)^ *auditPolicyFile: .*\n`).ReplaceAllString(during, "")
	if back := textOf(mustEdit(t, mustParse(t, stopped), issuer.Fields{})); stopped == during || back != head+spec {
		t.Errorf("got\n%s\nwant\n%s", back, head+spec)
	}
}

func TestCoverageNamesItsCause(t *testing.T) {
	const logs = usesPolicy + "    auditLogPath: /var/log/audit.log\n"
	for spec, want := range map[string]string{
		theirPolicy + logs: "",
		logs:               "no file asset",
		theirPolicy + logs + "    auditLogFormat: legacy\n":                              "names no token",
		theirPolicy + usesPolicy + "    auditLogPath: '-'\n":                             "standard output",
		theirPolicy + usesPolicy + "    auditLogPath: /var/log/../audit.log\n":           "serves only /var/log",
		theirPolicy + usesPolicy + "    auditWebhookConfigFile: /etc/audit/hook\n":       "only to a webhook",
		theirPolicy + usesPolicy + "    admissionControlConfigFile: /etc/audit/a.yaml\n": "would unmount",
		strings.Replace(theirPolicy, "Policy", "Pod", 1) + logs:                          "can't be read",
		strings.Replace(theirPolicy, "Metadata", "None", 1) + logs:                       "policy",
		theirPolicy + logs + groupDoc("a", "", "{role: Master, fileAssets: [{path: /etc/audit/policy.yaml, content: 'a'}]}") + groupDoc("b", "", "{role: Master}"): "the same audit policy",
	} {
		plan := planOf(t, mustParse(t, head+spec))
		got := finding(plan.Checks, "audit.coverage")
		if (got.Result == issuer.Pass) != (want == "") || !strings.Contains(got.Message, want) || plan.Steps[0].Fields.Audit {
			t.Errorf("got %+v, want %q, for\n%s", got, want, spec)
		}
	}
}

func TestTheLogOfAnEarlierReleaseStaysAndIsCleanedUp(t *testing.T) {
	text := readText(t, "testdata/trust-54b21b6.yaml")
	m := mustParse(t, text)
	policy := m.Cluster().AuditPolicies[audit.TemporaryPolicyPath]
	plan, err := issuer.PlanOffline(m.Cluster(), issuer.Target{})
	if err != nil || plan.Checks.Blocked() || len(plan.Steps) != 2 || finding(plan.Checks, "audit.coverage").Result != issuer.Pass {
		t.Fatalf("%+v, %v", plan, err)
	}
	switched := mustEdit(t, m, plan.Steps[0].Fields)
	if got := switched.Cluster().AuditPolicies[audit.TemporaryPolicyPath]; got != policy || policy == audit.TemporaryPolicy {
		t.Errorf("at the switch the policy is\n%s", got)
	}
	if dropped := textOf(mustEdit(t, switched, plan.Steps[1].Fields)); strings.Contains(dropped, "audit") || strings.Contains(dropped, assetsSection) {
		t.Errorf("after the drop:\n%s", dropped)
	}
}

func TestTheDropKeepsAPolicyThatTheUserMoved(t *testing.T) {
	during := textOf(mustEdit(t, mustParse(t, head+"  channel: a\n"), audited(atSwitch)))
	moved := mustParse(t, strings.ReplaceAll(during, audit.TemporaryPolicyPath, "/etc/audit/policy.yaml"))
	if after := mustEdit(t, moved, atDrop).Cluster(); len(after.AuditPolicies) != 1 || after.AuditShortfall != "" {
		t.Errorf("after the drop: %+v", after)
	}
}

func TestGuardFollowsFilesAsKopsPlacesThem(t *testing.T) {
	const (
		signs = "  kubeAPIServer: {serviceAccountSigningKeyFile: /srv/kubernetes/assets/key}\n"
		key   = "  fileAssets: [{name: key, content: a}]\n"
	)
	with := func(roles string) string { return theirPolicy + "    roles: [" + roles + "]\n" + usesPolicy }
	inGroup := func(assets string) string { return groupDoc("cp", "", "{role: Master, fileAssets: ["+assets+"]}") }
	policyInGroup := inGroup("{path: /etc/audit/policy.yaml, content: a}")
	for name, c := range map[string]struct{ base, next, want string }{
		"the policy removed":             {theirPolicy + usesPolicy, usesPolicy, "audit.policy"},
		"the policy only for nodes":      {with("ControlPlane"), with("Node"), "audit.policy"},
		"a role that kOps doesn't match": {with("ControlPlane"), with("Master"), "audit.policy"},
		"a new group without the policy": {with("ControlPlane"), with("ControlPlane") + groupDoc("api", "", "{role: APIServer}"), "audit.policy"},
		"a group's policy removed":       {usesPolicy + policyInGroup, usesPolicy + inGroup(""), "audit.policy"},
		"our path without its asset":     {"  channel: a\n", "  kubeAPIServer: {auditPolicyFile: " + audit.TemporaryPolicyPath + "}\n", "audit.policy"},
		"a policy from the image":        {usesPolicy, usesPolicy, ""},
		"the policy moved to the group":  {theirPolicy + usesPolicy, usesPolicy + policyInGroup, ""},
		"the groups not passed":          {usesPolicy + policyInGroup, usesPolicy, ""},
		"both removed":                   {theirPolicy + usesPolicy, "  channel: a\n", ""},
		"a key with no path swapped":     {signs + key, signs + strings.Replace(key, ": a", ": b", 1), "keys.changed"},
		"a key hidden by an earlier one": {signs + key, signs + strings.Replace(key, "[", "[{path: /srv/kubernetes//assets/key, content: b}, ", 1), "keys.changed"},
		"a key hidden by a group's":      {signs + key + inGroup(""), signs + key + inGroup("{name: key, content: b}"), "keys.changed"},
		"a key removed":                  {signs + key, signs, "keys.changed"},
		"the same key in base64":         {signs + key, signs + "  fileAssets: [{name: key, isBase64: true, content: YQ}]\n", ""},
	} {
		checks := issuer.Target{}.GuardOffline(mustParse(t, head+c.base).Cluster(), mustParse(t, head+c.next).Cluster())
		if checks.Blocked() != (c.want != "") || c.want != "" && !finding(checks, c.want).Blocks() {
			t.Errorf("%s: want %q, got %+v", name, c.want, checks)
		}
	}
}

func TestAGroupThatCouldBootAnUnseenServerIsRefused(t *testing.T) {
	const pooled = "  warmPool: {minSize: 1}\n"
	for spec, refused := range map[string]bool{
		"  channel: a\n" + groupDoc("g", "", "{role: APIServer, warmPool: {}}"):    true,
		pooled + groupDoc("g", "", "{role: APIServer}"):                            true,
		pooled + groupDoc("g", "", "{role: APIServer, warmPool: {maxSize: 0}}"):    false,
		pooled + groupDoc("g", "", "{role: Master}"):                               false,
		pooled + groupDoc("g", "", "{role: Node}"):                                 false,
		"  channel: a\n" + groupDoc("g", "", "{role: KubeControllerManager}"):      true,
		"  channel: a\n" + groupDoc("g", "", "{role: 'APIServer,Etcd,Scheduler'}"): true,
	} {
		if got := finding(planOf(t, mustParse(t, head+spec)).Checks, "groups.rollable"); got.Blocks() != refused {
			t.Errorf("got %+v for\n%s", got, spec)
		}
	}
}
