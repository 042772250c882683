package issuer

import (
	"regexp"
	"strings"

	"issuer-migrate/internal/check"
)

// placeholder matches what documentation and sed scripts put where a value belongs, and what no issuer has.
var placeholder = regexp.MustCompile(`[<>{}$\s\pC]|\.\.\.|…|__\w+__|@[A-Z_]+@|%[A-Z_]{3,}%|\[[A-Za-z_-]+\]|CHANGE_?ME|REPLACE_?ME|YOUR_`)

// checkFilledIn refuses a manifest whose issuers can't be those of a cluster. Offline, no server would show that.
func checkFilledIn(c Cluster) Checks {
	const remedy = "Fill in the value that the cluster has, or run against the live cluster."
	values := c.Issuers()
	if store, ok := c.Fields.Discovery.store(); ok {
		// Dots are a fault of their own.
		if placeholder.MatchString(store.String()) || !validBucket.MatchString(strings.ReplaceAll(store.Bucket, ".", "-")) {
			return Checks{Found(check.DiscoveryBucketName, Fail, "the manifest's discoveryStore %q is a placeholder, or no valid place in S3", store).WithRemedy(remedy)}
		}
		values = append(values, c.Fields.Discovery.AdditionalAudiences...)
	}
	for _, value := range values {
		if placeholder.MatchString(value) {
			return Checks{Found(check.IssuerURL, Fail, "the manifest gives the issuer or audience %q, which has a placeholder or a stray character in it", value).WithRemedy(remedy)}
		}
	}
	return nil
}
