package oidc

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/cloudfront"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

const (
	defaultPropagationTimeout = 30 * time.Second
	shortestPause             = 10 * time.Millisecond
)

// Options are the settings of New. All may be left out.
type Options struct {
	// KopsRole is the value of KOPS_AWS_ROLE_ARN. As in kOps, it is assumed for IAM and the instances, but not for S3.
	KopsRole string
	// Progress is told what is being done or waited for.
	Progress func(string)
	// PropagationTimeout is how long a change may take to show, as IAM, S3 and CloudFront all lag. The default is 30 seconds.
	PropagationTimeout time.Duration
}

// Clients has one client for each job.
type Clients struct {
	Buckets    *Buckets
	CloudFront *CloudFront
	IAM        *IAM
	Prover     *Prover
	Publisher  *Publisher
}

// New returns the clients, and makes no request. The region of cfg decides the
// partition; its HTTP client also fetches issuers' documents.
func New(cfg aws.Config, o Options) Clients {
	w := waiter{o.Progress, cmp.Or(o.PropagationTimeout, defaultPropagationTimeout)}
	if w.progress == nil {
		w.progress = func(string) {}
	}
	cfg.Region = cmp.Or(cfg.Region, "us-east-1")
	if cfg.HTTPClient == nil {
		cfg.HTTPClient = awshttp.NewBuildableClient()
	}
	if client, ok := cfg.HTTPClient.(*awshttp.BuildableClient); ok && client.GetTimeout() == 0 {
		cfg.HTTPClient = client.WithTimeout(attemptLimit).WithDialerOptions(func(d *net.Dialer) { d.Timeout = connectLimit })
	}
	if cfg.Retryer == nil {
		cfg.Retryer = func() aws.Retryer { return newRetryer(w.progress) }
	}
	c := Clients{Buckets: &Buckets{w, cfg}, CloudFront: &CloudFront{w, cloudfront.NewFromConfig(cfg)}, IAM: newIAM(w, cfg, o.KopsRole)}
	c.Prover = &Prover{w, cfg.HTTPClient, sts.NewFromConfig(cfg), c.IAM}
	c.Publisher = &Publisher{w, c.Buckets, c.CloudFront, c.IAM, c.Prover}
	return c
}

// waiter waits for changes to show, and says so.
type waiter struct {
	progress func(string)
	timeout  time.Duration
}

// await calls try until it reports that it is done, or the time is up.
func (w waiter) await(ctx context.Context, what string, try func() (done bool)) bool {
	deadline := time.After(w.timeout)
	for first := true; !try(); first = false {
		if first {
			w.progress(fmt.Sprintf("waiting up to %s for %s", w.timeout, what))
		}
		select {
		case <-ctx.Done():
			return false
		case <-deadline:
			return false
		case <-time.After(max(min(w.timeout/10, time.Second), shortestPause)):
		}
	}
	return true
}

// retryOn repeats a call while AWS answers with one of the codes, which say that an earlier
// change has not spread. That can take minutes, so it waits six times as long as await.
func (w waiter) retryOn(ctx context.Context, what string, call func() error, codes ...string) (err error) {
	w.timeout *= 6
	w.await(ctx, what, func() bool {
		err = call()
		return !hasCode(err, codes...)
	})
	return err
}
