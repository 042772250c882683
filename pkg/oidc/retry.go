package oidc

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
)

const (
	attemptLimit = 30 * time.Second // for one request to AWS
	connectLimit = 10 * time.Second
	// IAM's rate limit is shared by the whole account, and outlasts the SDK's three attempts.
	maxAttempts = 8
	// A host that drops packets takes its whole time limit at each attempt.
	maxTimeouts = 2
)

func newRetryer(progress func(string)) aws.Retryer {
	backoff := retry.NewExponentialJitterBackoff(5 * time.Second)
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts, o.RateLimiter = maxAttempts, ratelimit.None
		// S3 says these when two callers change a bucket, or one object, at once.
		o.Retryables = append(o.Retryables, retry.RetryableErrorCode{Codes: map[string]struct{}{"OperationAborted": {}, "ConditionalRequestConflict": {}}})
		o.Backoff = retry.BackoffDelayerFunc(func(attempt int, err error) (time.Duration, error) {
			var timeout net.Error
			if errors.As(err, &timeout) && timeout.Timeout() {
				if attempt >= maxTimeouts {
					return 0, fmt.Errorf("%s doesn't answer: %w", hostOf(err), err)
				}
				progress(hostOf(err) + " doesn't answer; trying once more")
			}
			return backoff.BackoffDelay(attempt, err)
		})
	})
}

func hostOf(err error) string {
	var request *url.Error
	if errors.As(err, &request) {
		return hostIn(request.URL)
	}
	return "AWS"
}
