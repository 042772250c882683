package oidc

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
)

func TestPublishedKeysSayHowLongACacheMayKeepThem(t *testing.T) {
	for name, tc := range map[string]struct {
		// first are the headers of the first answer, and later are added to the others.
		first, later string
		cacheFor     time.Duration
		cached       bool
	}{
		"a bucket":             {},
		"the longer lifetime":  {first: "Cache-Control: public, max-age=60, S-MaxAge=7200", cacheFor: 2 * time.Hour},
		"stale copies too":     {first: "Cache-Control: max-age=60|Cache-Control: stale-while-revalidate=60", cacheFor: 2 * time.Minute},
		"an expiry":            {first: "Date: Mon, 05 Jan 2026 10:00:00 GMT|Expires: Mon, 05 Jan 2026 13:00:00 GMT", cacheFor: 3 * time.Hour},
		"a CDN without cache":  {first: "Via: 1.1 cloudfront.net|X-Cache: Miss from cloudfront"},
		"a CDN with no header": {first: "Via: 1.1 cloudfront.net", later: "X-Cache: Hit from cloudfront", cacheFor: 24 * time.Hour, cached: true},
		"a copy of some age":   {first: "Cache-Control: max-age=600|Age: 500", cacheFor: 10 * time.Minute, cached: true},
		"a copy that outstays": {first: "Cache-Control: no-cache|Age: 7200", cacheFor: 2 * time.Hour, cached: true},
	} {
		var documents map[string][]byte
		headers := tc.first
		server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "jwks") {
				for line := range strings.SplitSeq(headers, "|") {
					if name, value, found := strings.Cut(line, ": "); found {
						w.Header().Add(name, value)
					}
				}
				headers = tc.first + "|" + tc.later
			}
			_, _ = w.Write(documents[r.URL.Path[1:]])
		}))
		s := testSite(t)
		s.Issuer = server.URL
		kid := kidOf(s.Keys.Keys[0])
		mislabelled, _ := s.documents()
		s.Keys.Keys[0].KeyID = kid
		documents, _ = s.documents()
		prover := New(aws.Config{HTTPClient: server.Client()}, Options{}).Prover
		got, err := prover.PublishedKeys(t.Context(), s.Issuer)
		if err != nil || !slices.Equal(got.KIDs, []string{kid}) || got.CacheFor != tc.cacheFor || got.Cached != tc.cached {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
		documents = mislabelled
		if _, err := prover.PublishedKeys(t.Context(), s.Issuer); err == nil || !strings.Contains(err.Error(), `under the kid "1"`) {
			t.Errorf("%s: a key that STS would not find gave %v", name, err)
		}
		server.Close()
		if _, err := prover.PublishedKeys(t.Context(), s.Issuer); err == nil {
			t.Errorf("%s: a server that is gone has keys", name)
		}
	}
}
