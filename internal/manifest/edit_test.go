package manifest

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"issuer-migrate/pkg/issuer"
)

// sides takes a text whose lines may start with + or -, and returns it before and after.
func sides(patch string) (before, after string) {
	for line := range strings.Lines(strings.TrimPrefix(patch, "\n")) {
		switch line[0] {
		case '+':
			after += line[1:]
		case '-':
			before += line[1:]
		default:
			line = strings.TrimPrefix(line, " ")
			before, after = before+line, after+line
		}
	}
	return before, after
}

// edits go from line 6 of a Cluster, or are a whole file if they have a kind.
var edits = map[string]struct {
	to     issuer.Fields
	oneWay bool // going back gives the same fields, but not the same bytes
	patch  string
}{
	"sorted as kOps writes it": {to: atSwitch, patch: `
   configBase: s3://state/a
+  kubeAPIServer:
+    additionalServiceAccountIssuers:
+    - https://old.example.com
+    serviceAccountIssuer: https://new.example.com
   # Upgrade in spring.
   kubernetesVersion: 1.33.4
+  serviceAccountIssuerDiscovery:
+    additionalAudiences:
+    - sts.amazonaws.com
+    discoveryStore: s3://oidc/a
+    enableAWSOIDCProvider: true
   subnets: []
`},
	"the author's indentation and quotes": {to: atTrust, patch: `
     sshAccess:
       - 10.0.0.0/8
     configBase: 's3://state/a'  # Größe 🙂
         # about configBase
+    kubeAPIServer:
+        serviceAccountIssuer: 'https://old.example.com'
+        additionalServiceAccountIssuers:
+          - 'https://new.example.com'

 # The end.
`},
	"comments stay with their values": {to: issuer.Fields{Issuer: newURL, Additional: []string{oldURL, "vault"}}, patch: `
   kubeAPIServer:
-    serviceAccountIssuer:   "https://old.example.com"	# a	tab
+    serviceAccountIssuer:   "https://new.example.com"	# a	tab
     additionalServiceAccountIssuers: # in order
+    - https://old.example.com
     # For Vault.
     - vault # keep
 	# led by a tab
     futureField: {a: 1}
`},
	"comments outlive a removed block": {to: issuer.Fields{}, oneWay: true, patch: `
   cloudProvider: aws
-  serviceAccountIssuerDiscovery:
     # See the wiki.
-    discoveryStore: s3://oidc/a
-    enableAWSOIDCProvider: false
   channel: stable
`},
	"an unknown key keeps its block": {to: issuer.Fields{}, oneWay: true, patch: `
   serviceAccountIssuerDiscovery:
-    discoveryStore: s3://oidc/a
     futureField: 1
`},
	"after a block scalar": {to: pinned, patch: `
   channel: stable
+  kubeAPIServer:
+    serviceAccountIssuer: https://old.example.com
   additionalPolicies:
     node: |+
       kubeAPIServer: {{ not a template }}
       # not a comment

 # a comment
`},
	"empty braces": {to: pinned, oneWay: true, patch: `
   channel: stable
-  kubeAPIServer: {} # nothing yet
+  kubeAPIServer: # nothing yet
+    serviceAccountIssuer: https://old.example.com
`},
	"nulls": {to: atTrust, oneWay: true, patch: `
   channel: stable
   kubeAPIServer:
-    serviceAccountIssuer: # to do
-    additionalServiceAccountIssuers: ~
+    serviceAccountIssuer: https://old.example.com # to do
+    additionalServiceAccountIssuers:
+    - https://new.example.com
`},
	"a folded value": {to: pinned, oneWay: true, patch: `
   kubeAPIServer:
-    serviceAccountIssuer: >-
-      https://older.example.com
+    serviceAccountIssuer: https://old.example.com
     logLevel: 2
`},
	"flow style": {to: atTrust, patch: `
   kubernetesVersion: 1.33.4
-  kubeAPIServer: { logLevel: 2 }  # }
+  kubeAPIServer: { logLevel: 2, serviceAccountIssuer: https://old.example.com, additionalServiceAccountIssuers: [https://new.example.com] }  # }
`},
	"flow style over several lines": {to: issuer.Fields{Additional: []string{"vault", oldURL}}, patch: `
   kubeAPIServer:
     additionalServiceAccountIssuers: [
-      "vault" # first
+      "vault", # first
+      "https://old.example.com"
     ]
`},
	"a value that would be syntax": {to: issuer.Fields{Issuer: "a: #b\n\"c\"", Additional: []string{"yes", "1.5", "*x"}}, patch: `
   kubeAPIServer:
+    additionalServiceAccountIssuers:
+    - "yes"
+    - "1.5"
+    - "*x"
     logLevel: 2
+    serviceAccountIssuer: "a: #b\n\"c\""
`},
	"an anchor and a tag stay": {to: pinned, patch: `
   kubeAPIServer: &server
-    serviceAccountIssuer: &issuer !!str https://older.example.com
+    serviceAccountIssuer: &issuer !!str https://old.example.com
`},
	"an alias gives way to the value": {to: atTrust, oneWay: true, patch: `
   project: &url https://older.example.com
   sshAccess: &list [a]
   kubeAPIServer:
-    serviceAccountIssuer: *url
-    additionalServiceAccountIssuers: *list
+    serviceAccountIssuer: https://old.example.com
+    additionalServiceAccountIssuers:
+    - https://new.example.com
`},
	"a merged value is overridden": {to: pinned, oneWay: true, patch: `
   kubeScheduler: &common {logLevel: 2, serviceAccountIssuer: older}
   kubeAPIServer:
     <<: *common
+    serviceAccountIssuer: https://old.example.com
`},
	"an anchor that has one use is edited": {to: pinned, patch: `
 x-defaults: &defaults
   kubeAPIServer:
     logLevel: 2
+    serviceAccountIssuer: https://old.example.com
 apiVersion: kops/v1alpha2
 kind: Cluster
 metadata: {name: a}
 spec:
   <<: [*defaults]
`},
	"among other documents": {to: pinned, patch: `
 %YAML 1.1
 --- # first
 {apiVersion: cluster.x-k8s.io/v1beta1, kind: Cluster, spec: {kubeAPIServer: 1}}
 ...
 ---
 ---
 apiVersion: kops.k8s.io/v1alpha2
 kind: Cluster
 metadata: {name: a}
 spec:
   channel: stable
+  kubeAPIServer:
+    serviceAccountIssuer: https://old.example.com
 --- {apiVersion: v1, kind: ConfigMap}
`},
	"in a List": {to: pinned, patch: `
 apiVersion: v1
 kind: List
 items:
 - spec:
     channel: stable
+    kubeAPIServer:
+      serviceAccountIssuer: https://old.example.com
   apiVersion: kops.k8s.io/v1alpha2
   kind: Cluster
   metadata: {name: a}
`},
	"JSON with tabs and its own escapes": {to: atTrust, patch: `
 {
 	"apiVersion": "kops.k8s.io\/v1alpha2", "kind": "Cluster",
 	"metadata": {"name": "a", "annotations": {"mood": "\ud83d\ude42\\"}},
 	"spec": {
 		"project": "p",
-		"channel": "stable"
+		"channel": "stable",
+		"kubeAPIServer": {
+			"serviceAccountIssuer": "https://old.example.com",
+			"additionalServiceAccountIssuers": [
+				"https://new.example.com"
+			]
+		}
 	}
 }
`},
	"an array, then more JSON": {to: pinned, patch: `
-[{"apiVersion":"kops.k8s.io/v1alpha2","kind":"Cluster","metadata":{"name":"a"},"spec":{"project":"é"}}]
+[{"apiVersion":"kops.k8s.io/v1alpha2","kind":"Cluster","metadata":{"name":"a"},"spec":{"kubeAPIServer":{"serviceAccountIssuer":"https://old.example.com"},"project":"é"}}]
 {"apiVersion":"v1","kind":"ConfigMap"}
`},
}

func whole(patch string) (before, after string) {
	before, after = sides(patch)
	if strings.Contains(patch, "kind") {
		return before, after
	}
	return head + before, head + after
}

func TestEditsChangeExactlyTheseLines(t *testing.T) {
	for name, edit := range edits {
		for saving, save := range savings {
			t.Run(name+"/"+saving, func(t *testing.T) {
				before, after := whole(edit.patch)
				original := mustParse(t, save(before))
				edited := mustEdit(t, original, edit.to)
				if got := textOf(edited); got != save(after) {
					t.Fatalf("got\n%s\nwant\n%s", got, save(after))
				}
				if textOf(original) != save(before) {
					t.Error("the original changed")
				}
				back := mustEdit(t, edited, original.Cluster().Fields)
				if !edit.oneWay && textOf(back) != save(before) {
					t.Errorf("going back gave\n%s", textOf(back))
				}
			})
		}
	}
}

func TestAnEditThatWouldChangeSomethingElseIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		spec string
		to   issuer.Fields
		want string
	}{
		"a value in use": {"  kubeAPIServer:\n    serviceAccountIssuer: &url a\n  project: *url\n", pinned,
			`c.yaml:7: can't set spec.kubeAPIServer.serviceAccountIssuer to "https://old.example.com": the anchor &url`},
		"removing an anchor": {"  kubeAPIServer:\n    serviceAccountIssuer: &url a\n  project: *url\n", issuer.Fields{},
			"c.yaml:7: can't remove spec.kubeAPIServer.serviceAccountIssuer: the anchor &url"},
		"a section merged elsewhere": {"  kubeAPIServer: &common\n    logLevel: 2\n  kubeScheduler:\n    <<: *common\n", pinned, "c.yaml:6: can't set"},
		"a section that is an alias": {"  kubeScheduler: &common\n    logLevel: 2\n  kubeAPIServer: *common\n", pinned, "the anchor &common"},
		"an item in use": {"  kubeAPIServer:\n    additionalServiceAccountIssuers: [&url a]\n    apiAudiences: [*url]\n",
			issuer.Fields{Additional: []string{"b"}}, "the anchor &url"},
		"a value behind an override": {"  kubelet: &common {serviceAccountIssuer: a, b: c}\n  kubeAPIServer:\n    <<: *common\n    serviceAccountIssuer: b\n",
			issuer.Fields{}, "the anchor &common"},
		"a tag that lies": {"  kubeAPIServer:\n    serviceAccountIssuer: !!binary YQ==\n", pinned, "c.yaml:7: can't set"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := mustParse(t, head+c.spec).With(c.to)
			wantError(t, err, c.want, "by hand")
		})
	}
}

func TestAnotherClusterOfAListIsNotEditedAlong(t *testing.T) {
	m, err := Parse([]Source{{Name: "c.yaml", Data: []byte(`
- {apiVersion: kops/v1alpha2, kind: Cluster, metadata: {name: a}, spec: &spec {channel: stable}}
- {apiVersion: kops/v1alpha2, kind: Cluster, metadata: {name: b}, spec: *spec}
`)}}, "a")
	if err != nil {
		t.Fatal(err)
	}
	_, err = m.With(pinned)
	wantError(t, err, "c.yaml:2:", "the anchor &spec")
}

func TestDiffAppliesToTheOriginal(t *testing.T) {
	before := mustParse(t, readText(t, "testdata/usual.yaml"))
	after := mustEdit(t, before, atSwitch)
	diff := Diff(before, after)
	t.Chdir(t.TempDir())
	if err := os.WriteFile("c.yaml", before.Source().Data, 0o644); err != nil {
		t.Fatal(err)
	}
	git := exec.CommandContext(t.Context(), "git", "apply", "--verbose")
	git.Stdin = strings.NewReader(diff)
	if out, err := git.CombinedOutput(); err != nil || strings.Contains(string(out), "offset") || readText(t, "c.yaml") != textOf(after) {
		t.Errorf("git apply: %v: %s\n%s", err, out, diff)
	}
	if cr := mustParse(t, savings["CR"](textOf(before))); Diff(cr, mustEdit(t, cr, atSwitch)) != diff {
		t.Error("lines that end in CR gave another diff")
	}
	if diff := Diff(before, mustEdit(t, before, issuer.Fields{})); diff != "" {
		t.Errorf("no change gave the diff\n%s", diff)
	}
}

func TestSameBesidesFields(t *testing.T) {
	base := head + "  channel: stable\n  future: 1\n" + groupDoc("cp", "a.example.com", "{role: Master}")
	m := mustParse(t, base)
	if !SameBesidesFields(m, mustEdit(t, m, atSwitch)) || !SameBesidesFields(m, mustParse(t, strings.Replace(base, "stable", `"stable" # same`, 1))) {
		t.Error("our fields, a comment or quotes count as a difference")
	}
	for old, replacement := range map[string]string{
		"stable": "alpha", "future: 1": "future: 2", "Master": "Node", "name: cp": "name: other", "a.example.com": "b.example.com",
		"  future": "  kubeAPIServer: {apiAudiences: [a]}\n  future",
	} {
		if SameBesidesFields(m, mustParse(t, strings.ReplaceAll(base, old, replacement))) {
			t.Errorf("%q for %q went unnoticed", replacement, old)
		}
	}
}
