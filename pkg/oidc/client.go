package oidc

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3control"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	smithyendpoints "github.com/aws/smithy-go/endpoints"

	"issuer-migrate/internal/awspolicy"
)

const (
	defaultPatience = 30 * time.Second
	attemptLimit    = 30 * time.Second // for one request to AWS
	maxAttempts     = 8
)

// Client talks to S3, IAM and STS, and to issuers as an anonymous stranger would.
type Client struct {
	// Patience is how long a change may take to show, as IAM, a bucket's settings
	// and CDNs all lag. New sets it to 30 seconds.
	Patience time.Duration

	config   aws.Config
	iam      *iam.Client
	sts      *sts.Client
	progress func(string)
}

// New returns a Client, and makes no request. The region of cfg decides the
// partition; its HTTP client also fetches issuers' documents. Progress may be nil.
func New(cfg aws.Config, progress func(string)) *Client {
	if cfg.Region == "" {
		cfg.Region = "us-east-1"
	}
	if cfg.HTTPClient == nil {
		cfg.HTTPClient = awshttp.NewBuildableClient()
	}
	if client, ok := cfg.HTTPClient.(*awshttp.BuildableClient); ok && client.GetTimeout() == 0 {
		cfg.HTTPClient = client.WithTimeout(attemptLimit)
	}
	if cfg.Retryer == nil {
		// IAM's rate limit is shared by the whole account, and outlasts the SDK's three attempts.
		cfg.Retryer = func() aws.Retryer {
			return retry.NewStandard(func(o *retry.StandardOptions) {
				o.MaxAttempts, o.MaxBackoff, o.RateLimiter = maxAttempts, 5*time.Second, ratelimit.None
			})
		}
	}
	if progress == nil {
		progress = func(string) {}
	}
	return &Client{Patience: defaultPatience, config: cfg, iam: iam.NewFromConfig(cfg), sts: sts.NewFromConfig(cfg), progress: progress}
}

func (c *Client) s3(region string) *s3.Client {
	return s3.NewFromConfig(c.config, func(o *s3.Options) {
		o.Region = region
		o.UsePathStyle = o.BaseEndpoint != nil // as kOps does
		o.DisableLogOutputChecksumValidationSkipped = true
	})
}

func (c *Client) s3Control(region string) *s3control.Client {
	return s3control.NewFromConfig(c.config, func(o *s3control.Options) {
		o.Region, o.EndpointResolverV2 = region, controlEndpoints{}
	})
}

// controlEndpoints keeps the SDK from putting the account's ID in front of an
// endpoint that can have no subdomain. The ID also travels in a header.
type controlEndpoints struct{}

func (controlEndpoints) ResolveEndpoint(ctx context.Context, p s3control.EndpointParameters) (smithyendpoints.Endpoint, error) {
	if u, err := url.Parse(aws.ToString(p.Endpoint)); err == nil {
		if _, err := netip.ParseAddr(u.Hostname()); err == nil || u.Hostname() == "localhost" {
			p.RequiresAccountId, p.AccountId = nil, nil
		}
	}
	return s3control.NewDefaultEndpointResolverV2().ResolveEndpoint(ctx, p)
}

// account is the AWS account that the credentials belong to.
type account struct{ partition, id, caller string }

func (c *Client) account(ctx context.Context) (account, error) {
	identity, err := c.sts.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return account{}, failed("sts:GetCallerIdentity", "the AWS credentials", err)
	}
	caller, err := arn.Parse(aws.ToString(identity.Arn))
	if err != nil {
		return account{}, fmt.Errorf("STS names the caller %q: %w", aws.ToString(identity.Arn), err)
	}
	return account{caller.Partition, aws.ToString(identity.Account), caller.String()}, nil
}

func (a account) provider(issuerURL string) awspolicy.Provider {
	return awspolicy.Provider("arn:" + a.partition + ":iam::" + a.id + ":oidc-provider/" + strings.TrimPrefix(issuerURL, "https://"))
}

// await calls try until it reports that it is done, or patience runs out.
func (c *Client) await(ctx context.Context, what string, try func() (done bool)) bool {
	deadline := time.After(c.Patience)
	for first := true; !try(); first = false {
		if first {
			c.progress(fmt.Sprintf("waiting up to %s for %s", c.Patience, what))
		}
		select {
		case <-ctx.Done():
			return false
		case <-deadline:
			return false
		case <-time.After(min(c.Patience/10, time.Second)):
		}
	}
	return true
}

// callError is a failed call to AWS, named by the IAM action that it needs.
type callError struct {
	action, subject string
	err             error
}

func failed(action, subject string, err error) error {
	if err == nil {
		return nil
	}
	return &callError{action, subject, err}
}

func (e *callError) Error() string {
	cause := e.err.Error()
	if code, message := apiError(e.err); code != "" {
		cause = code + ": " + message
	}
	return fmt.Sprintf("%s on %s failed: %s", e.action, e.subject, strings.TrimSuffix(cause, "."))
}

func (e *callError) Unwrap() error { return e.err }

func apiError(err error) (code, message string) {
	var api smithy.APIError
	if errors.As(err, &api) {
		return api.ErrorCode(), api.ErrorMessage()
	}
	return "", ""
}

func hasCode(err error, codes ...string) bool {
	code, _ := apiError(err)
	return slices.Contains(codes, code)
}

func isDenied(err error) bool {
	return hasCode(err, "AccessDenied", "AccessDeniedException", "Forbidden", "AllAccessDisabled")
}
