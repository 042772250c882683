package aws

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/test/lab/awsfront"
)

const (
	onlyTLS      = `{"Sid":"TLS","Effect":"Deny","Principal":"*","Action":"s3:*","Resource":["BUCKET","BUCKET/*"],"Condition":{"Bool":{"aws:SecureTransport":false}}}`
	logReader    = `{"Sid":"Logs","Effect":"Allow","Principal":{"AWS":"arn:aws:iam::111122223333:root"},"Action":"s3:GetObject","Resource":"BUCKET/logs/${aws:username}/<a&b>/*"}`
	publicAssets = `{"Sid":"Assets","Effect":"Allow","Principal":"*","Action":"s3:GetObject","Resource":"BUCKET/assets/*"}`
	worldWrites  = `{"Sid":"Uploads","Effect":"Allow","Principal":"*","Action":"s3:*","Resource":"BUCKET/*"}`
	accessPoints = `{"Effect":"Allow","Principal":{"AWS":"*"},"Action":"*","Resource":"BUCKET/*","Condition":{"StringEquals":{"s3:DataAccessPointAccount":"` + awsfront.Account + `"}}}`
	needsKMSKey  = `{"Sid":"OurKey","Effect":"Deny","Principal":"*","Action":"s3:PutObject","Resource":"BUCKET/*","Condition":{"Null":{"s3:x-amz-server-side-encryption-aws-kms-key-id":"true"}}}`
	cdnHost      = "oidc.example.com"
)

func denyUnless(action, condition string) string {
	return `{"Sid":"Fence","Effect":"Deny","Principal":"*","Action":"` + action + `","Resource":"BUCKET/*","Condition":` + condition + `}`
}

// serveAt sets up a CDN of the user's own. Its statement joins the given ones as the bucket's policy.
func (w *world) serveAt(host string, statements ...string) {
	w.front.Set(awsfront.Settings{CDNs: map[string]string{host: *w.name()}})
	w.setPolicy(append(statements, `{"Effect":"Allow","Principal":{"Service":"cloudfront.amazonaws.com"},"Action":"s3:GetObject","Resource":"BUCKET/*",
		"Condition":{"StringEquals":{"AWS:SourceArn":"`+awsfront.CDNSource(host)+`"}}}`)...)
}

func (w *world) behindCDN(statements ...string) {
	w.site.Issuer = "https://" + cdnHost + "/prod"
	w.serveAt(cdnHost, statements...)
}

func (w *world) setLifecycle(rules ...types.LifecycleRule) {
	for i := range rules {
		rules[i].ID, rules[i].Status = aws.String(fmt.Sprint("rule-", i)), cmp.Or(rules[i].Status, types.ExpirationStatusEnabled)
	}
	must(w.s3.PutBucketLifecycleConfiguration(w.Context(), &s3.PutBucketLifecycleConfigurationInput{
		Bucket: w.name(), LifecycleConfiguration: &types.BucketLifecycleConfiguration{Rules: rules},
	}))
}

func under(prefix string) *types.LifecycleRuleFilter {
	return &types.LifecycleRuleFilter{Prefix: &prefix}
}

var inAMonth = &types.LifecycleExpiration{Days: aws.Int32(30)}

func TestBucketsThatEndReadable(t *testing.T) {
	today := func(w *world) { w.newBucket(); w.site.AllowPublicPolicy = true }
	create := func(w *world) { w.site.CreateBucket = true }
	for name, c := range map[string]struct {
		regions []string // the cluster's and the bucket's
		prepare func(*world)
		byACL   bool
		block   string
	}{
		"as made today, with consent": {prepare: today, block: "true true false false"},
		"made by us":                  {prepare: create, block: "true true false false"},
		"made by us in us-east-1":     {regions: []string{"eu-west-1", "us-east-1"}, prepare: create},
		"another region":              {regions: []string{"us-east-1", "ap-southeast-2"}, prepare: today},
		"China":                       {regions: []string{"cn-north-1", "cn-northwest-1"}, prepare: create},
		"GovCloud":                    {regions: []string{"us-gov-west-1", "us-gov-east-1"}, prepare: today},
		"European Sovereign Cloud":    {regions: []string{"eusc-de-east-1", "eusc-de-east-1"}, prepare: create},
		"account-regional":            {prepare: func(w *world) { create(w); w.rename("-" + awsfront.Account + "-eu-west-1-an") }},
		"old, with ACLs":              {prepare: (*world).oldBucket, byACL: true},
		"old, account blocks policies": {byACL: true, prepare: func(w *world) {
			w.oldBucket()
			w.blockAccount("BlockPublicPolicy", "RestrictPublicBuckets")
		}},
		"old, account blocks ACLs":      {prepare: func(w *world) { w.oldBucket(); w.blockAccount("BlockPublicAcls", "IgnorePublicAcls") }},
		"old, public for other objects": {prepare: func(w *world) { w.oldBucket(); w.setPolicy(publicAssets) }},
		"old, with KOPS_STATE_S3_ACL":   {prepare: func(w *world) { w.oldBucket(); w.site.StateACL = "bucket-owner-full-control" }},
		"old, documents left private by kOps": {byACL: true, prepare: func(w *world) {
			w.oldBucket()
			w.put(w.site.Store.Key(issuer.KeysPath), string(must(oidc.Files(w.site))[issuer.KeysPath]), "")
			w.put(w.site.Store.Key(issuer.DiscoveryPath), `{"issuer":"https://api.internal.prod.example.com"}`, "")
		}},
		"documents left encrypted with KMS": {prepare: func(w *world) {
			w.openBucket()
			w.setEncryption(types.ServerSideEncryptionAwsKms)
			w.put(w.site.Store.Key(issuer.KeysPath), string(must(oidc.Files(w.site))[issuer.KeysPath]), "")
			w.setEncryption(types.ServerSideEncryptionAes256)
		}},
		"a policy of its own":                       {prepare: func(w *world) { today(w); w.setPolicy(onlyTLS, logReader) }},
		"delegated to access points":                {prepare: func(w *world) { today(w); w.setPolicy(accessPoints) }},
		"ACLs off, with the one ACL that they take": {prepare: func(w *world) { today(w); w.site.StateACL = "bucket-owner-full-control" }},
		"S3_ENDPOINT is our own":                    {prepare: func(w *world) { today(w); w.site.S3Endpoint, w.site.S3Region = *w.config.BaseEndpoint, "eu-west-1" }},
		"lifecycle rules for other things": {prepare: func(w *world) {
			today(w)
			w.setLifecycle(
				types.LifecycleRule{Filter: under("logs/"), Expiration: inAMonth},
				types.LifecycleRule{Filter: under(""), Expiration: inAMonth, Status: types.ExpirationStatusDisabled},
				types.LifecycleRule{Filter: &types.LifecycleRuleFilter{Tag: &types.Tag{Key: aws.String("temporary"), Value: aws.String("yes")}}, Expiration: inAMonth},
				types.LifecycleRule{Filter: under(""), NoncurrentVersionExpiration: &types.NoncurrentVersionExpiration{NoncurrentDays: aws.Int32(1)}},
			)
		}},
		"no prefix, IPv6": {prepare: func(w *world) {
			create(w)
			w.site.Store.Prefix, w.site.IPv6Only = "", true
			w.site.Issuer = w.site.Store.URL(true)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			regions := append(c.regions, "eu-west-1", "eu-west-1")
			w := newWorldIn(t, regions[0], regions[1])
			c.prepare(w)
			var planned []string
			w.readOnly(awsfront.Settings{}, func() { planned, _ = w.client.Publisher.Preflight(t.Context(), w.site) })
			if done := w.publish(w.site); len(done) == 0 || !slices.Equal(planned, done) {
				t.Errorf("the dry run said %q, the run did %q", planned, done)
			}
			if wrotePolicy := w.front.Stats().Calls["s3:PutBucketPolicy"] > 0; wrotePolicy == c.byACL {
				t.Errorf("wrote a policy: %t", wrotePolicy)
			}
			if region := must(w.client.Buckets.BucketRegion(t.Context(), *w.name())); region != regions[1] {
				t.Errorf("BucketRegion = %s", region)
			}
			if c.block != "" && w.block() != c.block {
				t.Errorf("Block Public Access is %s, want %s", w.block(), c.block)
			}
			w.rewriteAsKops(w.site)
			w.works(w.site)
			w.put(w.site.Store.Key("openid/v1/other"), "private", "")
			if status := w.anonymous(w.site.Store.Key("openid/v1/other")); status != http.StatusForbidden {
				t.Errorf("another object gives %d", status)
			}
			w.site.AllowPublicPolicy, w.site.CreateBucket = false, false
			w.readOnly(awsfront.Settings{}, func() { w.publish(w.site) })
		})
	}
}

func TestBucketsThatBlock(t *testing.T) {
	withPolicy := func(statements ...string) func(*world) {
		return func(w *world) { w.openBucket(); w.setPolicy(statements...) }
	}
	for name, c := range map[string]struct {
		prepare func(*world)
		id      string
		result  issuer.Result
		cause   string
	}{
		"missing":       {func(*world) {}, "discovery.bucket", issuer.Fail, "--create-bucket"},
		"as made today": {(*world).newBucket, "discovery.public", issuer.Fail, "--allow-public-policy"},
		"--create-bucket is no consent for one that exists": {func(w *world) { w.newBucket(); w.site.CreateBucket = true }, "discovery.public", issuer.Fail, "--allow-public-policy"},
		"account blocks": {func(w *world) {
			w.newBucket()
			w.blockAccount("RestrictPublicBuckets")
			w.site.AllowPublicPolicy = true
		}, "discovery.account", issuer.Fail, "never changes an account"},
		"account blocks a bucket to be made": {func(w *world) { w.blockAccount("BlockPublicPolicy"); w.site.CreateBucket = true }, "discovery.account", issuer.Fail, "--to"},
		"KMS":                                {func(w *world) { w.oldBucket(); w.setEncryption(types.ServerSideEncryptionAwsKms) }, "discovery.encryption", issuer.Fail, "KMS"},
		"planned for the wrong region": {func(w *world) {
			w.openBucket()
			w.site.Store.Region = "us-west-2"
			w.site.Issuer = w.site.Store.URL(false)
		}, "discovery.bucket", issuer.Fail, "--bucket-region eu-west-1"},
		"another account's namespace": {func(w *world) { w.site.CreateBucket = true; w.rename("-" + otherAccount + "-eu-west-1-an") }, "discovery.bucket", issuer.Fail, "-" + awsfront.Account + "-eu-west-1-an"},
		"another region's namespace":  {func(w *world) { w.site.CreateBucket = true; w.rename("-" + awsfront.Account + "-us-west-2-an") }, "discovery.bucket", issuer.Fail, "End the name in"},
		"another partition":           {func(w *world) { w.site = newSite("cn-north-1") }, "discovery.bucket", issuer.Fail, "aws-cn"},
		"the state's bucket":          {func(w *world) { w.oldBucket(); w.site.StateStores = []string{"s3://" + *w.name() + "/elsewhere"} }, "discovery.state-store", issuer.Fail, "private keys"},
		"a CDN over the state": {func(w *world) {
			w.newBucket()
			w.behindCDN()
			w.site.StateStores = []string{"s3://" + *w.name() + "/prod"}
		}, "discovery.state-store", issuer.Fail, "overlaps"},
		"a wildcard as prefix":         {func(w *world) { w.openBucket(); w.site.Store.Prefix = "*" }, "discovery.site", issuer.Fail, `"*"`},
		"reads only in the org":        {withPolicy(denyUnless("s3:Get*", `{"StringNotEquals":{"aws:PrincipalOrgID":"o-lab"}}`)), "discovery.policy", issuer.Fail, `"Fence"`},
		"reads only from here":         {withPolicy(denyUnless("s3:GetObject", `{"NotIpAddress":{"aws:SourceIp":"203.0.113.0/24"}}`)), "discovery.policy", issuer.Unknown, "may deny STS"},
		"writes need SSE header":       {withPolicy(denyUnless("s3:PutObject", `{"Null":{"s3:x-amz-server-side-encryption":"true"}}`)), "discovery.policy", issuer.Fail, "kOps' way of writing"},
		"a full policy":                {withPolicy(strings.Replace(logReader, "logs", strings.Repeat("x", 20200), 1)), "discovery.policy", issuer.Fail, "would grow"},
		"anybody writes, by policy":    {withPolicy(worldWrites), "discovery.writers", issuer.Fail, `"Uploads"`},
		"anybody writes, behind a CDN": {func(w *world) { w.openBucket(); w.behindCDN(worldWrites) }, "discovery.writers", issuer.Fail, `"Uploads"`},
		"anybody writes, by ACL": {func(w *world) {
			w.oldBucket()
			must(w.s3.PutBucketAcl(w.Context(), &s3.PutBucketAclInput{Bucket: w.name(), ACL: types.BucketCannedACLPublicReadWrite}))
		}, "discovery.writers", issuer.Fail, "gives anybody WRITE"},
		"writes need a KMS key":               {withPolicy(needsKMSKey), "discovery.policy", issuer.Fail, `"OurKey"`},
		"writes need a KMS key, behind a CDN": {func(w *world) { w.newBucket(); w.behindCDN(needsKMSKey) }, "discovery.policy", issuer.Fail, `"OurKey"`},
		"KOPS_STATE_S3_ACL with ACLs off":     {func(w *world) { w.site.CreateBucket, w.site.StateACL = true, "bucket-owner-read" }, "discovery.state-acl", issuer.Fail, "ACLs off"},
		"S3_ENDPOINT elsewhere":               {func(w *world) { w.openBucket(); w.site.S3Endpoint = "https://minio.example.com" }, "discovery.endpoint", issuer.Fail, "minio.example.com"},
		"S3_ENDPOINT in another region":       {func(w *world) { w.openBucket(); w.site.S3Endpoint = "https://s3.amazonaws.com" }, "discovery.endpoint", issuer.Fail, "S3_REGION (us-east-1)"},
		"documents expire": {func(w *world) {
			w.openBucket()
			w.setLifecycle(types.LifecycleRule{Filter: under("prod/openid"), Expiration: inAMonth})
		}, "discovery.lifecycle", issuer.Fail, `"rule-0" would delete`},
		"documents are archived": {func(w *world) {
			w.openBucket()
			w.setLifecycle(types.LifecycleRule{Filter: under(""), Transitions: []types.Transition{{Days: aws.Int32(90), StorageClass: types.TransitionStorageClassGlacier}}})
		}, "discovery.lifecycle", issuer.Fail, "would archive"},
		"a stranger's name": {func(w *world) { w.as(awsfront.Caller{Account: otherAccount}).newBucket(); w.site.CreateBucket = true }, "discovery.bucket", issuer.Fail, "is taken by a bucket of another account"},
		"a dormant public statement": {func(w *world) {
			withPolicy(publicAssets)(w)
			w.setBlock(types.PublicAccessBlockConfiguration{RestrictPublicBuckets: aws.Bool(true)})
			w.site.AllowPublicPolicy = true
		}, "discovery.public", issuer.Fail, `"Assets"`},
		"a neighbour that relies on ACLs": {func(w *world) {
			w.oldBucket()
			w.put("staging/"+issuer.DiscoveryPath, "{}", types.ObjectCannedACLPublicRead)
			w.setBlock(types.PublicAccessBlockConfiguration{BlockPublicAcls: aws.Bool(true)})
		}, "discovery.neighbours", issuer.Fail, "staging/"},
		"another cluster's documents": {func(w *world) {
			w.openBucket()
			w.put(w.site.Store.Key(issuer.KeysPath), string(must(json.Marshal(keySet(strangerKey)))), "")
		}, "discovery.documents", issuer.Fail, "share no key"},
		"something else in their place": {func(w *world) { w.openBucket(); w.put(w.site.Store.Key(issuer.DiscoveryPath), "<html>", "") }, "discovery.documents", issuer.Fail, "share no key"},
		"the documents of the old issuer": {func(w *world) {
			w.openBucket()
			w.publish(w.site)
			w.behindCDN(w.policy()...)
		}, "discovery.documents", issuer.Fail, "serves this cluster's issuer"},
		"another cluster's provider": {func(w *world) {
			w.openBucket()
			w.publish(w.site)
			w.site.Cluster = "clone.example.com"
		}, "discovery.adoption", issuer.Fail, "belongs to cluster prod.example.com"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			c.prepare(w)
			w.readOnly(awsfront.Settings{}, func() {
				w.expect(w.preflight(w.site), c.id, c.result, c.cause)
				// No waiver lifts a certain failure.
				w.site.Waived = func(check issuer.Check) bool {
					return check.ID != "discovery.neighbours" && check.Result == issuer.Fail
				}
				if changes, checks, err := w.client.Publisher.Publish(t.Context(), w.site, false); err != nil || changes != nil || !checks.Blocked() {
					t.Errorf("Publish = %q, %v\n%s", changes, err, show(checks))
				}
			})
		})
	}
}

// Without these, the cases above could pass against a front that refuses nothing.
func TestTheFrontRefusesWhatS3Would(t *testing.T) {
	w := newWorld(t)
	w.oldBucket()
	w.put("doc", "{}", types.ObjectCannedACLPublicRead)
	want := func(status int, when string) {
		t.Helper()
		if got := w.anonymous("doc"); got != status {
			t.Errorf("%s: status %d, want %d", when, got, status)
		}
	}
	want(http.StatusOK, "public ACL")
	w.blockAccount("IgnorePublicAcls")
	want(http.StatusForbidden, "ACL ignored by the account")
	public := strings.Replace(publicAssets, "assets/*", "doc", 1)
	w.setPolicy(public)
	want(http.StatusOK, "public policy")
	w.setPolicy(public, denyUnless("s3:GetObject", `{"StringNotEquals":{"aws:PrincipalOrgID":"o-lab"}}`))
	want(http.StatusForbidden, "denied outside the organization")
	w.setPolicy(public)
	w.setEncryption(types.ServerSideEncryptionAwsKms)
	w.put("doc", "{}", "")
	want(http.StatusBadRequest, "KMS")
	w.setBlock(types.PublicAccessBlockConfiguration{RestrictPublicBuckets: aws.Bool(true)})
	want(http.StatusForbidden, "RestrictPublicBuckets")
}

func TestClustersShareABucket(t *testing.T) {
	for name, prepare := range map[string]func(*world){"ACLs": (*world).oldBucket, "policy": (*world).openBucket} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			prepare(w)
			other := w.site
			other.Store.Prefix = "staging"
			other.Issuer = other.Store.URL(false)
			w.publish(other)
			w.publish(w.site)
			w.rewriteAsKops(other)
			w.works(other)
			w.works(w.site)
		})
	}
}

func TestCDNKeepsTheBucketPrivate(t *testing.T) {
	w := newWorld(t)
	w.newBucket()
	w.blockAccount("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets")
	w.site.Issuer, w.site.AllowPublicPolicy = "https://"+cdnHost+"/"+*w.name(), true
	w.site.Store.Prefix = *w.name()

	_, checks, err := w.client.Publisher.Publish(t.Context(), w.site, false)
	if err != nil {
		t.Fatal(err)
	}
	w.expect(checks, "discovery.served", issuer.Fail, cdnHost) // the CDN is not set up yet
	if calls := w.front.Stats().Calls; calls["s3:PutBucketPolicy"] > 0 || w.block() != "true true true true" {
		t.Errorf("the bucket was opened: %v", calls)
	}
	w.front.Set(awsfront.Settings{CDNs: map[string]string{cdnHost: *w.name()}})
	w.expect(w.client.Prover.Prove(t.Context(), w.site, ""), "discovery.served", issuer.Fail, "403") // nor does the bucket let it in
	w.serveAt(cdnHost)
	w.publish(w.site)
	w.rewriteAsKops(w.site)
	w.works(w.site)
	proof := w.client.Prover.Prove(t.Context(), w.site, "")
	w.expect(proof, "discovery.reach", issuer.Warn, "private address 127.0.0.1")
	w.expect(proof, "discovery.reach", issuer.Warn, "private CA")
	if status := w.anonymous(w.site.Store.Key(issuer.KeysPath)); status != http.StatusForbidden {
		t.Errorf("the bucket itself gives %d", status)
	}
}

func TestHiddenBlockShowsWhenPublishing(t *testing.T) {
	w := newWorld(t)
	w.newBucket()
	w.site.AllowPublicPolicy = true
	w.front.Set(awsfront.Settings{HiddenBlock: true})
	if _, _, err := w.client.Publisher.Publish(t.Context(), w.site, false); !strings.Contains(fmt.Sprint(err), "the organization enforces it") {
		t.Errorf("Publish: %v", err)
	}
	if w.block() != "true true true true" {
		t.Errorf("Block Public Access was left at %s", w.block())
	}
}

func TestOtherAccountsThatMayWriteAreNamed(t *testing.T) {
	w := newWorld(t)
	w.oldBucket()
	w.expect(w.preflight(w.site), "discovery.writers", issuer.Pass, "")
	w.setPolicy(`{"Sid":"Partner","Effect":"Allow","Principal":{"AWS":"` + otherAccount + `"},"Action":"s3:PutObject","Resource":"BUCKET/*"}`)
	must(w.s3.PutBucketAcl(t.Context(), &s3.PutBucketAclInput{Bucket: w.name(), GrantWrite: aws.String(`id="c0ffee"`)}))
	checks := w.preflight(w.site)
	w.expect(checks, "discovery.writers", issuer.Warn, `"Partner"`)
	w.expect(checks, "discovery.writers", issuer.Warn, "c0ffee")
}

func TestAKMSKeyByDefaultMeetsAPolicyBehindACDN(t *testing.T) {
	w := newWorld(t)
	w.newBucket()
	w.setEncryption(types.ServerSideEncryptionAwsKms)
	w.behindCDN(needsKMSKey)
	w.expect(w.preflight(w.site), "discovery.policy", issuer.Pass, "")
}

func TestAnUnseenDenialLeavesTheBucketAsItWas(t *testing.T) {
	w := newWorld(t)
	before := w.bucketWithPolicy()
	denial := awsfront.Settings{ResourceControlPolicy: `{"Statement":{"Effect":"Deny","Principal":"*","Action":"s3:*","Resource":"*",
		"Condition":{"StringNotEqualsIfExists":{"aws:PrincipalOrgID":"o-lab"},"BoolIfExists":{"aws:PrincipalIsAWSService":"false"}}}}`}
	w.front.Set(denial)
	_, checks, err := w.client.Publisher.Publish(t.Context(), w.site, false)
	w.expect(checks, "discovery.served", issuer.Fail, "resource control policy")
	if err != nil || strings.Contains(show(checks), "publish --yes") || w.block() != "true true true true" || !slices.Equal(w.policy(), before) {
		t.Errorf("%v\n%sBlock Public Access is %s, the policy %q", err, show(checks), w.block(), w.policy())
	}

	// The way out that it names works.
	w.site.Store.Prefix = "private"
	w.createCDN()
	w.works(w.site)
}

func TestABucketInUseStaysOpenThoughThisMachineCannotReadIt(t *testing.T) {
	w := newWorld(t)
	w.published()
	w.setBlock(types.PublicAccessBlockConfiguration{RestrictPublicBuckets: aws.Bool(true)})
	w.site.AllowPublicPolicy = true
	w.front.Set(faults(awsfront.Fault{Kind: awsfront.Deny, Call: "s3:AnonymousGet"}))
	_, checks, _ := w.client.Publisher.Publish(t.Context(), w.site, false)
	w.expect(checks, "discovery.served", issuer.Fail, "stays loosened")
	w.front.Set(awsfront.Settings{})
	w.works(w.site)
}

func TestTwelveClustersPublishToOneBucketAtOnce(t *testing.T) {
	w := newWorld(t)
	before := w.bucketWithPolicy()
	w.wait(time.Minute)
	sites := make([]oidc.Site, 12)
	var all sync.WaitGroup
	for i := range sites {
		s := w.site
		s.Cluster, s.Store.Prefix = fmt.Sprint("c", i, ".example.com"), fmt.Sprint("c", i)
		s.Issuer = s.Store.URL(false)
		sites[i] = s
		all.Go(func() {
			if _, checks, err := w.client.Publisher.Publish(t.Context(), s, false); err != nil || checks.Blocked() {
				t.Errorf("%s: %v\n%s", s.Cluster, err, show(checks))
			}
		})
	}
	all.Wait()
	w.wait(0)
	for _, s := range sites {
		w.works(s)
	}
	if policy := w.policy(); len(policy) != 14 || !slices.Equal(policy[:2], before) || len(w.keys()) != 24 {
		t.Errorf("the policy is %q, the objects are %q", policy, w.keys())
	}
}

func TestTheLockOfARunThatDiedIsTakenOver(t *testing.T) {
	w := newWorld(t)
	w.openBucket()
	w.put(".issuer-migrate.lock", "theirs", "")
	w.wait(100 * time.Millisecond)
	w.publish(w.site)
	if keys := w.keys(); len(keys) != 2 {
		t.Errorf("the objects are %q", keys)
	}
}

func TestBucketRegionOfNoBucket(t *testing.T) {
	w := newWorld(t)
	if _, err := w.client.Buckets.BucketRegion(t.Context(), *w.name()); !errors.Is(err, oidc.ErrNoBucket) {
		t.Errorf("got %v", err)
	}
}
