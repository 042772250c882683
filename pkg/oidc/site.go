package oidc

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/pkg/issuer"
)

// Site is an issuer and the place that serves its documents.
type Site struct {
	// Issuer is the issuer's URL. Any other than the store's own means that a CDN
	// stands in front of the bucket, and nothing is made public.
	Issuer string
	// Store has the documents. Its Region must be set.
	Store issuer.Store
	// Cluster is the cluster's name.
	Cluster string
	// IPv6Only says that kOps takes the dual-stack form for the store's URL.
	IPv6Only bool
	// Audiences are the provider's additionalAudiences. It always gets amazonaws.com and sts.amazonaws.com.
	Audiences []string
	// Keys are the keys that the API servers trust.
	Keys jose.JSONWebKeySet
	// StateStores are the URLs under which kOps keeps the cluster's state.
	StateStores []string
	// StateACL is the value of KOPS_STATE_S3_ACL, which kOps also puts on the documents.
	StateACL string

	// CreateBucket allows making the bucket, with the settings that it needs.
	CreateBucket bool
	// AllowPublicPolicy allows turning off the two settings of an existing
	// bucket's Block Public Access that rule out a public policy.
	AllowPublicPolicy bool
	// Waived, if set, says which findings the user has accepted. It is asked only
	// about doubts that the user can settle: discovery.neighbours, and
	// discovery.account or discovery.policy when they are unknown.
	Waived func(issuer.Check) bool
}

// documentPaths has the keys first: a discovery document never points at nothing.
var documentPaths = []string{issuer.KeysPath, issuer.DiscoveryPath}

// direct reports whether STS reads the bucket itself.
func (s Site) direct() bool {
	return s.Issuer == s.Store.URL(false) || s.Issuer == s.Store.URL(true)
}

// audiences are in the order in which kOps lists them.
func (s Site) audiences() []string {
	list := []string{"amazonaws.com"}
	for _, audience := range append(slices.Clone(s.Audiences), issuer.STSAudience) {
		if !slices.Contains(list, audience) {
			list = append(list, audience)
		}
	}
	return list
}

func (s Site) objectURL(path string) string {
	return "s3://" + s.Store.Bucket + "/" + s.Store.Key(path)
}

func (s Site) objectARN(path string) string {
	return "arn:" + partitionOf(s.Store.Region) + ":s3:::" + s.Store.Bucket + "/" + s.Store.Key(path)
}

// grant is the statement that lets anybody read the two documents. Its Sid
// differs by prefix, as clusters may share a bucket.
func (s Site) grant() awspolicy.Statement {
	digest := sha256.Sum256([]byte(s.Store.Prefix))
	return awspolicy.Statement{
		Sid: fmt.Sprintf("ReadIssuerDocuments%X", digest[:4]), Effect: awspolicy.Allow,
		Principal: awspolicy.Everyone(), Action: awspolicy.Values{"s3:GetObject"},
		Resource: awspolicy.Values{s.objectARN(issuer.DiscoveryPath), s.objectARN(issuer.KeysPath)},
	}
}

func partitionOf(region string) string {
	switch {
	case strings.HasPrefix(region, "cn-"):
		return "aws-cn"
	case strings.HasPrefix(region, "us-gov-"):
		return "aws-us-gov"
	}
	return "aws"
}

// A path keeps to characters that mean nothing in a URL, an ARN or a policy.
const pathSegment = `[.]*[A-Za-z0-9_~-][A-Za-z0-9._~-]*`

var (
	validBucket = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{1,61}[a-z0-9]$`)
	validPrefix = regexp.MustCompile(`^(` + pathSegment + `(/` + pathSegment + `)*)?$`)
	validIssuer = regexp.MustCompile(`^https://[A-Za-z0-9.-]+(/` + pathSegment + `)*$`)
)

// maxProviderURL is IAM's limit.
const maxProviderURL = 255

// validate makes the checks that need no access to AWS.
func (s Site) validate() issuer.Checks {
	return issuer.Checks{s.checkNames(), s.checkStateStore()}
}

func (s Site) checkNames() issuer.Check {
	switch {
	case !validBucket.MatchString(s.Store.Bucket):
		return fail(idSite, "Use a bucket whose name has 3 to 63 lower-case letters, digits and hyphens. kOps refuses dots, which S3's certificate doesn't cover.",
			"%q can't be the name of a discovery bucket", s.Store.Bucket)
	case !validPrefix.MatchString(s.Store.Prefix):
		return fail(idSite, "Use a prefix of letters, digits, dots, hyphens and underscores, with single slashes between its parts.",
			"the prefix %q would mean something else in a URL or a bucket policy", s.Store.Prefix)
	case s.Store.Region == "":
		return fail(idSite, "Give it with --bucket-region.", "the region of bucket %s is not known", s.Store.Bucket)
	case !validIssuer.MatchString(s.Issuer) || len(s.Issuer) > maxProviderURL:
		return fail(idSite, "Use an https URL of at most 255 characters, with no port, query or trailing slash.",
			"%q can't be the URL of an IAM OIDC provider", s.Issuer)
	}
	if _, err := publicKeys(s.Keys); err != nil {
		return finding(idSite, issuer.Unknown, "See that the API servers answer at /openid/v1/jwks, then run the command again.", "%v", err)
	}
	return pass(idSite, "%s can be served from %s", s.Issuer, s.Store)
}

func (s Site) checkStateStore() issuer.Check {
	const remedy = "Use a bucket of its own for --discovery-store; --create-bucket makes one."
	check := pass(idStateStore, "bucket %s holds none of the cluster's state", s.Store.Bucket)
	for _, location := range s.StateStores {
		state, err := issuer.ParseStore(location)
		switch {
		case err != nil || state.Bucket != s.Store.Bucket: // not in S3, or elsewhere
		case s.direct():
			return fail(idStateStore, remedy, "bucket %s holds the cluster's state and private keys (%s): nothing in it will be made public", state.Bucket, location)
		case state.Overlaps(s.Store):
			return fail(idStateStore, remedy, "%s overlaps the cluster's state and private keys (%s), which must stay out of a CDN's reach", s.Store, location)
		default:
			check = warn(idStateStore, "Make sure that the CDN may read nothing but the two documents.", "bucket %s also holds the cluster's state and private keys (%s)", state.Bucket, location)
		}
	}
	return check
}
