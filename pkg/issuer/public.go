package issuer

import (
	"net/url"
	"strings"
)

// IsStoreURL reports whether an issuer is a URL of S3 or CloudFront, which nobody takes but to publish documents there.
func IsStoreURL(name string) bool {
	u, err := url.Parse(name)
	return anyS3URL.MatchString(name) || err == nil && u.Scheme == "https" && strings.HasSuffix(u.Host, ".cloudfront.net")
}

// IsPrivate reports whether no stranger can fetch an issuer's documents: it is kOps' internal name, or no https URL.
func IsPrivate(name string) bool {
	return !strings.HasPrefix(name, "https://") || strings.HasPrefix(name, "https://api.internal.")
}
