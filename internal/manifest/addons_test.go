package manifest

import (
	"strings"
	"testing"

	"issuer-migrate/pkg/issuer"
)

// Whatever the user has in the same sections is there, byte for byte, after all the steps and the way back.
func TestAddonStepsLeaveTheRestAlone(t *testing.T) {
	hold := []string{"arn:aws:iam::1:policy" + issuer.HoldPath + issuer.HoldPrefix + "1.masters.a"}
	policy := "[\n" + `{"Sid":"` + issuer.KeptSid + `1","Effect":"Allow","Action":"ec2:X","Resource":"*"}` + "\n]\n"
	kept := map[string]string{"external-dns": policy, "cluster-autoscaler": policy}
	for name, spec := range map[string]string{
		"nothing": head + "  cloudProvider: aws\n",
		"their own": head + `  externalPolicies:
    control-plane:
      - arn:aws:iam::1:policy/theirs # for backups
    node: [arn:aws:iam::1:policy/nodes]
  iam:
    legacy: false
    serviceAccountExternalPermissions:
      # Not the add-on.
      - name: external-dns
        namespace: dns
        aws: {policyARNs: [arn:aws:iam::1:policy/dns]}
  podIdentityWebhook:
    replicas: 3
`,
		"JSON": `{"apiVersion": "kops.k8s.io/v1alpha2", "kind": "Cluster", "metadata": {"name": "a"}, "spec": {"iam": {"legacy": false}}}`,
	} {
		t.Run(name, func(t *testing.T) {
			first := mustParse(t, spec)
			m := first
			for _, f := range []issuer.AddonFields{
				{Hold: hold}, {Hold: hold, OwnRoles: true}, {Hold: hold, Kept: kept}, {Hold: hold, OwnRoles: true}, {OwnRoles: true},
				{OwnRoles: true, CertManager: true, OwnCertManager: true, Webhook: true}, {Hold: hold, OwnRoles: true}, {Hold: hold, Kept: kept}, {},
			} {
				edited, err := m.WithAddons(f)
				if err != nil {
					t.Fatalf("%+v: %v\n%s", f, err, textOf(m))
				}
				m = mustParse(t, textOf(edited))
				c := m.Cluster()
				if !c.AddonFields().Equal(f) || c.Addons.Kept["external-dns"] != f.Kept["external-dns"] || !SameBesidesAddons(first, m) || len(c.RoleAccounts) != len(first.Cluster().RoleAccounts) {
					t.Fatalf("%+v gave\n%s", f, textOf(m))
				}
			}
			if textOf(m) != spec {
				t.Errorf("afterwards:\n%s", textOf(m))
			}
			if name == "their own" && SameBesidesAddons(first, mustParse(t, strings.Replace(spec, "policy/theirs", "policy/other", 1))) {
				t.Error("a change of their policy goes unseen")
			}
		})
	}
}

func TestOwnPoliciesThatAnAddonMayUse(t *testing.T) {
	for spec, want := range map[string]string{
		`additionalPolicies: {master: '[{"Action": ["kms:Decrypt"]}]'}`:              "additionalPolicies",
		`additionalPolicies: {control-plane: '[{"Action": "*"}]'}`:                   "additionalPolicies",
		`additionalPolicies: {master: '[{"Action": "logs:Put*", "Resource": "*"}]'}`: "",
		`additionalPolicies: {node: '[{"Action": "ec2:*"}]'}`:                        "",
		`externalPolicies: {master: ["arn:aws:iam::1:policy/team/ebs-key"]}`:         "ebs-key",
	} {
		if got := strings.Join(mustParse(t, head+"  "+spec+"\n").Cluster().Addons.OwnPolicies, " "); got != want {
			t.Errorf("%s: got %q", spec, got)
		}
	}
}
