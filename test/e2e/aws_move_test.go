//go:build e2e

package e2e

import (
	"crypto/md5"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/test/lab"
	"issuer-migrate/test/lab/awsfront"
)

// Each of the two callers has a role: kOps manages one, and the user the other.
const (
	kopsCaller, kopsRole = "by-kops", "by-kops." + lab.Namespace + ".sa." + lab.ClusterName
	userCaller, userRole = "by-user", "by-user"

	kopsRoleSpec = `
iam:
  serviceAccountExternalPermissions:
  - name: ` + kopsCaller + `
    namespace: ` + lab.Namespace + `
    aws:
      inlinePolicy: '[{"Effect":"Allow","Action":"s3:ListAllMyBuckets","Resource":"*"}]'
`
)

// bucketMove is a cluster with IRSA on its way to another bucket.
type bucketMove struct {
	*scenario
	store issuer.Store
	s3    *s3.Client
	iam   *iam.Client
}

func (s *scenario) moveTo(store issuer.Store) bucketMove {
	return bucketMove{s, store, s3.NewFromConfig(s.lab.AWS), iam.NewFromConfig(s.lab.AWS)}
}

func TestAWSMoveBetweenBuckets(t *testing.T) {
	long(t)
	inLab(t, lab.Options{IRSA: true, Spec: kopsRoleSpec}, func(s *scenario) {
		m := s.moveTo(issuer.Store{Bucket: "lab-moved", Prefix: "prod", Region: lab.Region})
		target, next := "--discovery-store="+m.store.String(), m.store.URL(false)
		m.prepare()

		s.step("a bucket as AWS makes it blocks before any roll")
		s.wantText(s.migrate(3, "apply", target, "--yes").Stdout, "discovery.public", "--allow-public-policy")
		s.wantIssuers(lab.LegacyIssuer)
		out := s.TempDir()
		s.migrate(0, "publish", target, "--out", out)
		if status := m.fetch(next, issuer.KeysPath); status != http.StatusForbidden {
			s.Fatalf("after publish --out, the keys give %d", status)
		}

		s.step("roles that trust only the old issuer block the switch")
		s.wantText(s.migrate(3, "apply", target, "--yes", "--allow-public-policy").Stdout,
			"roles.trust", kopsRole, "role "+userRole, strings.TrimPrefix(next, "https://")+`:sub":"system:serviceaccount:shop:by-user"`)
		s.wantIssuers(lab.LegacyIssuer, next)
		s.wantText(s.migrate(3, "apply", "--yes", "--allow-role-edits", "--until=switch").Stdout, "roles.lifecycle", "IAMRole=ExistsAndWarnIfChanges")

		s.step("the switch")
		s.lab.Front.Set(awsfront.Settings{IAMDelay: 3 * time.Second})
		s.migrate(0, "apply", "--yes", "--allow-role-edits", "--until=switch", "--waive=roles.lifecycle")
		s.wantIssuers(next, lab.LegacyIssuer)
		m.wantAdopted(out)
		s.wantText(s.kops("update", "cluster"), "IAMRole/"+kopsRole) // what the override holds back

		s.step("pods with tokens of both issuers assume both roles")
		s.kubectl("-n", lab.Namespace, "scale", "deployment", kopsCaller, userCaller, "--replicas=2")
		s.kubectl("-n", lab.Namespace, "rollout", "status", "deployment", kopsCaller, userCaller, "--timeout=2m")
		m.wantAssumed(kopsCaller, userCaller)
		s.wantText(s.migrate(0, "verify", "--verbose", "--role-arn", arnOfRole(userRole), "--service-account", "shop/"+userCaller).Stdout, "pass sts.assume-role")
		s.wantText(s.migrate(3, "verify", "--role-arn", arnOfRole(kopsRole), "--service-account", "shop/"+userCaller).Stdout, "doesn't trust system:serviceaccount:shop:by-user")

		s.step("the drop")
		s.wantText(s.migrate(0, "apply", "--yes", "--refresh=all").Stdout,
			"issuer-migrate cleanup", "sts:AssumeRoleWithWebIdentity", "issuer-migrate enable addon-roles", "issuer-migrate enable webhook")
		s.wantIssuers(next)
		s.wantText(s.kops("update", "cluster"), "No changes need to be applied")
		if user, kops := m.trust(userRole), m.trust(kopsRole); !strings.Contains(user, "lab-legacy") || strings.Contains(kops, "lab-legacy") {
			s.Errorf("want the old issuer left in the user's role only:\n%s\n%s", user, kops)
		}
		if status := m.fetch(lab.LegacyIssuer, issuer.KeysPath); status != http.StatusOK {
			s.Errorf("the old keys give %d", status)
		}
		m.wantAssumed(kopsCaller, userCaller)

		s.step("a key rotation stops publish, and what kOps then writes is still public")
		s.kops("create", "keypair", "service-account")
		s.wantText(s.migrate(3, "publish", "--yes").Stdout, "keys.rotation")
		s.kops("update", "cluster", "--yes", "--create-kube-config=false")
		if m.writtenByUs(issuer.KeysPath) {
			s.Error("kOps did not rewrite the keys")
		}
		m.wantAssumed(kopsCaller, userCaller)
		s.wantNoRejections(1000)
	})
}

func arnOfRole(name string) string { return "arn:aws:iam::" + awsfront.Account + ":role/" + name }

// prepare makes the new bucket and the user's role, and starts the callers.
func (m bucketMove) prepare() {
	_, err := m.s3.CreateBucket(m.Context(), &s3.CreateBucketInput{Bucket: &m.store.Bucket})
	m.check(err)
	m.check(m.lab.StartSTSCaller(m.Context(), kopsCaller, arnOfRole(kopsRole)))
	m.startCaller(lab.LegacyIssuer)
}

// startCaller makes the user's role for an issuer, and starts a pod that assumes it.
func (m bucketMove) startCaller(issuerURL string) {
	_, err := m.iam.CreateRole(m.Context(), &iam.CreateRoleInput{RoleName: aws.String(userRole), AssumeRolePolicyDocument: aws.String(fmt.Sprintf(
		`{"Version":"2012-10-17","Statement":{"Effect":"Allow","Action":"sts:AssumeRoleWithWebIdentity","Principal":{"Federated":"arn:aws:iam::%s:oidc-provider/%s"},
		"Condition":{"StringEquals":{"%[2]s:sub":"system:serviceaccount:shop:by-user","%[2]s:aud":"sts.amazonaws.com"}}}}`,
		awsfront.Account, strings.TrimPrefix(issuerURL, "https://")))})
	m.check(err)
	m.check(m.lab.StartSTSCaller(m.Context(), userCaller, arnOfRole(userRole)))
}

// wantAssumed waits for more attempts of the callers, and fails if any has ever gone wrong.
func (m bucketMove) wantAssumed(callers ...string) {
	m.Helper()
	before := m.lab.Counts()
	for _, name := range callers {
		m.eventually(time.Minute, func() error {
			if count := m.lab.Counts()[name]; count.Accepted < before[name].Accepted+6 || count.Rejected+count.Failed > 0 {
				return fmt.Errorf("%s: %+v", name, count)
			}
			return nil
		})
	}
}

// wantAdopted checks that kOps' update left the provider and the documents as they
// were published, and that these are the files of `publish --out`.
func (m bucketMove) wantAdopted(out string) {
	m.Helper()
	for call := range m.lab.Front.Stats().Calls {
		if strings.Contains(call, "OpenIDConnect") && !strings.HasPrefix(call, "iam:Get") && !strings.HasPrefix(call, "iam:List") {
			m.Errorf("the provider was changed by %s", call)
		}
	}
	for _, path := range []string{issuer.DiscoveryPath, issuer.KeysPath} {
		file, err := os.ReadFile(filepath.Join(out, path))
		m.check(err)
		if head := m.head(path); !m.writtenByUs(path) || aws.ToString(head.ETag) != fmt.Sprintf(`"%x"`, md5.Sum(file)) {
			m.Errorf("%s was rewritten, or differs from that of publish --out", path)
		}
	}
}

func (m bucketMove) head(path string) *s3.HeadObjectOutput {
	head, err := m.s3.HeadObject(m.Context(), &s3.HeadObjectInput{Bucket: &m.store.Bucket, Key: aws.String(m.store.Key(path))})
	m.check(err)
	return head
}

// writtenByUs goes by the content type, which kOps doesn't set.
func (m bucketMove) writtenByUs(path string) bool {
	return aws.ToString(m.head(path).ContentType) == "application/json"
}

func (m bucketMove) trust(role string) string {
	out, err := m.iam.GetRole(m.Context(), &iam.GetRoleInput{RoleName: &role})
	m.check(err)
	policy, err := url.PathUnescape(aws.ToString(out.Role.AssumeRolePolicyDocument))
	m.check(err)
	return policy
}

// fetch returns the status of an anonymous request for a document.
func (m bucketMove) fetch(issuerURL, path string) int {
	response, err := http.Get(issuerURL + "/" + path)
	m.check(err)
	m.check(response.Body.Close())
	return response.StatusCode
}
