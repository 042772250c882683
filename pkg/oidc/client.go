package oidc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3control"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	smithyendpoints "github.com/aws/smithy-go/endpoints"

	"issuer-migrate/internal/sleep"
)

const (
	defaultPatience = 30 * time.Second
	shortestPause   = 10 * time.Millisecond
)

// Client talks to S3, CloudFront, IAM and STS, and to issuers as an anonymous stranger would.
type Client struct {
	// Patience is how long a change may take to show, as IAM, a bucket's settings
	// and CDNs all lag. New sets it to 30 seconds.
	Patience time.Duration

	config aws.Config
	// cluster is config with the credentials of role, if there is one. iam uses it.
	cluster  aws.Config
	role     string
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
		cfg.HTTPClient = client.WithTimeout(attemptLimit).WithDialerOptions(func(d *net.Dialer) { d.Timeout = connectLimit })
	}
	if progress == nil {
		progress = func(string) {}
	}
	if cfg.Retryer == nil {
		cfg.Retryer = func() aws.Retryer { return newRetryer(progress) }
	}
	return &Client{Patience: defaultPatience, config: cfg, cluster: cfg, iam: iam.NewFromConfig(cfg), sts: sts.NewFromConfig(cfg), progress: progress}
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

// pause is the wait between two looks at something that another run holds.
func (c *Client) pause(ctx context.Context) error {
	return sleep.For(ctx, max(min(c.Patience/100, time.Second), shortestPause))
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
