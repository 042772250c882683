package issuer

import (
	"fmt"
	"regexp"
	"strings"
)

// Store is the place in S3 that serves an issuer's discovery document and keys.
type Store struct {
	Bucket string `json:"bucket"`
	// Prefix has no slash at either end, and may be empty.
	Prefix string `json:"prefix,omitempty"`
	// Region is the bucket's region.
	Region string `json:"region,omitempty"`
}

// The documents that a store serves, relative to its prefix and to the issuer's URL.
const (
	DiscoveryPath = ".well-known/openid-configuration"
	KeysPath      = "openid/v1/jwks"
)

// STSAudience is the audience that the AWS SDKs and most add-ons ask for. kOps
// removes it from the IAM provider unless additionalAudiences lists it.
const STSAudience = "sts.amazonaws.com"

// ParseStore reads s3://BUCKET/PREFIX. The Region of the result is empty.
func ParseStore(url string) (Store, error) {
	rest, ok := strings.CutPrefix(url, "s3://")
	bucket, prefix, _ := strings.Cut(rest, "/")
	if !ok || bucket == "" {
		return Store{}, fmt.Errorf("%q is not an S3 location: write it as s3://BUCKET or s3://BUCKET/PREFIX", url)
	}
	return Store{Bucket: bucket, Prefix: strings.Trim(prefix, "/")}, nil
}

// String returns the store as s3://BUCKET/PREFIX.
func (s Store) String() string {
	return strings.TrimSuffix("s3://"+s.Bucket+"/"+s.Prefix, "/")
}

// Key returns the object key of DiscoveryPath or KeysPath.
func (s Store) Key(path string) string {
	return strings.TrimPrefix(s.Prefix+"/"+path, "/")
}

// URL returns the issuer that kOps derives from the store. IPv6-only clusters
// get the dual-stack form.
func (s Store) URL(dualStack bool) string {
	host := s.Bucket + ".s3."
	if dualStack {
		host += "dualstack."
	}
	return strings.TrimSuffix("https://"+host+s.Region+"."+s.domain()+"/"+s.Prefix, "/")
}

const usualDomain = "amazonaws.com"

// domain is that of the region's partition.
func (s Store) domain() string {
	switch {
	case strings.HasPrefix(s.Region, "cn-"):
		return "amazonaws.com.cn"
	case strings.HasPrefix(s.Region, "eusc-"):
		return "amazonaws.eu"
	}
	return usualDomain
}

// accountRegional matches the name of a bucket in an account's regional namespace: PREFIX-ACCOUNT-REGION-an.
var accountRegional = regexp.MustCompile(`-\d{12}-([a-z]+(?:-[a-z]+)+-\d+)-an$`)

// NamedRegion returns the region in the name of an account-regional bucket, or "" for any other bucket.
func (s Store) NamedRegion() string {
	if m := accountRegional.FindStringSubmatch(s.Bucket); m != nil {
		return m[1]
	}
	return ""
}

// overlaps reports whether one of the two stores lies within the other.
func (s Store) overlaps(other Store) bool {
	a, b := s.Key(""), other.Key("")
	return s.Bucket == other.Bucket && (strings.HasPrefix(a, b) || strings.HasPrefix(b, a))
}

// The forms of a store's URL that kOps derives. Up to 1.30.3, IPv6-only clusters got the second.
var (
	bucketInHost = regexp.MustCompile(`^https://([^/]+)\.s3\.(?:dualstack\.)?([a-z0-9-]+)\.amazonaws\.(?:com|com\.cn|eu)(?:/(.*))?$`)
	bucketInPath = regexp.MustCompile(`^https://s3\.dualstack\.([a-z0-9-]+)\.amazonaws\.com/([^/]+)(?:/(.*))?$`)
)

// storeAt returns the store from which kOps derives an issuer's URL, if there is one.
func storeAt(issuer string) (Store, bool) {
	if m := bucketInHost.FindStringSubmatch(issuer); m != nil {
		return Store{Bucket: m[1], Region: m[2], Prefix: strings.Trim(m[3], "/")}, true
	}
	if m := bucketInPath.FindStringSubmatch(issuer); m != nil {
		return Store{Bucket: m[2], Region: m[1], Prefix: strings.Trim(m[3], "/")}, true
	}
	return Store{}, false
}

// same reports whether two stores are the same place. Bucket names are global,
// so the region doesn't count.
func (s Store) same(other Store) bool {
	return s.Bucket == other.Bucket && s.Prefix == other.Prefix
}

// serves reports whether the issuer is this store's own URL, in any of its forms.
func (s Store) serves(issuer string) bool {
	at, ok := storeAt(issuer)
	return ok && s.same(at)
}

// anyS3URL also matches the forms that kOps doesn't derive, but that people pin:
// without a region, with a hyphen before it, and with the bucket in the path.
var anyS3URL = regexp.MustCompile(`^https://(?:([^/]+)\.)?s3(?:[.-][a-z0-9-]+){0,3}\.amazonaws\.(?:com|com\.cn|eu)(/.*)?$`)

// isAt reports whether S3 answers for the issuer with this store's documents.
func (s Store) isAt(issuer string) bool {
	at, ok := storeBehind(issuer)
	return ok && s.same(at)
}
