package oidc

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// unstatedLifetime is how long CloudFront's default policy keeps a response that has no cache header.
const unstatedLifetime = 24 * time.Hour

// Published is what an issuer's URL serves as its keys.
type Published struct {
	// KIDs are worked out from the keys themselves.
	KIDs []string
	// CacheFor is how long a cache may go on serving a copy from before a change. It is what the
	// response's headers allow, and a day if they say nothing although the response is Cached.
	CacheFor time.Duration
	// Cached is true if the response was a copy from a cache, such as a CDN's.
	Cached bool
}

// PublishedKeys fetches an issuer's keys as STS does: without credentials, and by way of its discovery document.
func (c *Prover) PublishedKeys(ctx context.Context, issuerURL string) (Published, error) {
	_, keys, header, err := c.fetchWithHeader(ctx, issuerURL)
	// A cache that had no copy shows only at the next request.
	for attempt := 1; attempt < fetchAttempts && ctx.Err() == nil && (errors.Is(err, errNoAnswer) || err == nil && mayCache(header) && !isCopy(header)); attempt++ {
		_, keys, header, err = c.fetchWithHeader(ctx, issuerURL)
	}
	if err != nil {
		return Published{}, err
	}
	p := Published{Cached: isCopy(header)}
	for _, key := range keys.Keys {
		kid := kidOf(key)
		if !slices.ContainsFunc(keys.Key(kid), func(named jose.JSONWebKey) bool { return sameKey(named, key) }) {
			return Published{}, fmt.Errorf("%s serves the key %s under the kid %q, by which no token names it", issuerURL, kid, key.KeyID)
		}
		if !slices.Contains(p.KIDs, kid) {
			p.KIDs = append(p.KIDs, kid)
		}
	}
	lifetime, stated := statedLifetime(header)
	if p.Cached && !stated {
		lifetime = unstatedLifetime
	}
	// The age of this copy shortens nothing, as others may be newer. It can show that a cache outstays the headers.
	p.CacheFor = max(lifetime, seconds(header.Get("Age")))
	return p, nil
}

// kidOf returns the kid that Kubernetes gives a key, whatever its label says. It is "" for what is no such key.
func kidOf(key jose.JSONWebKey) string {
	der, err := x509.MarshalPKIXPublicKey(key.Public().Key)
	if err != nil {
		return ""
	}
	sum := sha256.Sum256(der)
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

// cacheStatus is what the caches on the way say of a response.
func cacheStatus(h http.Header) string {
	var status []string
	for _, name := range []string{"Cache-Status", "X-Cache", "X-Cache-Status", "CF-Cache-Status"} {
		status = append(status, h.Values(name)...)
	}
	return strings.ToLower(strings.Join(status, ","))
}

func mayCache(h http.Header) bool { return h.Get("Via") != "" || cacheStatus(h) != "" }

func isCopy(h http.Header) bool {
	return seconds(h.Get("Age")) > 0 || strings.Contains(cacheStatus(h), "hit")
}

// statedLifetime returns the longest time for which any cache, shared or not, may use a response.
func statedLifetime(h http.Header) (lifetime time.Duration, stated bool) {
	var stale time.Duration
	for directive := range strings.SplitSeq(strings.ToLower(strings.Join(h.Values("Cache-Control"), ",")), ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(directive), "="); name {
		case "max-age", "s-maxage":
			lifetime, stated = max(lifetime, seconds(value)), true
		case "no-cache", "no-store":
			stated = stated || value == ""
		case "stale-while-revalidate":
			stale = seconds(value)
		}
	}
	if expires, err := http.ParseTime(h.Get("Expires")); err == nil && !stated {
		date, err := http.ParseTime(h.Get("Date"))
		if err != nil {
			date = time.Now()
		}
		lifetime, stated = max(0, expires.Sub(date)), true
	}
	return lifetime + stale, stated
}

// seconds reads a header's number of seconds. One that is too large counts as 68 years, as in RFC 9111.
func seconds(text string) time.Duration {
	n, _ := strconv.ParseUint(strings.Trim(text, `"`), 10, 31) // 0 for what is no number
	return time.Duration(n) * time.Second
}
