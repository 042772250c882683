package awsfront

import (
	"bufio"
	"bytes"
	"net/http"
	"net/http/httputil"
	"sync"
	"time"
)

// keyCache keeps an issuer's documents for a set time. A token of an unknown key doesn't make it look again.
// AWS doesn't say how STS caches, so this is the least kind that users have reported.
type keyCache struct {
	client *http.Client
	life   time.Duration

	mu      sync.Mutex
	entries map[string]cachedResponse // by URL
}

type cachedResponse struct {
	wire    []byte
	fetched time.Time
}

// RoundTrip implements http.RoundTripper.
func (c *keyCache) RoundTrip(r *http.Request) (*http.Response, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry, ok := c.entries[r.URL.String()]
	if !ok || time.Since(entry.fetched) >= c.life {
		entry.fetched = time.Now()
		response, err := c.client.Do(r)
		if err != nil || response.StatusCode != http.StatusOK {
			return response, err
		}
		defer func() { _ = response.Body.Close() }()
		if entry.wire, err = httputil.DumpResponse(response, true); err != nil {
			return nil, err
		}
		c.entries[r.URL.String()] = entry
	}
	return http.ReadResponse(bufio.NewReader(bytes.NewReader(entry.wire)), r)
}
