package cluster

import (
	"context"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

const harmlessWorkload = `apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: meshed}
spec:
  serviceAccountName: gateway
  containers: [{name: app, image: none}]
  volumes:
  - name: tokens
    projected:
      sources:
      - serviceAccountToken: {path: a}
      - serviceAccountToken: {path: b, audience: istio-ca}
      - serviceAccountToken: {path: c, audience: sts.amazonaws.com}
      - serviceAccountToken: {path: d, audience: ` + testcluster.Audience + `}`

const verifiedWorkloads = `apiVersion: v1
kind: Pod
metadata:
  namespace: shop
  name: web-abc-1
  labels: {pod-template-hash: abc}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-abc, uid: u, controller: true}]
spec:
  serviceAccountName: default
  containers: [{name: app, image: none}]
  volumes:
  - {name: vault, projected: {sources: [{serviceAccountToken: {path: a, audience: vault}}]}}
  - {name: secrets, csi: {driver: secrets.example.com}}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {namespace: shop, name: web-old, ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: u, controller: true}]}
spec:
  replicas: 0
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      serviceAccountName: default
      containers: [{name: app, image: none}]
      volumes: [{name: old, projected: {sources: [{serviceAccountToken: {path: a, audience: retired}}]}}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {namespace: shop, name: nightly}
spec:
  schedule: "@daily"
  jobTemplate:
    spec:
      template:
        metadata: {labels: {azure.workload.identity/use: "true"}}
        spec:
          restartPolicy: Never
          serviceAccountName: default
          containers: [{name: app, image: none}]
          volumes:
          - {name: vault, projected: {sources: [{serviceAccountToken: {path: a, audience: vault}}]}}
          - {name: odd, projected: {sources: [{serviceAccountToken: {path: a, audience: "*[x"}}]}}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: secrets.example.com}
spec: {tokenRequests: [{audience: ""}, {audience: //iam.googleapis.com/projects/1/providers/kops}]}`

func TestVerifiersAreNamedWithTheirWorkloads(t *testing.T) {
	c := testcluster.Start(t, testcluster.Options{AuditPolicy: audit.TemporaryPolicy})
	c.AddAccount(t, "shop", "gateway")
	connect := func(config *rest.Config) *Cluster {
		cluster, err := New(c.WithNodeLogs(config), nil)
		if err != nil {
			t.Fatal(err)
		}
		return cluster
	}
	admin := connect(c.Config)
	servers, err := admin.Servers(t.Context()) // which fetches the discovery document itself
	if err != nil {
		t.Fatal(err)
	}
	search := Search{Outgoing: testcluster.Old, Incoming: testcluster.New, Servers: servers}

	createAll(t, c, harmlessWorkload)
	if checks, _ := admin.Verifiers(t.Context(), search, nil); len(checks) != 1 || checks[0].Result != issuer.Pass || !strings.Contains(checks[0].Message, "may leave those out") {
		t.Errorf("with no verifier, and a policy that is not known: %+v", checks)
	}
	search.AuditPolicy = func(context.Context, string) string { return audit.TemporaryPolicy }
	if checks, _ := admin.Verifiers(t.Context(), search, nil); len(checks) != 1 || !strings.HasSuffix(checks[0].Message, "show no caller of the discovery paths") {
		t.Errorf("with no verifier: %+v", checks)
	}

	createAll(t, c, verifiedWorkloads)
	gateway := rest.AnonymousClientConfig(c.Config)
	gateway.BearerToken = site{Cluster: c}.mint(t, "shop", "gateway")
	for _, config := range []*rest.Config{gateway, c.User(t, "partner", "system:masters")} {
		if err := kubernetes.NewForConfigOrDie(config).RESTClient().Get().AbsPath("/" + issuer.KeysPath).Do(t.Context()).Error(); err != nil {
			t.Fatal(err)
		}
	}
	want := map[string]string{
		"vault":                      "go to CronJob shop/nightly, Deployment shop/web;",
		"api://AzureADTokenExchange": "go to CronJob shop/nightly;",
		"__x":                        `"*[x" go to CronJob shop/nightly;`,
		"shop/gateway":               "the account of BarePod shop/meshed,",
		"partner":                    "partner fetches",

		"//iam.googleapis.com/projects/1/providers/kops": "go to CSIDriver secrets.example.com, Deployment shop/web;",
	}
	checks, callers := admin.Verifiers(t.Context(), search, nil)
	withoutLogs := search
	withoutLogs.SkipServerLogs = true
	if again, _ := admin.Verifiers(t.Context(), withoutLogs, callers); len(callers) == 0 || len(again) != len(checks) {
		t.Errorf("once the logs are gone, %d callers are remembered, and it names %v", len(callers), again)
	}
	if len(checks) != len(want) {
		t.Errorf("got %d findings, want %d: %+v", len(checks), len(want), checks)
	}
	for _, found := range checks {
		text := want[found.Subject]
		if text == "" || !strings.Contains(found.Message, text) || found.Result != issuer.Fail || found.Fix.Action != issuer.Consent || !strings.Contains(found.Remedy, testcluster.New) {
			t.Errorf("got %+v, want %q", found, text)
		}
		waiver, err := issuer.ParseWaiver(check.VerifiersOutside + "=" + found.Subject)
		if lifted := slices.DeleteFunc(slices.Clone(checks), func(c issuer.Check) bool { return !waiver.Lifts(c) }); err != nil || len(lifted) != 1 {
			t.Errorf("the waiver of %s lifts %+v (%v)", found.Subject, lifted, err)
		}
	}

	// Whoever fetches the keys gets a new one by itself.
	checks, _ = admin.Verifiers(t.Context(), Search{Keys: &KeySearch{}, Servers: servers}, nil)
	if len(checks) != len(want)-len(callers) || !checks.Blocked() || !strings.Contains(checks[0].Message, "a copy of the keys") {
		t.Errorf("in a rotation: %+v", checks)
	}

	checks, _ = connect(c.User(t, "nobody")).Verifiers(t.Context(), search, nil)
	if !checks.Blocked() || slices.ContainsFunc(checks, func(c issuer.Check) bool { return c.Result == issuer.Pass }) {
		t.Errorf("with no rights: %+v", checks)
	}
}

func TestAnonymousCallersAreToldApartByProgram(t *testing.T) {
	subject := func(agent, address string) string {
		return callerSubject(audit.Visitor{User: "system:anonymous", Agent: agent, Address: address})
	}
	if a, b, c := subject("vault/1.1", "10.0.0.1"), subject("vault/1.2", "10.0.0.2"), subject("other/1.1", "10.0.0.1"); a != "anonymous/vault" || a != b || a == c {
		t.Errorf("got %s, %s and %s", a, b, c)
	}
}
