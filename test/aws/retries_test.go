package aws

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/test/lab/awsfront"
)

func lagging(calls ...string) (settings awsfront.Settings) {
	for _, call := range calls {
		settings.Faults = append(settings.Faults, awsfront.Fault{Kind: awsfront.Lag, Call: call, Count: 1})
	}
	return settings
}

func (w *world) wantInjected(n int) {
	w.Helper()
	if got := w.front.Stats().Injected; got != n {
		w.Errorf("%d faults, want %d", got, n)
	}
}

func TestANewBucketIsWaitedFor(t *testing.T) {
	w := newWorld(t)
	w.site.CreateBucket = true
	w.wait(5 * time.Second)
	w.front.Set(lagging("s3:PutPublicAccessBlock", "s3:PutObject", "s3:GetBucketPolicy", "s3:PutBucketPolicy"))
	w.publish(w.site)
	w.wantInjected(4)
	w.front.Set(lagging("s3:GetBucketEncryption")) // after HeadBucket has found it
	w.publish(w.site)
	w.wantInjected(1)
	w.works(w.site)
	if w.block() != "true true false false" {
		t.Errorf("Block Public Access is %s", w.block())
	}
}

func TestARerunKnowsTheBucketThatItMade(t *testing.T) {
	w := newWorld(t)
	w.expectFix(w.preflight(w.site), "discovery.bucket", flag("--create-bucket"))
	w.site.CreateBucket = true
	w.expect(w.preflight(w.site), "discovery.bucket", issuer.Warn, "ends in -"+awsfront.Account+"-eu-west-1-an")
	w.front.Set(faults(awsfront.Fault{Kind: awsfront.ServerError, Call: "s3:PutPublicAccessBlock"}))
	if _, _, err := w.client.Publisher.Publish(t.Context(), w.site, false); err == nil || oidc.Permanent(err) {
		t.Fatalf("the first run: %v", err)
	}
	w.front.Set(awsfront.Settings{})
	other := w.site
	other.Cluster = "staging.example.com"
	w.expectFix(w.preflight(other), "discovery.public", flag("--allow-public-policy"))
	w.expectFix(w.client.Prover.Prove(t.Context(), w.site, ""), "discovery.served", issuer.Fix{Action: issuer.Publish})
	w.publish(w.site)
	w.works(w.site)

	// Once it has been in use, whoever closed it meant to.
	w.setBlock(types.PublicAccessBlockConfiguration{RestrictPublicBuckets: aws.Bool(true)})
	w.expectFix(w.preflight(w.site), "discovery.public", flag("--allow-public-policy"))
}

func TestABucketIsMadeWithoutLeaveToTagIt(t *testing.T) {
	w := newWorld(t).as(awsfront.Caller{Policy: `{"Statement":{"Effect":"Allow","NotAction":"s3:TagResource","Resource":"*"}}`})
	w.site.CreateBucket = true
	w.publish(w.site)
	w.works(w.site)
}

func TestADistributionIsDeletedThoughCloudFrontLags(t *testing.T) {
	w := newWorld(t)
	w.site.CreateBucket = true
	w.createCDN()
	w.wait(5 * time.Second)
	w.front.Set(lagging("cloudfront:DeleteDistribution", "cloudfront:DeleteOriginAccessControl"))
	w.retire(oidc.Retirement{Site: w.site, Abandoned: true})
	w.wantInjected(2)
	if made, controls := w.distributions(); len(made)+controls > 0 {
		t.Errorf("%d distributions and %d controls are left", len(made), controls)
	}
}

func TestADomainThatIsTakenIsNotTriedAgain(t *testing.T) {
	w := newWorld(t)
	for _, taken := range []bool{false, true} {
		s := newSite("eu-west-1")
		s.Issuer, s.CDN, s.CreateBucket = "https://taken.example.com", &oidc.CDN{Certificate: certificateARN}, true
		_, _, err := w.client.Publisher.CreateCDN(t.Context(), s)
		if said := fmt.Sprint(err); (err != nil) != taken || taken && (!oidc.Permanent(err) || !strings.Contains(said, "Another distribution has that domain") || strings.Contains(said, "again")) {
			t.Errorf("taken: %t, error: %v", taken, err)
		}
	}
}

func TestOnlyRefusalsThatStayArePermanent(t *testing.T) {
	for kind, want := range map[awsfront.Kind]bool{awsfront.Deny: true, awsfront.Throttle: false, awsfront.ServerError: false, awsfront.Lag: false} {
		for _, call := range []string{"s3:PutObject", "iam:CreateOpenIDConnectProvider"} {
			if kind == awsfront.Lag && call != "s3:PutObject" {
				continue
			}
			t.Run(string(kind)+" "+call, func(t *testing.T) {
				w := newWorld(t)
				w.openBucket()
				w.front.Set(faults(awsfront.Fault{Kind: kind, Call: call}))
				_, _, err := w.client.Publisher.Publish(t.Context(), w.site, false)
				if err == nil || oidc.Permanent(err) != want || strings.Contains(err.Error(), "command again") == want {
					t.Errorf("permanent: %t, error: %v", oidc.Permanent(err), err)
				}
			})
		}
	}
}
