package kube

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"issuer-migrate/internal/sleep"
)

const (
	// maxThrottled is how long a request without a deadline waits out 429s.
	maxThrottled = time.Minute
	// Without a Retry-After, pauses double from firstDelay to maxDelay.
	maxDelay = 5 * time.Second
	// maxStatusBytes is room for the Status in a 429.
	maxStatusBytes = 64 << 10
)

// RetryThrottled wraps a transport so that a request answered with 429 is sent
// again after the pause that the server asks for. Pass it to rest.Config.Wrap.
// It covers what client-go's own retries don't: plain GETs, port-forwards, and a
// proxy's 429 without Retry-After.
//
// A request that runs out of time returns the last 429, so that it is not
// mistaken for one that got no answer. Evictions are left to their caller, as
// 429 is also how a disruption budget says no.
//
// A request that was [Interrupted] is sent again too.
func RetryThrottled(next http.RoundTripper) http.RoundTripper {
	return throttledTransport{resendTransport{next}}
}

type throttledTransport struct {
	next http.RoundTripper
}

// WrappedRoundTripper lets client-go find the transport underneath.
func (t throttledTransport) WrappedRoundTripper() http.RoundTripper {
	return t.next
}

func (t throttledTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if !canResend(request) || (request.Method == http.MethodPost && strings.HasSuffix(request.URL.Path, "/eviction")) {
		return t.next.RoundTrip(request)
	}
	ctx := request.Context()
	end := time.Now().Add(maxThrottled)
	if deadline, ok := ctx.Deadline(); ok && deadline.Before(end) {
		end = deadline
	}
	var throttled *http.Response
	for backoff := firstDelay; ; backoff = min(2*backoff, maxDelay) {
		response, err := t.next.RoundTrip(request)
		if err != nil && throttled != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return throttled, nil
		}
		if err != nil || response.StatusCode != http.StatusTooManyRequests {
			return response, err
		}
		pause := wait.Jitter(max(backoff, retryAfter(response)), 0.1)
		throttled = finalAnswer(response)
		if time.Until(end) <= pause {
			return throttled, nil
		}
		if err := sleep.For(ctx, pause); err != nil {
			return nil, err
		}
		if request, err = rewound(request); err != nil {
			return nil, err
		}
	}
}

// retryAfter reads both forms of the header, seconds and a date. It returns 0 if there is none.
func retryAfter(response *http.Response) time.Duration {
	value := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseInt(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(value); err == nil {
		return time.Until(at)
	}
	return 0
}

// finalAnswer frees the response's connection, and removes the header on which
// client-go would start retries of its own.
func finalAnswer(response *http.Response) *http.Response {
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxStatusBytes)) // the status code says enough
	_ = response.Body.Close()
	response.Body = io.NopCloser(bytes.NewReader(body))
	response.Header.Del("Retry-After")
	return response
}
