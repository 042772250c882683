package manifest

import (
	"encoding/base64"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/manifest/yamledit"
)

const assetsSection = "fileAssets"

// auditSettings are what Fields.Audit stands for. The file asset comes first.
func auditSettings() []setting {
	return []setting{
		{assetsSection, audit.TemporaryAsset, map[string]any{
			"name": audit.TemporaryAsset, "path": audit.TemporaryPolicyPath, "content": audit.TemporaryPolicy,
			"roles": []any{"ControlPlane", "APIServer"},
		}},
		{serverSection, "auditLogMaxBackups", int64(audit.TemporaryBackups)},
		{serverSection, "auditLogMaxSize", int64(audit.TemporaryMegabytes)},
		{serverSection, "auditLogPath", audit.TemporaryLogPath},
		{serverSection, "auditPolicyFile", audit.TemporaryPolicyPath},
	}
}

// auditChanges returns the settings that add the temporary audit log, or take it out.
// A value that the user has changed stays, and so do all of them once the policy is the user's.
func (m *Manifest) auditChanges(wanted bool) []setting {
	all := auditSettings()
	switch has := hasTemporaryAudit(&m.cluster.Spec); {
	case has == wanted:
		return nil
	case wanted:
		return all
	}
	removed := []setting{{assetsSection, audit.TemporaryAsset, nil}}
	for _, s := range all[1:] {
		if policyPath(&m.cluster.Spec) == audit.TemporaryPolicyPath && reflect.DeepEqual(s.path().Value(m.object.fields), s.value) {
			removed = append(removed, setting{s.section, s.key, nil})
		}
	}
	return removed
}

func policyPath(spec *v1alpha2.ClusterSpec) string {
	if spec.KubeAPIServer == nil {
		return ""
	}
	return spec.KubeAPIServer.AuditPolicyFile
}

func hasTemporaryAudit(spec *v1alpha2.ClusterSpec) bool {
	return policyPath(spec) == audit.TemporaryPolicyPath ||
		slices.ContainsFunc(spec.FileAssets, func(a v1alpha2.FileAssetSpec) bool { return a.Name == audit.TemporaryAsset })
}

// hasOwnAudit reports whether the user has any audit setting, which the temporary log would have to change.
func (m *Manifest) hasOwnAudit() bool {
	server, _ := yamledit.Path{"spec", serverSection}.Value(m.object.fields).(map[string]any)
	return policyPath(&m.cluster.Spec) != audit.TemporaryPolicyPath &&
		slices.ContainsFunc(slices.Collect(maps.Keys(server)), func(key string) bool { return strings.HasPrefix(key, "audit") })
}

// auditPolicies returns the audit policy by its path, if one file asset gives it to every API server.
func (m *Manifest) auditPolicies() map[string]string {
	path := policyPath(&m.cluster.Spec)
	isPolicy := func(a v1alpha2.FileAssetSpec) bool { return path != "" && a.Path == path }
	assets := slices.DeleteFunc(slices.Clone(m.cluster.Spec.FileAssets), func(a v1alpha2.FileAssetSpec) bool { return !isPolicy(a) })
	if len(assets) != 1 || slices.ContainsFunc(m.groups, func(g group) bool { return slices.ContainsFunc(g.Spec.FileAssets, isPolicy) }) {
		return nil
	}
	if !assets[0].IsBase64 {
		return map[string]string{path: assets[0].Content}
	}
	content, err := base64.RawStdEncoding.DecodeString(assets[0].Content)
	if err != nil {
		return nil
	}
	return map[string]string{path: string(content)}
}
