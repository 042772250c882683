// Package deploy_test tests the files in this folder, and the pipelines of docs/examples that use them.
package deploy_test

import (
	"os/exec"
	"strings"
	"testing"

	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

const account = "system:serviceaccount:issuer-migrate:verify"

// The lab shows that the account's rights suffice. This shows that they go no further.
func TestTheJobIsAdmittedAndItsAccountCanNotEscalate(t *testing.T) {
	kubeconfig := testcluster.Start(t, testcluster.Options{Issuers: issuer.Issuers{"https://a.example.com"}}).Kubeconfig(t)
	kubectl := func(args string) (string, error) {
		flags := []string{"--kubeconfig", kubeconfig, "--cache-dir", t.TempDir()}
		out, err := exec.CommandContext(t.Context(), "kubectl", append(flags, strings.Fields(args)...)...).CombinedOutput()
		return strings.TrimSpace(string(out)), err
	}
	// Pod Security warns of a Job whose pods it would refuse.
	if out, err := kubectl("apply --warnings-as-errors -k ."); err != nil {
		t.Fatalf("%v (`make tools` installs kubectl)\n%s", err, out)
	}
	for action, want := range map[string]string{
		"create pods -n issuer-migrate":                                     "yes",
		"create serviceaccounts/default --subresource=token -n kube-public": "yes",
		"create serviceaccounts/default --subresource=token -n kube-system": "no",
		"create pods -n kube-system":                                        "no",
		"list secrets -n issuer-migrate":                                    "no",
		"update configmaps/issuer-migrate -n kube-system":                   "no",
		"create pods --subresource=exec -n kube-system":                     "no",
	} {
		if got, _ := kubectl("auth can-i --as " + account + " " + action); got != want { // "no" exits 1
			t.Errorf("may it %s? Got %q, want %q", action, got, want)
		}
	}
	if out, err := kubectl("-n issuer-migrate --as " + account + ` run root --image=x --privileged --overrides={"spec":{"serviceAccountName":"verify"}}`); err == nil || !strings.Contains(out, "violates PodSecurity") {
		t.Errorf("a privileged pod was not refused by Pod Security: %v\n%s", err, out)
	}
}
