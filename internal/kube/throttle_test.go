package kube

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func TestRetryThrottled(t *testing.T) {
	const forever = 1000
	for name, c := range map[string]struct {
		path, retryAfter string
		refusals         int
		// hangs makes the server fall silent after its refusals.
		hangs          bool
		want, requests int
		waitedAtLeast  time.Duration
	}{
		"waits as long as it is told":     {retryAfter: "3", refusals: 2, want: 200, requests: 3, waitedAtLeast: 6 * time.Second},
		"or until a date":                 {retryAfter: "Sat, 01 Jan 2000 00:00:05 GMT", refusals: 1, want: 200, requests: 2, waitedAtLeast: 5 * time.Second},
		"backs off if it is not told":     {refusals: 3, want: 200, requests: 4, waitedAtLeast: 7 * firstDelay},
		"gives up before its deadline":    {retryAfter: "4", refusals: forever, want: 429, requests: 3},
		"keeps the 429 if time runs out":  {retryAfter: "1", refusals: 1, hangs: true, want: 429, requests: 2},
		"leaves a budget's refusal alone": {path: "/pods/web/eviction", retryAfter: "1", refusals: 1, want: 429, requests: 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			requests, began := 0, time.Now()
			transport := RetryThrottled(transportFunc(func(request *http.Request) (*http.Response, error) {
				if body, _ := io.ReadAll(request.Body); string(body) != "body" {
					t.Errorf("%s: request %d has the body %q", name, requests, body)
				}
				if requests++; requests <= c.refusals {
					return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {c.retryAfter}}, Body: http.NoBody}, nil
				}
				if c.hangs {
					<-ctx.Done()
					return nil, ctx.Err()
				}
				return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
			}))
			request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://api.invalid"+c.path, strings.NewReader("body"))
			if err != nil {
				t.Fatal(err)
			}
			response, err := transport.RoundTrip(request)
			if err != nil || response.StatusCode != c.want || requests != c.requests || time.Since(began) < c.waitedAtLeast {
				t.Errorf("%s: got %+v, %v after %d requests and %s", name, response, err, requests, time.Since(began))
			}
		})
	}
}

func TestRemedyBlamesCredentialsOnlyWhenTheyAreTheCause(t *testing.T) {
	for _, c := range []struct {
		err  error
		want string
	}{
		{apierrors.NewUnauthorized("no"), "credentials"},
		{ResponseError("/version", 401), "credentials"},
		{errors.New("getting credentials: exec: executable kops failed with exit code 1"), "credentials"},
		{&net.OpError{Op: "remote error", Err: errors.New("tls: expired certificate")}, "credentials"},
		{ResponseError("/metrics", 403), "permission"},
		{apierrors.NewTooManyRequests("busy", 1), "shedding load"},
		{ResponseError("/version", 429), "shedding load"},
		{context.DeadlineExceeded, "slow"},
		{ResponseError("/version", 504), "slow"},
		{&tls.CertificateVerificationError{Err: errors.New("unknown authority")}, "doesn't trust"},
		{&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}, "network"},
		{ResponseError("/version", 502), "once the cluster answers"},
		{io.ErrUnexpectedEOF, "once the cluster answers"},
	} {
		got := Remedy(fmt.Errorf("listing pods: %w", c.err))
		if !strings.Contains(got, c.want) || strings.Contains(got, "credentials") != (c.want == "credentials") {
			t.Errorf("%v: got %q, want %q", c.err, got, c.want)
		}
	}
}
