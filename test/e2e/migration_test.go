//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/test/lab"
	"issuer-migrate/test/lab/awsfront"
)

// applyArgs are those of a migration to the lab's store that replaces every pod with an OLD token.
func applyArgs(more ...string) []string {
	return append([]string{"apply", "--discovery-store", lab.DiscoveryStore, "--refresh", "all", "--yes"}, more...)
}

func TestMigration(t *testing.T) {
	inLab(t, lab.Options{AuditLog: true}, func(s *scenario) {
		// A call with this token would make the test an outside client, which holds up the drop.
		oldToken := s.newToken()
		review, err := s.lab.Client.AuthenticationV1().TokenReviews().Create(s.Context(),
			&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: oldToken}}, metav1.CreateOptions{})
		if err != nil || !review.Status.Authenticated {
			s.Fatalf("the old token is not valid to begin with: %v", err)
		}
		s.wantNoGroupLabel()
		workers, spec := s.lab.Workers(), s.clusterSpec()

		s.wantText(s.migrate(1, "rollback").Stderr, "no migration to roll back")
		s.wantText(s.migrate(1, "refresh").Stderr, "no migration is under way")
		plan := s.migrate(0, "plan", "--discovery-store", lab.DiscoveryStore, "--verbose")
		s.wantText(plan.Stdout, "--service-account-issuer="+lab.DefaultIssuer, "--service-account-issuer="+lab.DiscoveryIssuer)
		s.migrate(0, "apply", "--discovery-store", lab.DiscoveryStore)
		s.wantReplacements(0)
		if s.clusterSpec() != spec {
			s.Fatal("the spec changed without --yes")
		}

		began, stop := time.Now(), s.fillLogs()
		s.migrate(0, applyArgs()...)
		stop()
		s.wantCertificateChanged(began, time.Now())
		s.wantLogsRotated()
		s.wantMigrated()
		s.wantReplacements(9)
		if now := s.lab.Workers(); now[0].ID != workers[0].ID || now[1].ID != workers[1].ID {
			s.Error("a worker was replaced")
		}
		s.wantAccepted(oldToken, false)
		s.wantAccepted(s.newToken(), true)

		s.step("a pod assumes a role")
		s.check(s.lab.StartSTSCaller(s.Context(), "uploader", s.createRoleFor("uploader")))

		s.step("a second apply does nothing")
		spec = s.clusterSpec()
		s.migrate(0, applyArgs()...)
		s.wantReplacements(9)
		if s.clusterSpec() != spec {
			s.Error("the second apply changed the spec")
		}
		s.migrate(0, "verify")
		s.wantNoRejections(2000)
	})
}

// The cluster that `kops create cluster` makes, with every pause of kops.
func TestKopsDefaults(t *testing.T) {
	long(t)
	migrateIn(t, lab.Options{SingleControlPlane: true, KopsPace: true})
}

func TestDNSShape(t *testing.T) {
	long(t)
	migrateIn(t, lab.Options{DNS: true})
}

// migrateIn takes a lab through all stages with one command.
func migrateIn(t *testing.T, options lab.Options) {
	t.Helper()
	inLab(t, options, func(s *scenario) {
		if options.Kops != "" {
			s.wantText(s.kops("version", "--short"), options.Kops)
		}
		oldToken := s.newToken()
		s.migrate(0, applyArgs()...)
		s.wantMigrated()
		s.wantReplacements(3 * len(s.lab.Servers()))
		s.wantAccepted(oldToken, false)
		s.wantNoRejections(1000)
	})
}

// A system pod that is Ready, and that no restart cures, whose token every server rejects.
func TestSystemPodCannotAuthenticate(t *testing.T) {
	inLab(t, lab.Options{SingleControlPlane: true}, func(s *scenario) {
		oldToken := s.newToken()
		s.migrate(0, applyArgs("--until", "switch")...)
		s.apply(fmt.Sprintf(`
apiVersion: v1
kind: ServiceAccount
metadata: {name: metrics-agent, namespace: kube-system}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: metrics-agent, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: metrics-agent}
  template:
    metadata:
      labels: {app: metrics-agent}
    spec:
      serviceAccountName: metrics-agent
      containers:
      - name: agent
        image: %s
        args: [-name=metrics-agent, -token=/agent/token]
        volumeMounts:
        - {name: token, mountPath: /agent}
      volumes:
      - name: token
        projected:
          sources:
          - serviceAccountToken: {audience: not-this-cluster, path: token}
`, lab.Image("client")))
		s.awaitRejections("metrics-agent")

		blocked := s.migrate(3, applyArgs()...)
		s.wantText(blocked.Stdout, "kube-system/metrics-agent")
		s.wantIssuers(lab.DiscoveryIssuer, lab.DefaultIssuer)
		s.wantAccepted(oldToken, true)
		s.wantText(s.clusterSpec(), "additionalServiceAccountIssuers: - "+lab.DefaultIssuer)
		if counts := s.lab.Counts(); counts.Total().Rejected != counts["metrics-agent"].Rejected {
			s.Error("another workload had a request rejected")
		}
	})
}

// wantNoGroupLabel fails if a Node names its instance group, which those made by kOps 1.25 to 1.35 don't.
func (s *scenario) wantNoGroupLabel() {
	s.Helper()
	if nodes := s.kubectl("get", "nodes", "--selector", "kops.k8s.io/instancegroup", "-o", "name"); nodes != "" {
		s.Fatalf("these Nodes have the label of their group:\n%s", nodes)
	}
}

// newToken returns one that is bound to no pod.
func (s *scenario) newToken() string {
	s.Helper()
	return strings.TrimSpace(s.kubectl("create", "token", "default", "--namespace", lab.Namespace, "--duration", "2h"))
}

// wantAccepted fails unless each API server accepts the token, or each refuses it.
func (s *scenario) wantAccepted(token string, accepted bool) {
	s.Helper()
	for _, server := range s.lab.Servers() {
		if got := s.accepts(s.lab.ServerConfig(server), token); got != accepted {
			s.Errorf("the API server on %s accepts the token: got %t, want %t", server.ID, got, accepted)
		}
	}
}

// accepts tells an accepted token from a 401. Any other answer ends the scenario.
func (s *scenario) accepts(server *rest.Config, token string) bool {
	s.Helper()
	config := rest.AnonymousClientConfig(server)
	config.BearerToken = token
	client, err := kubernetes.NewForConfig(config)
	s.check(err)
	err = client.RESTClient().Get().AbsPath("/api").Do(s.Context()).Error()
	if !apierrors.IsUnauthorized(err) {
		s.check(err)
	}
	return err == nil
}

// clusterSpec is the Cluster's spec as kops has it, without the metadata.
func (s *scenario) clusterSpec() string {
	s.Helper()
	_, spec, found := strings.Cut(s.run("kops", "get", "cluster", "-o", "yaml"), "\nspec:\n")
	if !found {
		s.Fatal("kops printed no spec")
	}
	return spec
}

// replacements is how many instances have been terminated, other than by the lab's autoscaler.
func (s *scenario) replacements() int {
	return len(slices.DeleteFunc(s.lab.Instances(), func(i lab.Instance) bool { return !i.Terminated || i.Group == lab.AutoscaledGroup }))
}

func (s *scenario) wantReplacements(want int) {
	s.Helper()
	if got := s.replacements(); got != want {
		s.Errorf("%d instances have been replaced, want %d", got, want)
	}
}

// wantStage fails unless status reports the stage, and whether it is safe.
func (s *scenario) wantStage(stage string, safe bool, flags ...string) {
	s.Helper()
	s.awaitEndpoints()
	var status struct {
		Stage  string
		Safe   bool
		Checks issuer.Checks
	}
	s.decode(s.run("issuer-migrate", append([]string{"status", "-o", "json"}, flags...)...), &status)
	if status.Stage != stage || status.Safe != safe {
		s.Errorf("status says %s and safe = %t, want %s and %t: %v", status.Stage, status.Safe, stage, safe, inTheWay(status.Checks))
	}
}

// awaitEndpoints waits until no terminated server is an endpoint of the API. The living ones see to
// that every 10 s, and until then status can't tell that it has stopped.
func (s *scenario) awaitEndpoints() {
	s.Helper()
	s.eventually(time.Minute, func() error {
		slice, err := s.lab.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get(s.Context(), "kubernetes", metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, endpoint := range slice.Endpoints {
			if !slices.ContainsFunc(s.lab.Servers(), func(i lab.Instance) bool { return slices.Contains(endpoint.Addresses, i.IP) }) {
				return fmt.Errorf("%s is still an endpoint", endpoint.Addresses)
			}
		}
		return nil
	})
}

// wantHealthy fails unless kops validates the cluster, and has nothing to change or replace, and every server gets requests.
func (s *scenario) wantHealthy() {
	s.Helper()
	s.check(s.lab.Settle(s.Context()))
	for _, server := range s.lab.Servers() {
		if !s.options.DNS && !s.lab.InLoadBalancer(server.ID) {
			s.Errorf("the API server on %s is not in the load balancer", server.ID)
		}
	}
	s.kops("validate", "cluster")
	s.wantText(s.kops("update", "cluster"), "No changes need to be applied")
	s.wantText(s.kops("rolling-update", "cluster"), "No rolling-update required")
}

// wantMigrated fails unless the cluster is healthy on the lab's store alone.
func (s *scenario) wantMigrated() {
	s.Helper()
	s.wantIssuers(lab.DiscoveryIssuer)
	s.wantStage("drop", true)
	s.wantHealthy()
}

// createRoleFor makes a role that an account of the lab's namespace may assume with a token of the new issuer.
func (s *scenario) createRoleFor(account string) (arn string) {
	s.Helper()
	provider := strings.TrimPrefix(lab.DiscoveryIssuer, "https://")
	role, err := iam.NewFromConfig(s.lab.AWS).CreateRole(s.Context(), &iam.CreateRoleInput{
		RoleName: &account,
		AssumeRolePolicyDocument: aws.String(fmt.Sprintf(`{"Version": "2012-10-17", "Statement": [{
			"Effect": "Allow", "Action": "sts:AssumeRoleWithWebIdentity",
			"Principal": {"Federated": "arn:aws:iam::%s:oidc-provider/%s"},
			"Condition": {"StringEquals": {"%[2]s:sub": "system:serviceaccount:%s:%s"}}}]}`,
			awsfront.Account, provider, lab.Namespace, account)),
	})
	s.check(err)
	return *role.Role.Arn
}
