//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudfront"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/test/lab"
	"issuer-migrate/test/lab/awsfront"
)

func TestAWSPrivateBucketBehindACDN(t *testing.T) {
	long(t)
	inLab(t, lab.Options{Spec: "cloudLabels: {team: shop}"}, func(s *scenario) {
		m := s.moveTo(issuer.Store{Bucket: "lab-private", Prefix: "prod", Region: lab.Region})
		target := []string{"--discovery-store=" + m.store.String(), "--create-bucket"}
		with := func(args ...string) []string { return append(args, target...) }
		distributions := func() (urls []string) {
			list, err := cloudfront.NewFromConfig(s.lab.AWS).ListDistributions(s.Context(), &cloudfront.ListDistributionsInput{})
			s.check(err)
			for _, item := range list.DistributionList.Items {
				urls = append(urls, "https://"+*item.DomainName)
			}
			return urls
		}
		s.lab.Front.BlockPublicAccess(awsfront.Account)

		s.step("the account rules out a public bucket")
		s.wantText(s.migrate(3, with("apply", "--yes")...).Stdout, "discovery.account", "--create-cdn")
		s.wantText(s.migrate(0, with("plan", "--create-cdn", "-o", "json")...).Stdout, "CloudFront distribution", "aws.account")

		s.step("a run is killed while CloudFront deploys")
		s.lab.Front.Set(awsfront.Settings{DeployDelay: time.Hour})
		killed := s.start("issuer-migrate", with("apply", "--create-cdn", "--yes")...)
		s.eventually(3*time.Minute, func() error {
			if s.lab.Front.Stats().Calls["cloudfront:GetDistribution"] == 0 {
				return fmt.Errorf("it doesn't wait for a distribution yet")
			}
			return nil
		})
		s.check(killed.Process.Kill())
		killed.wait()
		s.wantIssuers(lab.DefaultIssuer)

		s.step("the same command carries on")
		s.lab.Front.Set(awsfront.Settings{})
		s.migrate(0, with("apply", "--create-cdn", "--yes", "--refresh=all", "--wait=5m")...)
		made := distributions()
		if len(made) != 1 {
			s.Fatalf("the distributions are %q", made)
		}
		s.wantIssuers(made[0])
		s.wantHealthy()
		if status := m.fetch(m.store.URL(false), issuer.KeysPath); status != http.StatusForbidden {
			s.Errorf("the bucket gives a stranger %d", status)
		}

		s.step("a pod assumes a role")
		m.startCaller(made[0])
		m.wantAssumed(userCaller)
		s.wantNoRejections(1000)
	})
}

// handMadeIssuer is at a form of S3's URL that kOps never derives.
const handMadeBucket, handMadeIssuer = "lab-legacy", "https://lab-legacy.s3.amazonaws.com/own"

func TestAWSMoveFromHandMadeIRSAAndCleanup(t *testing.T) {
	long(t)
	inLab(t, lab.Options{Spec: "kubeAPIServer: {serviceAccountIssuer: " + handMadeIssuer + "}"}, func(s *scenario) {
		m := s.moveTo(issuer.Store{})
		m.publishByHand()
		m.startCaller(handMadeIssuer)

		s.step("the move assumes the role that is in use")
		moved := s.migrate(0, "apply", "--discovery-store="+lab.DiscoveryStore, "--yes", "--allow-role-edits", "--refresh=all")
		s.wantText(moved.Stderr, "assuming "+arnOfRole(userRole))
		s.wantMigrated()
		m.wantAssumed(userCaller)

		s.step("cleanup lists, and leaves what a role trusts")
		s.wantText(s.migrate(3, "cleanup", "--yes").Stdout, "cleanup.roles", userRole)
		s.wantText(s.migrate(2, "cleanup", "--allow-role-edits", "--detailed-exitcode").Stdout, "delete IAM OIDC provider", "delete the documents in s3://"+handMadeBucket+"/own", "delete the record")
		if err := m.assume(handMadeIssuer); err != nil {
			s.Fatalf("before the cleanup, the old issuer is refused: %v", err)
		}

		s.step("after the cleanup only the new issuer assumes it")
		s.wantText(s.migrate(0, "cleanup", "--allow-role-edits", "--yes").Stdout, "Report on ", "the stage drop", "bucket "+handMadeBucket+" stays")
		if old, next := m.assume(handMadeIssuer), m.assume(lab.DiscoveryIssuer); old == nil || next != nil || strings.Contains(m.trust(userRole), handMadeBucket) {
			s.Errorf("the old issuer gets %v, the new one %v, and the role has %s", old, next, m.trust(userRole))
		}
		if status := m.fetch(handMadeIssuer, "keys.json"); status == http.StatusOK {
			s.Error("the old keys are still served")
		}
		if left := s.kubectl("-n", "kube-system", "get", "configmap,lease", "-o", "name"); strings.Contains(left, "/issuer-migrate\n") {
			s.Errorf("the record or the lock is left:\n%s", left)
		}
		s.wantText(s.migrate(0, "cleanup", "--yes").Stdout, "Nothing to remove")
		m.wantAssumed(userCaller)
		s.wantHealthy()
		s.wantNoRejections(1000)
	})
}

func TestAWSMoveThatTheOrganizationForbids(t *testing.T) {
	long(t)
	inLab(t, lab.Options{IRSA: true}, func(s *scenario) {
		m := s.moveTo(issuer.Store{})
		m.startCaller(lab.LegacyIssuer)
		s.lab.Front.Set(awsfront.Settings{ResourceControlPolicy: `{"Statement":{"Effect":"Deny","Principal":"*","Action":"sts:AssumeRoleWithWebIdentity",
			"Resource":"*","Condition":{"Null":{"` + strings.TrimPrefix(lab.LegacyIssuer, "https://") + `:sub":"true"}}}}`})

		for _, step := range []string{"the switch stops after one server", "and so does the next run"} {
			s.step("%s", step)
			s.wantText(s.migrate(3, "apply", "--discovery-store="+lab.DiscoveryStore, "--yes", "--allow-role-edits").Stdout,
				"sts.assume-role", "explicit deny in a resource control policy", "issuer-migrate rollback")
			var signers []string
			for _, server := range s.lab.Servers() {
				signers = append(signers, server.Issuers[0])
			}
			if slices.Sort(signers); !slices.Equal(signers, []string{lab.DiscoveryIssuer, lab.LegacyIssuer, lab.LegacyIssuer}) {
				s.Fatalf("the servers sign with %q", signers)
			}
		}
		s.wantText(s.migrate(3, "cleanup", "--yes", "--allow-role-edits").Stdout, "cleanup.stage")

		s.step("the way back, and the cleanup of the target")
		s.migrate(0, "rollback", "--to-stage=initial", "--refresh=all", "--yes")
		s.migrate(0, "cleanup", "--yes", "--allow-role-edits")
		if status := m.fetch(lab.DiscoveryIssuer, issuer.KeysPath); status != http.StatusForbidden || strings.Contains(m.trust(userRole), "lab-discovery") {
			s.Errorf("the target's keys give %d, and the role has %s", status, m.trust(userRole))
		}
		s.check(m.assume(lab.LegacyIssuer))
		s.wantHealthy()
		s.wantNoRejections(1000)
	})
}

// publishByHand sets IRSA up as people did before kOps could.
func (m bucketMove) publishByHand() {
	document, err := json.Marshal(map[string]any{
		"issuer": handMadeIssuer, "jwks_uri": handMadeIssuer + "/keys.json",
		"response_types_supported": []string{"id_token"}, "subject_types_supported": []string{"public"}, "id_token_signing_alg_values_supported": []string{"RS256"},
	})
	m.check(err)
	for path, content := range map[string]string{issuer.DiscoveryPath: string(document), "keys.json": m.kubectl("get", "--raw", "/openid/v1/jwks")} {
		_, err := m.s3.PutObject(m.Context(), &s3.PutObjectInput{
			Bucket: aws.String(handMadeBucket), Key: aws.String("own/" + path), Body: strings.NewReader(content), ACL: types.ObjectCannedACLPublicRead,
		})
		m.check(err)
	}
	_, err = m.iam.CreateOpenIDConnectProvider(m.Context(), &iam.CreateOpenIDConnectProviderInput{Url: aws.String(handMadeIssuer), ClientIDList: []string{issuer.STSAudience}})
	m.check(err)
}

// assume exchanges a token of the issuer, signed with the cluster's key, for the user's role.
func (m bucketMove) assume(issuerURL string) error {
	token, err := m.lab.Sign(m.Context(), map[string]any{
		"iss": issuerURL, "sub": "system:serviceaccount:" + lab.Namespace + ":" + userCaller, "aud": issuer.STSAudience, "exp": time.Now().Add(time.Hour).Unix(),
	})
	m.check(err)
	_, err = sts.NewFromConfig(m.lab.AWS).AssumeRoleWithWebIdentity(m.Context(), &sts.AssumeRoleWithWebIdentityInput{
		RoleArn: aws.String(arnOfRole(userRole)), RoleSessionName: aws.String("test"), WebIdentityToken: &token,
	})
	return err
}
