package manifest

import (
	"maps"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/kops/pkg/truncate"
	"k8s.io/utils/ptr"

	"issuer-migrate/internal/manifest/yamledit"
	"issuer-migrate/pkg/issuer"
)

const (
	iamSection, accountsKey = "iam", "serviceAccountExternalPermissions"
	policiesSection         = "externalPolicies"
	addonNamespace          = "kube-system"
)

// addonAction finds, in a policy, an action of a service that kOps' add-ons call, or every action.
var addonAction = regexp.MustCompile(`(?i)"(acm|autoscaling|cognito-idp|ec2|elasticloadbalancing|iam|kms|route53|shield|sqs|sts|waf[\w-]*|\*):|"Action"\s*:[\s\[]*"\*"`)

// ControlPlaneRole returns the name that kOps gives the control plane's IAM role.
func ControlPlaneRole(cluster string) string { return roleName("masters." + cluster) }

// AddonRole returns the name that kOps gives the IAM role of an account in kube-system.
func AddonRole(cluster, account string) string {
	return roleName(account + "." + addonNamespace + ".sa." + cluster)
}

func roleName(name string) string {
	return truncate.TruncateString(name, truncate.TruncateStringOptions{MaxLength: 64})
}

func isKept(account v1alpha2.ServiceAccountExternalPermission) bool {
	return account.Namespace == addonNamespace && account.AWS != nil && strings.Contains(account.AWS.InlinePolicy, `"`+issuer.KeptSid)
}

// policiesKey is the control plane's key in externalPolicies. kOps reads both, and writes "master".
func (m *Manifest) policiesKey() string {
	if _, ok := m.cluster.Spec.ExternalPolicies["control-plane"]; ok {
		return "control-plane"
	}
	return "master"
}

func (m *Manifest) accounts() []v1alpha2.ServiceAccountExternalPermission {
	return ptr.Deref(m.cluster.Spec.IAM, v1alpha2.IAMSpec{}).ServiceAccountExternalPermissions
}

func (m *Manifest) addons() issuer.Addons {
	certs := ptr.Deref(m.cluster.Spec.CertManager, v1alpha2.CertManagerConfig{})
	a := issuer.Addons{CertManager: ptr.Deref(certs.Enabled, false), OwnCertManager: !ptr.Deref(certs.Managed, true)}
	for _, arn := range slices.Sorted(slices.Values(m.cluster.Spec.ExternalPolicies[m.policiesKey()])) {
		if issuer.IsHold(arn) {
			a.Hold = append(a.Hold, arn)
		} else {
			a.OwnPolicies = append(a.OwnPolicies, path.Base(arn))
		}
	}
	if more := m.cluster.Spec.AdditionalPolicies; addonAction.MatchString(more["master"] + more["control-plane"]) {
		a.OwnPolicies = append(a.OwnPolicies, "additionalPolicies")
	}
	for _, account := range m.accounts() {
		if !isKept(account) {
			continue
		}
		if a.Kept == nil {
			a.Kept = map[string]string{}
		}
		a.Kept[account.Name] = account.AWS.InlinePolicy
	}
	for _, g := range m.groups {
		if !isControlPlane(g.Spec.Role) {
			continue
		}
		if a.OwnProfile = g.Spec.IAM != nil && g.Spec.IAM.Profile != nil; !a.OwnProfile {
			break
		}
	}
	return a
}

// addonSettings are the values of the fields. The user's own policies and accounts stay, and ours go in front.
func (m *Manifest) addonSettings(f issuer.AddonFields) []setting {
	var managed any
	if f.OwnCertManager {
		managed = false
	}
	own := slices.DeleteFunc(slices.Clone(m.cluster.Spec.ExternalPolicies[m.policiesKey()]), issuer.IsHold)
	return []setting{
		{policiesSection, m.policiesKey(), nonEmpty(slices.Concat(f.Hold, own))},
		{iamSection, "useServiceAccountExternalPermissions", nonZero(f.OwnRoles)},
		{"certManager", "enabled", nonZero(f.CertManager)},
		{"certManager", "managed", managed},
		{"podIdentityWebhook", "enabled", nonZero(f.Webhook)},
	}
}

// WithAddons returns the manifest with these fields. As in With, only the lines concerned change.
func (m *Manifest) WithAddons(f issuer.AddonFields) (*Manifest, error) {
	now, edited := m.Cluster().AddonFields(), m
	var err error
	// Roles are added first and removed last, so that the section is not removed and made again.
	for _, account := range slices.Backward(slices.Sorted(maps.Keys(f.Kept))) {
		if now.Kept[account] == "" {
			if edited, err = edited.withKept(account, f.Kept[account]); err != nil {
				return nil, m.editError(setting{iamSection, accountsKey, "a list that also has " + account}, err)
			}
		}
	}
	have := m.addonSettings(now)
	for i, s := range m.addonSettings(f) {
		if !reflect.DeepEqual(s.value, have[i].value) {
			if edited, err = edited.withObject(edited.object.with(s)); err != nil {
				return nil, m.editError(s, err)
			}
		}
	}
	for _, account := range slices.Sorted(maps.Keys(now.Kept)) {
		if f.Kept[account] == "" {
			if edited, err = edited.withKept(account, ""); err != nil {
				return nil, m.editError(setting{iamSection, accountsKey, "a list without " + account}, err)
			}
		}
	}
	if !edited.Cluster().AddonFields().Equal(f) {
		return nil, m.object.doc.errorAt(m.object.node("spec"), "kOps would not read the edited fields as intended. Set them by hand")
	}
	return edited, nil
}

func (m *Manifest) withObject(o object, err error) (*Manifest, error) {
	if err != nil {
		return nil, err
	}
	cluster, err := decode[v1alpha2.Cluster](o)
	return &Manifest{object: o, cluster: cluster, groups: m.groups, repeated: m.repeated}, err
}

// accountsWithout returns the decoded entries of serviceAccountExternalPermissions, but for the kept ones that match.
func (m *Manifest) accountsWithout(match func(account string) bool) (left []any) {
	all, _ := yamledit.Path{"spec", iamSection, accountsKey}.Value(m.object.fields).([]any)
	for i, account := range m.accounts() {
		if i < len(all) && (!isKept(account) || !match(account.Name)) {
			left = append(left, all[i])
		}
	}
	return left
}

// withKept adds the entry that keeps an add-on's role or, without a policy, removes it.
func (m *Manifest) withKept(account, policy string) (*Manifest, error) {
	list := m.accountsWithout(func(name string) bool { return name == account })
	edit := yamledit.Edit{Object: m.object.path.Plus("spec"), Parent: iamSection, Section: accountsKey, Key: account, InList: true, Namespace: addonNamespace}
	if policy != "" {
		edit.Value = map[string]any{"name": account, "namespace": addonNamespace, "aws": map[string]any{"inlinePolicy": policy}}
		list = slices.Insert(list, 0, edit.Value)
	}
	if len(list) == 0 {
		return m.withObject(m.object.with(setting{iamSection, accountsKey, nil}))
	}
	return m.withObject(m.object.edited(setting{iamSection, accountsKey, list}.appliedTo(m.object.fields), edit))
}

// SameBesidesAddons reports whether the specs of the Clusters and of their groups are equal but for the AddonFields.
func SameBesidesAddons(a, b *Manifest) bool {
	besides := func(m *Manifest) any {
		fields, accounts := m.object.fields, setting{iamSection, accountsKey, nil}
		if own := m.accountsWithout(func(string) bool { return true }); len(own) > 0 {
			accounts.value = own
		}
		for _, s := range append(m.addonSettings(issuer.AddonFields{}), accounts) {
			fields = s.appliedTo(fields)
		}
		return fields["spec"]
	}
	return a.cluster.Name == b.cluster.Name && reflect.DeepEqual(besides(a), besides(b)) && sameGroups(a, b)
}
