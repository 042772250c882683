package aws

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/test/lab/awsfront"
	"issuer-migrate/test/lab/moto"
)

var (
	motoURL string
	names   atomic.Int64

	clusterKey, secondKey, strangerKey = newKey(), newKey(), newKey()
)

func TestMain(m *testing.M) {
	server, err := moto.Start(context.Background(), nil)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer server.Stop()
	motoURL = server.URL
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey() jose.JSONWebKey {
	key := jose.JSONWebKey{Key: must(rsa.GenerateKey(rand.Reader, 2048)), Algorithm: "RS256", Use: "sig"}
	key.KeyID = base64.RawURLEncoding.EncodeToString(must(key.Thumbprint(crypto.SHA256)))
	return key
}

func keySet(keys ...jose.JSONWebKey) (set jose.JSONWebKeySet) {
	for _, key := range keys {
		set.Keys = append(set.Keys, key.Public())
	}
	return set
}

const subject = "system:serviceaccount:shop:web"

func sign(key jose.JSONWebKey, iss, sub, aud string, life time.Duration) string {
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, nil))
	return must(jwt.Signed(signer).Claims(jwt.Claims{Issuer: iss, Subject: sub, Audience: jwt.Audience{aud}, Expiry: jwt.NewNumericDate(time.Now().Add(life))}).Serialize())
}

func token(iss string) string { return sign(clusterKey, iss, subject, issuer.STSAudience, time.Hour) }

// world is an AWS account with a front of its own. All share one moto, and keep apart by names.
type world struct {
	*testing.T
	front   *awsfront.Front
	web     *http.Client // takes every https name to the front
	config  aws.Config
	options oidc.Options
	client  oidc.Clients
	site    oidc.Site
	s3      *s3.Client
	iam     *iam.Client
}

func newWorld(t *testing.T) *world { return newWorldIn(t, "eu-west-1", "eu-west-1") }

func newWorldIn(t *testing.T, clusterRegion, bucketRegion string) *world {
	t.Parallel()
	w := &world{T: t, web: &http.Client{}}
	w.front = awsfront.New(awsfront.Config{Upstream: motoURL, Client: w.web, SharedUpstream: true})
	plain, secure := httptest.NewServer(w.front), httptest.NewTLSServer(w.front)
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	transport := secure.Client().Transport.(*http.Transport).Clone()
	transport.TLSClientConfig.ServerName = "example.com"
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != plain.Listener.Addr().String() {
			address = secure.Listener.Addr().String()
		}
		return (&net.Dialer{}).DialContext(ctx, network, address)
	}
	w.web.Transport = transport

	w.config = aws.Config{
		Region: clusterRegion, BaseEndpoint: &plain.URL, HTTPClient: w.web,
		Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
		Retryer:     func() aws.Retryer { return retry.AddWithMaxBackoffDelay(retry.NewStandard(), time.Millisecond) },
	}
	w.site = newSite(bucketRegion)
	w.connect()
	return w
}

const otherAccount = "111122223333"

// as returns the same world to another caller.
func (w *world) as(caller awsfront.Caller) *world {
	other := *w
	other.config.Credentials = credentials.NewStaticCredentialsProvider(w.front.AddCaller(caller), "test", "")
	other.connect()
	return &other
}

// withKopsRole returns the same world with KOPS_AWS_ROLE_ARN set.
func (w *world) withKopsRole(arn string) *world {
	other := *w
	other.options.KopsRole = arn
	other.connect()
	return &other
}

// wait sets how long the clients wait for a change to show. At first they don't.
func (w *world) wait(timeout time.Duration) {
	w.options.PropagationTimeout = timeout
	w.connect()
}

func (w *world) connect() {
	w.options.PropagationTimeout = cmp.Or(w.options.PropagationTimeout, time.Nanosecond)
	w.client = oidc.New(w.config, w.options)
	w.iam = iam.NewFromConfig(w.config)
	w.s3 = s3.NewFromConfig(w.config, func(o *s3.Options) { o.Region, o.DisableLogOutputChecksumValidationSkipped = w.site.Store.Region, true })
}

func newSite(region string) oidc.Site {
	store := issuer.Store{Bucket: fmt.Sprint("bucket-", names.Add(1)), Prefix: "prod", Region: region}
	return oidc.Site{Issuer: store.URL(false), Store: store, Cluster: "prod.example.com", Keys: keySet(clusterKey), StateStores: []string{"s3://state/prod.example.com"}}
}

func (w *world) name() *string { return &w.site.Store.Bucket }

// rename adds to the name of the site's bucket.
func (w *world) rename(suffix string) {
	w.site.Store.Bucket += suffix
	w.site.Issuer = w.site.Store.URL(false)
}

// newBucket makes the bucket as AWS does today.
func (w *world) newBucket() {
	input := &s3.CreateBucketInput{Bucket: w.name()}
	if region := w.site.Store.Region; region != "us-east-1" {
		input.CreateBucketConfiguration = &types.CreateBucketConfiguration{LocationConstraint: types.BucketLocationConstraint(region)}
	}
	must(w.s3.CreateBucket(w.Context(), input))
}

// openBucket has ACLs off and no Block Public Access.
func (w *world) openBucket() {
	w.newBucket()
	must(w.s3.DeletePublicAccessBlock(w.Context(), &s3.DeletePublicAccessBlockInput{Bucket: w.name()}))
}

// oldBucket is as AWS made them before 2023.
func (w *world) oldBucket() {
	w.openBucket()
	must(w.s3.DeleteBucketOwnershipControls(w.Context(), &s3.DeleteBucketOwnershipControlsInput{Bucket: w.name()}))
}

func (w *world) setBlock(set types.PublicAccessBlockConfiguration) {
	must(w.s3.PutPublicAccessBlock(w.Context(), &s3.PutPublicAccessBlockInput{Bucket: w.name(), PublicAccessBlockConfiguration: &set}))
}

// block returns the bucket's four settings, such as "true true false false".
func (w *world) block() string {
	set := must(w.s3.GetPublicAccessBlock(w.Context(), &s3.GetPublicAccessBlockInput{Bucket: w.name()})).PublicAccessBlockConfiguration
	return fmt.Sprint(*set.BlockPublicAcls, *set.IgnorePublicAcls, *set.BlockPublicPolicy, *set.RestrictPublicBuckets)
}

func (w *world) blockAccount(settings ...string) {
	body := "<PublicAccessBlockConfiguration>"
	for _, name := range settings {
		body += "<" + name + ">true</" + name + ">"
	}
	request := must(http.NewRequestWithContext(w.Context(), http.MethodPut, *w.config.BaseEndpoint+"/v20180820/configuration/publicAccessBlock", strings.NewReader(body+"</PublicAccessBlockConfiguration>")))
	request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/s3/aws4_request")
	request.Header.Set("X-Amz-Account-Id", awsfront.Account)
	_ = must(w.web.Do(request)).Body.Close()
}

func (w *world) setEncryption(algorithm types.ServerSideEncryption) {
	must(w.s3.PutBucketEncryption(w.Context(), &s3.PutBucketEncryptionInput{Bucket: w.name(), ServerSideEncryptionConfiguration: &types.ServerSideEncryptionConfiguration{
		Rules: []types.ServerSideEncryptionRule{{ApplyServerSideEncryptionByDefault: &types.ServerSideEncryptionByDefault{SSEAlgorithm: algorithm}}},
	}}))
}

// setPolicy puts the statements, in which BUCKET stands for the bucket's ARN.
func (w *world) setPolicy(statements ...string) {
	policy := strings.ReplaceAll(`{"Version":"2012-10-17","Id":"ours","Statement":[`+strings.Join(statements, ",")+`]}`, "BUCKET", "arn:aws:s3:::"+*w.name())
	must(w.s3.PutBucketPolicy(w.Context(), &s3.PutBucketPolicyInput{Bucket: w.name(), Policy: &policy}))
}

func (w *world) policy() []string {
	return statementsOf(*must(w.s3.GetBucketPolicy(w.Context(), &s3.GetBucketPolicyInput{Bucket: w.name()})).Policy)
}

func statementsOf(policy string) (statements []string) {
	var parsed struct{ Statement []any }
	must(0, json.Unmarshal([]byte(policy), &parsed))
	for _, statement := range parsed.Statement {
		statements = append(statements, string(must(json.Marshal(statement))))
	}
	return statements
}

func (w *world) put(key, content string, acl types.ObjectCannedACL) {
	must(w.s3.PutObject(w.Context(), &s3.PutObjectInput{Bucket: w.name(), Key: &key, Body: strings.NewReader(content), ACL: acl}))
}

func (w *world) read(key string) string {
	out := must(w.s3.GetObject(w.Context(), &s3.GetObjectInput{Bucket: w.name(), Key: &key}))
	defer func() { _ = out.Body.Close() }()
	return string(must(io.ReadAll(out.Body)))
}

func (w *world) keys() (keys []string) {
	for _, object := range must(w.s3.ListObjectsV2(w.Context(), &s3.ListObjectsV2Input{Bucket: w.name()})).Contents {
		keys = append(keys, *object.Key)
	}
	return keys
}

// anonymous returns the status that a stranger gets for an object.
func (w *world) anonymous(key string) int {
	root := issuer.Store{Bucket: *w.name(), Region: w.site.Store.Region}
	response := must(w.web.Get(root.URL(false) + "/" + key))
	_ = response.Body.Close()
	return response.StatusCode
}

// rewriteAsKops makes kOps' calls to write both documents again: with a public ACL if
// the issuer is the store's URL and the bucket's policy is not public.
func (w *world) rewriteAsKops(s oidc.Site) {
	var acl types.ObjectCannedACL
	if s.Issuer == s.Store.URL(s.IPv6Only) {
		status, err := w.s3.GetBucketPolicyStatus(w.Context(), &s3.GetBucketPolicyStatusInput{Bucket: w.name()})
		if err != nil && !strings.Contains(err.Error(), "NoSuchBucketPolicy") {
			w.Fatal(err)
		}
		if err != nil || !*status.PolicyStatus.IsPublic {
			acl = types.ObjectCannedACLPublicRead
		}
	}
	if s.StateACL != "" {
		acl = types.ObjectCannedACL(s.StateACL)
	}
	must(w.s3.GetBucketLocation(w.Context(), &s3.GetBucketLocationInput{Bucket: w.name()}))
	must(w.s3.GetBucketEncryption(w.Context(), &s3.GetBucketEncryptionInput{Bucket: w.name()}))
	for _, path := range []string{issuer.DiscoveryPath, issuer.KeysPath} {
		must(w.s3.GetObjectAcl(w.Context(), &s3.GetObjectAclInput{Bucket: w.name(), Key: aws.String(s.Store.Key(path))}))
		w.put(s.Store.Key(path), w.read(s.Store.Key(path)), acl)
	}
}

func (w *world) preflight(s oidc.Site) issuer.Checks {
	_, checks := w.client.Publisher.Preflight(w.Context(), s)
	return checks
}

func (w *world) publish(s oidc.Site) []string {
	w.Helper()
	changes, checks, err := w.client.Publisher.Publish(w.Context(), s, false)
	if err != nil || checks.Blocked() {
		w.Fatalf("Publish: %v\n%s", err, show(checks))
	}
	return changes
}

func (w *world) deleteProvider() {
	must(w.iam.DeleteOpenIDConnectProvider(w.Context(), &iam.DeleteOpenIDConnectProviderInput{OpenIDConnectProviderArn: aws.String(providerARN(w.site))}))
}

// role makes a role and returns its name and ARN.
func (w *world) role(trust string) (name, arn string) {
	name = fmt.Sprint("role-", names.Add(1))
	return name, *must(w.iam.CreateRole(w.Context(), &iam.CreateRoleInput{RoleName: &name, Path: aws.String("/team/"), AssumeRolePolicyDocument: &trust})).Role.Arn
}

// works has STS, which fetches the documents for itself, accept a token of the site.
func (w *world) works(s oidc.Site) {
	w.Helper()
	_, arn := w.role(must(w.client.IAM.TrustPolicy(w.Context(), s.Issuer, "shop", "web")))
	checks := append(w.client.Prover.Prove(w.Context(), s, token("https://api.internal.prod.example.com")), w.client.Prover.AssumeRole(w.Context(), arn, token(s.Issuer))...)
	for _, id := range []string{"discovery.served", "discovery.provider", "sts.assume-role"} {
		w.expect(checks, id, issuer.Pass, "")
	}
}

// readOnly fails the test if do makes a call that changes anything.
func (w *world) readOnly(settings awsfront.Settings, do func()) {
	w.Helper()
	w.front.Set(settings)
	do()
	for call := range w.front.Stats().Calls {
		_, action, _ := strings.Cut(call, ":")
		if !strings.Contains(action, "Get") && !strings.HasPrefix(action, "Head") && !strings.HasPrefix(action, "List") {
			w.Errorf("called %s", call)
		}
	}
}

// expect wants a check with the ID and result, whose message or remedy has the text.
func (w *world) expect(checks issuer.Checks, id string, result issuer.Result, text string) {
	w.Helper()
	for _, check := range checks {
		if check.ID == id && check.Result == result && strings.Contains(check.Message+"\n"+check.Remedy, text) && (result == issuer.Pass || check.Remedy != "") {
			return
		}
	}
	w.Errorf("want %s to be %s with %q, got:\n%s", id, result, text, show(checks))
}

// expectFix wants every blocking check with the ID to carry the fix, and one to be there.
func (w *world) expectFix(checks issuer.Checks, id string, fix issuer.Fix) {
	w.Helper()
	blocking := slices.DeleteFunc(slices.Clone(checks), func(c issuer.Check) bool { return c.ID != id || !c.Blocks() })
	if len(blocking) == 0 || slices.ContainsFunc(blocking, func(c issuer.Check) bool { return c.Fix != fix }) {
		w.Errorf("want %s to block with the fix %+v, got %+v", id, fix, blocking)
	}
}

func flag(name string) issuer.Fix { return issuer.Check{}.WithFlag(name).Fix }

func show(checks issuer.Checks) (text string) {
	for _, check := range checks {
		text += fmt.Sprintf("  %s %s: %s -> %s\n", check.Result, check.ID, check.Message, check.Remedy)
	}
	return text
}

func faults(list ...awsfront.Fault) awsfront.Settings { return awsfront.Settings{Faults: list} }

func asJSON(value any) string { return string(must(json.Marshal(value))) }
