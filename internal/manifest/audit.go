package manifest

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/utils/ptr"
	kjson "sigs.k8s.io/json"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/manifest/yamledit"
	"issuer-migrate/pkg/issuer"
)

const assetsSection = "fileAssets"

// formerNote starts the comment in the temporary policy that keeps the user's
// values as JSON. With it, the manifest alone is enough to put them back.
const formerNote = "# The drop restores these keys of kubeAPIServer: "

// temporarySettings are the keys of kubeAPIServer that the temporary audit log decides.
// A webhook that had no policy must not wake up with ours.
var temporarySettings = []setting{
	{serverSection, "auditLogMaxBackups", int64(audit.TemporaryBackups)},
	{serverSection, "auditLogMaxSize", int64(audit.TemporaryMegabytes)},
	{serverSection, "auditLogPath", audit.TemporaryLogPath},
	{serverSection, "auditPolicyFile", audit.TemporaryPolicyPath},
	{serverSection, "auditLogFormat", "json"},
	{serverSection, "auditWebhookConfigFile", nil},
}

// alwaysSet is how many of temporarySettings every cluster gets. The others only override the user's.
const alwaysSet = 4

// auditSettings returns what Fields.Audit stands for in this manifest. The file asset comes first.
func (m *Manifest) auditSettings() []setting {
	former, policy := m.formerValues(), audit.TemporaryPolicy
	if len(former) > 0 {
		note, _ := json.Marshal(former) // strings and numbers
		policy = formerNote + string(note) + "\n" + policy
	}
	if asset, ok := temporaryAsset(&m.cluster.Spec); ok {
		policy = assetContent(asset) // an earlier release had another text
	}
	all := []setting{{assetsSection, audit.TemporaryAsset, map[string]any{
		"name": audit.TemporaryAsset, "path": audit.TemporaryPolicyPath, "content": policy,
		"roles": []any{"ControlPlane", "APIServer"},
	}}}
	for i, s := range temporarySettings {
		if i < alwaysSet || former[s.key] != nil {
			all = append(all, s)
		}
	}
	return all
}

// formerValues returns the user's values of temporarySettings: as noted while the temporary log is on, else as they are.
func (m *Manifest) formerValues() map[string]any {
	values := m.serverFields()
	if spec := &m.cluster.Spec; hasTemporaryAudit(spec) {
		asset, _ := temporaryAsset(spec)
		_, rest, _ := strings.Cut(assetContent(asset), formerNote)
		note, _, _ := strings.Cut(rest, "\n")
		values = nil
		_ = kjson.UnmarshalCaseSensitivePreserveInts([]byte(note), &values) // without a note there were none
	}
	former := map[string]any{}
	for _, s := range temporarySettings {
		switch value := values[s.key].(type) {
		case string, int64:
			former[s.key] = value
		}
	}
	return former
}

// auditChanges returns the settings that add the temporary audit log, or take it out.
// A value that the user has changed stays, and so do all of them once the policy is the user's.
func (m *Manifest) auditChanges(wanted bool) []setting {
	spec := &m.cluster.Spec
	switch has := hasTemporaryAudit(spec); {
	case has == wanted:
		return nil
	case wanted:
		return m.auditSettings()
	}
	var restored []setting
	removed := []setting{{assetsSection, audit.TemporaryAsset, nil}}
	former := m.formerValues()
	for _, s := range m.auditSettings()[1:] {
		switch {
		case policyPath(spec) != audit.TemporaryPolicyPath && policyPath(spec) != "" || !reflect.DeepEqual(s.path().Value(m.object.fields), s.value):
		case former[s.key] != nil:
			restored = append(restored, setting{s.section, s.key, former[s.key]})
		default:
			removed = append(removed, setting{s.section, s.key, nil})
		}
	}
	return append(restored, removed...)
}

func (m *Manifest) serverFields() map[string]any {
	server, _ := yamledit.Path{"spec", serverSection}.Value(m.object.fields).(map[string]any)
	return server
}

func policyPath(spec *v1alpha2.ClusterSpec) string {
	if spec.KubeAPIServer == nil {
		return ""
	}
	return cleanPath(spec.KubeAPIServer.AuditPolicyFile)
}

func temporaryAsset(spec *v1alpha2.ClusterSpec) (v1alpha2.FileAssetSpec, bool) {
	i := slices.IndexFunc(spec.FileAssets, func(a v1alpha2.FileAssetSpec) bool { return a.Name == audit.TemporaryAsset })
	if i < 0 {
		return v1alpha2.FileAssetSpec{}, false
	}
	return spec.FileAssets[i], true
}

// hasTemporaryAudit is false for our file asset once the user has moved it and auditPolicyFile with it: it is then theirs.
func hasTemporaryAudit(spec *v1alpha2.ClusterSpec) bool {
	asset, ok := temporaryAsset(spec)
	return policyPath(spec) == audit.TemporaryPolicyPath || ok && assetPath(asset) != policyPath(spec)
}

// writesAuditLog follows the API server, which needs both a policy and a place for the events.
func writesAuditLog(spec *v1alpha2.ClusterSpec) bool {
	return policyPath(spec) != "" && (ptr.Deref(spec.KubeAPIServer.AuditLogPath, "") != "" || spec.KubeAPIServer.AuditWebhookConfigFile != "")
}

// hasOwnAudit reports whether the user has audit settings that the temporary log must not replace.
func (m *Manifest) hasOwnAudit() bool {
	spec := &m.cluster.Spec
	asset, ok := temporaryAsset(spec)
	return policyPath(spec) != audit.TemporaryPolicyPath &&
		(writesAuditLog(spec) || ok && assetPath(asset) == policyPath(spec) || m.needsAuditMount() != "")
}

// needsAuditMount names a key of kubeAPIServer whose file the server sees only because kOps mounts the
// folders of the audit policy and log. People use that to get a folder mounted, with no wish for a log.
func (m *Manifest) needsAuditMount() string {
	server := m.serverFields()
	for _, mounting := range []string{"auditPolicyFile", "auditLogPath"} {
		file, _ := server[mounting].(string)
		folder := path.Dir(file)
		if !path.IsAbs(file) || folder == "/srv/kubernetes/kube-apiserver" || folder == path.Dir(audit.TemporaryLogPath) {
			continue // these are mounted anyway
		}
		for _, key := range slices.Sorted(maps.Keys(server)) {
			if !strings.HasPrefix(key, "audit") && strings.Contains(fmt.Sprint(server[key]), folder+"/") {
				return key
			}
		}
	}
	return ""
}

// describeAudit fills in what the manifest says about audit logs.
func (m *Manifest) describeAudit(c *issuer.Cluster) {
	c.OwnAudit, c.AuditPolicyFile = m.hasOwnAudit(), policyPath(&m.cluster.Spec)
	c.TemporaryPolicy = c.AuditPolicyFile == audit.TemporaryPolicyPath
	if text, ok := m.sameOnEveryServer(c.AuditPolicyFile); ok {
		// Servers name the file as the spec does.
		c.AuditPolicies = map[string]string{m.cluster.Spec.KubeAPIServer.AuditPolicyFile: text}
	}
	c.AuditShortfall = m.auditShortfall()
	all := m.auditSettings()
	c.AuditValues = &issuer.AuditValues{Server: map[string]any{}}
	c.AuditValues.FileAsset, _ = all[0].value.(map[string]any)
	for _, s := range all[1:] {
		c.AuditValues.Server[s.key] = s.value
	}
}

// auditShortfall says why the log that the manifest sets up can't clear pods, or returns "".
func (m *Manifest) auditShortfall() string {
	spec := &m.cluster.Spec
	if !writesAuditLog(spec) {
		if key := m.needsAuditMount(); key != "" {
			return "the API servers write no audit log, and the temporary one would unmount the folder of kubeAPIServer." + key
		}
		return "the API servers write no audit log"
	}
	log, format := ptr.Deref(spec.KubeAPIServer.AuditLogPath, ""), ptr.Deref(spec.KubeAPIServer.AuditLogFormat, "")
	text, known := m.sameOnEveryServer(policyPath(spec))
	switch {
	case log == "":
		return "the audit log goes only to a webhook"
	case log == "-":
		return "the audit log goes to standard output, where it can't be read"
	case !strings.HasPrefix(path.Clean(log), "/var/log/"):
		return fmt.Sprintf("the audit log is at %q, and kubelet serves only /var/log", log)
	case format != "" && format != "json":
		return fmt.Sprintf("the audit log has the format %q, which names no token", format)
	case !known:
		return "no file asset gives every API server the same audit policy, so what the log leaves out is not known"
	case !safeToDecode(text):
		return "the audit policy can't be read"
	}
	policy, err := audit.ParsePolicy(text)
	if err != nil {
		return "the audit policy can't be read"
	}
	return policy.Shortfall()
}
