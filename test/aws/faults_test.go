package aws

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/test/lab/awsfront"
)

func (w *world) bucketWithPolicy() (statements []string) {
	w.newBucket()
	w.setPolicy(onlyTLS, logReader)
	w.site.AllowPublicPolicy = true
	return w.policy()
}

// Everything fails from the nth call on, for each n: that is also what a kill looks like to AWS.
func TestPublishCutShortLosesNoStatement(t *testing.T) {
	for _, kind := range []awsfront.Kind{awsfront.Deny, awsfront.ServerError, awsfront.LostReply} {
		t.Run(string(kind), func(t *testing.T) {
			w := newWorld(t)
			for n := 0; ; n++ {
				w.site = newSite("eu-west-1")
				before := w.bucketWithPolicy()
				w.front.Set(faults(awsfront.Fault{Kind: kind, Call: "*", After: n}))
				_, checks, err := w.client.Publisher.Publish(t.Context(), w.site, false)
				injected := w.front.Stats().Injected
				w.front.Set(awsfront.Settings{})
				if injected == 0 {
					if n < 15 {
						t.Fatalf("Publish made only %d calls: %v\n%s", n, err, show(checks))
					}
					return
				}
				if err == nil && !checks.Blocked() {
					t.Fatalf("call %d failed, and Publish saw nothing wrong", n+1)
				}
				if after := w.policy(); len(after) < 2 || !slices.Equal(after[:2], before) {
					t.Fatalf("call %d failed, and the policy became %q", n+1, after)
				}
				w.publish(w.site)
				if after := w.policy(); len(after) != 3 || !slices.Equal(after[:2], before) || w.client.Prover.Prove(t.Context(), w.site, token("x")).Blocked() {
					t.Fatalf("after call %d failed, a second run left the site unproven or the policy as %q", n+1, after)
				}
				w.deleteProvider() // Publish reads every provider, so each would add a call
			}
		})
	}
}

func TestDeniedCallNamesItsPermission(t *testing.T) {
	for call, permission := range map[string]string{
		"s3:GetBucketPolicy": "s3:GetBucketPolicy", "s3:GetBucketPolicyStatus": "s3:GetBucketPolicyStatus",
		"s3:GetPublicAccessBlock": "s3:GetBucketPublicAccessBlock", "s3:GetAccountPublicAccessBlock": "s3:GetAccountPublicAccessBlock",
		"s3:GetBucketEncryption": "s3:GetEncryptionConfiguration", "s3:GetBucketOwnershipControls": "s3:GetBucketOwnershipControls",
		"s3:GetObject": "s3:GetObject", "s3:HeadBucket": "s3:ListBucket", "iam:GetOpenIDConnectProvider": "iam:GetOpenIDConnectProvider",
		"s3:GetBucketLifecycle": "s3:GetLifecycleConfiguration",
		"s3:PutObject":          "s3:PutObject", "s3:PutPublicAccessBlock": "s3:PutBucketPublicAccessBlock", "s3:PutBucketPolicy": "s3:PutBucketPolicy",
	} {
		t.Run(call, func(t *testing.T) {
			w := newWorld(t)
			before := w.bucketWithPolicy()
			w.front.Set(faults(awsfront.Fault{Kind: awsfront.Deny, Call: call}))
			_, checks, err := w.client.Publisher.Publish(t.Context(), w.site, false)
			if said := fmt.Sprint(err, show(checks)); !strings.Contains(said, "Allow "+permission+" for") || err == nil && !checks.Blocked() {
				t.Errorf("Publish said: %s", said)
			}
			w.front.Set(awsfront.Settings{})
			if !slices.Equal(w.policy(), before) || w.block() != "true true true true" {
				t.Errorf("left the policy as %q, and Block Public Access as %s", w.policy(), w.block())
			}
		})
	}
}

func TestLostRepliesToEveryWrite(t *testing.T) {
	w := newWorld(t)
	w.site.CreateBucket = true
	var list []awsfront.Fault
	for _, call := range []string{"s3:CreateBucket", "s3:PutPublicAccessBlock", "s3:PutBucketPolicy", "s3:PutObject", "iam:CreateOpenIDConnectProvider"} {
		list = append(list, awsfront.Fault{Kind: awsfront.LostReply, Call: call, Count: 1})
	}
	w.front.Set(faults(list...))
	w.publish(w.site)
	if injected := w.front.Stats().Injected; injected != len(list) || len(w.policy()) != 1 {
		t.Errorf("%d faults, policy %q", injected, w.policy())
	}
	w.works(w.site)
}

func TestThrottlingOutlastsThreeAttempts(t *testing.T) {
	w := newWorld(t)
	w.openBucket()
	w.config.Retryer = nil
	w.wait(time.Minute)
	remote := awsfront.Remote(*w.config.BaseEndpoint)
	must(0, remote.Set(t.Context(), faults(
		awsfront.Fault{Kind: awsfront.Throttle, Call: "iam:CreateOpenIDConnectProvider", Count: 3},
		awsfront.Fault{Kind: awsfront.Throttle, Call: "s3:PutBucketPolicy", Count: 1},
		awsfront.Fault{Kind: awsfront.ServerError, Call: "s3:AnonymousGet", Count: 2},
	)))
	w.publish(w.site)
	if injected := must(remote.Stats(t.Context())).Injected; injected != 6 {
		t.Errorf("%d faults", injected)
	}
	w.works(w.site)
}

func TestIAMDelayIsWaitedOut(t *testing.T) {
	w := newWorld(t)
	w.openBucket()
	w.front.Set(awsfront.Settings{IAMDelay: time.Hour})
	_, checks, _ := w.client.Publisher.Publish(t.Context(), w.site, false)
	w.expect(checks, "discovery.provider", issuer.Fail, "no IAM OIDC provider")

	w.site = newSite("eu-west-1")
	w.openBucket()
	w.front.Set(awsfront.Settings{IAMDelay: time.Second})
	w.wait(time.Minute)
	w.publish(w.site)
	w.wait(0)
	w.works(w.site)
}

// meddler runs a function before the first request with a method.
type meddler struct {
	aws.HTTPClient
	method string
	meddle func()
}

func (m *meddler) Do(r *http.Request) (*http.Response, error) {
	if meddle := m.meddle; r.Method == m.method && meddle != nil {
		m.meddle = nil
		meddle()
	}
	return m.HTTPClient.Do(r)
}

func (w *world) meddle(do func()) {
	w.config.HTTPClient = &meddler{w.web, http.MethodPut, do}
	w.wait(time.Minute)
}

func TestStatementAddedMeanwhileIsKept(t *testing.T) {
	w := newWorld(t)
	w.openBucket()
	w.meddle(func() { w.setPolicy(logReader) })
	w.publish(w.site)
	if policy := w.policy(); len(policy) != 2 || !strings.Contains(policy[0], `"Logs"`) {
		t.Errorf("policy: %q", policy)
	}
}

func TestAPolicyReplacedAfterwardsIsNamedAsTheCause(t *testing.T) {
	w := newWorld(t)
	w.openBucket()
	w.config.HTTPClient = &meddler{w.web, http.MethodDelete, func() { w.setPolicy(logReader) }} // as the lock is given up
	w.connect()
	_, checks, _ := w.client.Publisher.Publish(t.Context(), w.site, false)
	w.expect(checks, "discovery.served", issuer.Fail, "has replaced the bucket's policy")
}

func TestKeysWrittenMeanwhileAreKept(t *testing.T) {
	w := newWorld(t)
	w.openBucket()
	key := w.site.Store.Key(issuer.KeysPath)
	w.meddle(func() { w.put(key, "theirs", "") })
	if _, _, err := w.client.Publisher.Publish(t.Context(), w.site, false); !strings.Contains(fmt.Sprint(err), "somebody else") || w.read(key) != "theirs" {
		t.Errorf("Publish: %v; the keys are %q", err, w.read(key))
	}
}

// blackHole is a network that drops every packet.
type blackHole struct{ attempts int }

func (b *blackHole) Do(r *http.Request) (*http.Response, error) {
	b.attempts++
	return nil, &url.Error{Op: r.Method, URL: r.URL.String(), Err: &net.OpError{Op: "dial", Net: "tcp", Err: os.ErrDeadlineExceeded}}
}

func TestAHostThatDropsPacketsIsNamedAndGivenUp(t *testing.T) {
	w, network := newWorld(t), &blackHole{}
	w.config.HTTPClient, w.config.Retryer = network, nil
	var said []string
	w.options.Progress = func(line string) { said = append(said, line) }
	w.connect()
	checks := w.preflight(w.site)
	silent := strings.TrimPrefix(*w.config.BaseEndpoint, "http://") + " doesn't answer"
	w.expect(checks, "permissions.aws", issuer.Unknown, silent)
	if network.attempts != 2 || len(said) != 1 || !strings.Contains(said[0], silent) {
		t.Errorf("%d attempts, and said %q", network.attempts, said)
	}
}
