package issuer

import (
	"regexp"
	"strings"

	"issuer-migrate/internal/check"
)

// pathSegment has only characters that mean the same in a URL, an object key, an ARN and a policy.
const pathSegment = `[.]*[A-Za-z0-9_~-][A-Za-z0-9._~-]*`

var (
	validBucket      = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{1,61}[a-z0-9]$`)
	validPrefix      = regexp.MustCompile(`^(` + pathSegment + `(/` + pathSegment + `)*)?$`)
	validProviderURL = regexp.MustCompile(`^https://[A-Za-z0-9.-]+(/` + pathSegment + `)*$`)
)

// Validate checks, without asking AWS, that the store may hold the documents of
// an issuer with an IAM provider. stateStores are the URLs of kOps' state.
func (s Store) Validate(issuer string, stateStores []string) Checks {
	checks := append(s.checkBucket(), s.checkPrefix()...)
	if len(checks) == 0 { // else the store's own URL would repeat the finding
		checks = Checks{checkURL(issuer, true)}
	}
	return append(checks, s.checkStateStores(issuer, stateStores)...)
}

func (s Store) checkBucket() Checks {
	if validBucket.MatchString(s.Bucket) {
		return nil
	}
	fault := "is not a valid bucket name"
	if strings.Contains(s.Bucket, ".") {
		fault = "has dots, which S3's certificate doesn't cover and kOps refuses"
	}
	return Checks{Found(check.DiscoveryBucketName, Fail, "the bucket name %q %s", s.Bucket, fault).
		WithRemedy("Use a discovery bucket whose name has 3 to 63 lower-case letters, digits and hyphens.")}
}

func (s Store) checkPrefix() Checks {
	if validPrefix.MatchString(s.Prefix) {
		return nil
	}
	return Checks{Found(check.DiscoveryBucketName, Fail, "the prefix %q doesn't mean the same in a URL, an object key and a bucket policy", s.Prefix).
		WithRemedy("Use a prefix of letters, digits, dots, hyphens and underscores, with single slashes between its parts.")}
}

// checkStateStores keeps kOps' private keys out of a bucket that is read from outside.
func (s Store) checkStateStores(issuer string, stateStores []string) Checks {
	id := check.DiscoveryStateStore
	const remedy = "Use a bucket of its own for the discovery documents; `issuer-migrate publish --create-bucket` makes one."
	var checks Checks
	for _, location := range stateStores {
		state, err := ParseStore(location)
		switch {
		case err != nil || state.Bucket != s.Bucket: // not in S3, or elsewhere
		case s.serves(issuer):
			return Checks{Found(id, Fail, "bucket %s holds the cluster's state and private keys (%s), so nothing in it may be made public", s.Bucket, location).
				WithRemedy(remedy)}
		case state.overlaps(s):
			return Checks{Found(id, Fail, "%s overlaps the cluster's state and private keys (%s), which must stay out of a CDN's reach", s, location).
				WithRemedy(remedy)}
		default:
			checks = Checks{Found(id, Warn, "bucket %s also holds the cluster's state and private keys (%s)", s.Bucket, location).
				WithRemedy("Make sure that the CDN may read nothing but the two documents.")}
		}
	}
	return checks
}
