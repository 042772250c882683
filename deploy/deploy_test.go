// Package deploy_test tests the files in this folder, and the pipelines of docs/examples that use them.
package deploy_test

import (
	"os/exec"
	"strings"
	"testing"

	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

// The lab shows that the accounts' rights suffice. This shows that they go no further.
func TestTheJobsAreAdmittedAndTheirAccountsCanNotEscalate(t *testing.T) {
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
	for namespace, name := range map[string]string{"issuer-migrate": "verify", "issuer-migrate-watch": "watch"} {
		as := "-n " + namespace + " --as system:serviceaccount:" + namespace + ":" + name + " "
		for action, want := range map[string]string{
			"create pods": "yes",
			"create serviceaccounts/default --subresource=token -n kube-public": "yes",
			"create serviceaccounts/default --subresource=token -n kube-system": "no",
			"create pods -n kube-system":                                        "no",
			"list secrets":                                                      "no",
			"patch cronjobs":                                                    "no",
			"create events -n kube-system":                                      "no",
			"update configmaps/issuer-migrate -n kube-system":                   "no",
			"patch configmaps/issuer-migrate -n kube-system":                    "no",
			"update leases/issuer-migrate -n kube-system":                       "no",
			"create pods --subresource=exec -n kube-system":                     "no",
		} {
			if got, _ := kubectl(as + "auth can-i " + action); got != want { // "no" exits 1
				t.Errorf("may %s %s? Got %q, want %q", name, action, got, want)
			}
		}
		if out, err := kubectl(as + `run root --image=x --privileged --overrides={"spec":{"serviceAccountName":"` + name + `"}}`); err == nil || !strings.Contains(out, "violates PodSecurity") {
			t.Errorf("a privileged pod of %s was not refused by Pod Security: %v\n%s", name, err, out)
		}
	}
}
