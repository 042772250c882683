package oidc

import (
	"crypto/sha256"
	"fmt"
	"net/url"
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
	// S3Endpoint and S3Region are the values of S3_ENDPOINT and S3_REGION, which redirect kOps' writes.
	S3Endpoint, S3Region string
	// Labels are the cluster's cloudLabels. What is made for the site is tagged with them.
	Labels map[string]string
	// CDN, if set, allows making a distribution, and says that the Issuer is its URL.
	CDN *CDN

	// CreateBucket allows making the bucket, with the settings that it needs.
	CreateBucket bool
	// AllowPublicPolicy allows turning off the two settings of an existing
	// bucket's Block Public Access that rule out a public policy.
	AllowPublicPolicy bool
	// Waived, if set, says which findings the user has accepted. It is asked only
	// about doubts that the user can settle: discovery.neighbours, cleanup.shared, and
	// discovery.account, .policy, .writers or .lifecycle when they are unknown.
	Waived func(issuer.Check) bool
}

// documentPaths has the keys first: a discovery document never points at nothing.
var documentPaths = []string{issuer.KeysPath, issuer.DiscoveryPath}

// direct reports whether STS reads the bucket itself.
func (s Site) direct() bool {
	// kOps up to 1.30.3 gives IPv6-only clusters this form.
	bucketInPath := "https://s3.dualstack." + s.Store.Region + ".amazonaws.com/" + strings.TrimPrefix(s.Store.String(), "s3://")
	return s.Issuer == s.Store.URL(false) || s.Issuer == s.Store.URL(true) || s.Issuer == bucketInPath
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

func (s Site) bucketARN() string {
	return "arn:" + partitionOf(s.Store.Region) + ":s3:::" + s.Store.Bucket
}

func (s Site) objectARN(path string) string { return s.bucketARN() + "/" + s.Store.Key(path) }

func (s Site) documentARNs() awspolicy.Values {
	return awspolicy.Values{s.objectARN(issuer.DiscoveryPath), s.objectARN(issuer.KeysPath)}
}

// How the Sids of our statements start.
const publicSid, cdnSid = "ReadIssuerDocuments", "ServeIssuerDocuments"

// sid differs by prefix, as clusters may share a bucket.
func (s Site) sid(start string) string {
	digest := sha256.Sum256([]byte(s.Store.Prefix))
	return fmt.Sprintf("%s%X", start, digest[:4])
}

// grant is the statement that lets anybody read the two documents.
func (s Site) grant() awspolicy.Statement {
	return awspolicy.Statement{
		Sid: s.sid(publicSid), Effect: awspolicy.Allow,
		Principal: awspolicy.Everyone(), Action: awspolicy.Values{"s3:GetObject"}, Resource: s.documentARNs(),
	}
}

// hostIn returns the host and port of a URL, or the text itself if it is none.
func hostIn(address string) string {
	if u, err := url.Parse(address); err == nil && u.Host != "" {
		address = u.Host
	}
	return strings.ToLower(address)
}

func atAWS(host string) bool {
	return strings.HasSuffix(strings.TrimSuffix(host, ".cn"), ".amazonaws.com") || strings.HasSuffix(host, ".amazonaws.eu")
}

func partitionOf(region string) string {
	switch {
	case strings.HasPrefix(region, "cn-"):
		return "aws-cn"
	case strings.HasPrefix(region, "us-gov-"):
		return "aws-us-gov"
	case strings.HasPrefix(region, "eusc-"):
		return "aws-eusc"
	}
	return "aws"
}

// validate makes the checks that need no access to AWS.
func (s Site) validate() issuer.Checks {
	site := pass(idSite, "%s can be served from %s", s.Issuer, s.Store)
	if _, err := publicKeys(s.Keys); err != nil {
		site = finding(idSite, issuer.Unknown, "See that the API servers answer at /openid/v1/jwks, then run the command again.", "%v", err)
	}
	if s.Store.Region == "" {
		site = fail(idSite, "Give it with --bucket-region.", "the region of bucket %s is not known", s.Store.Bucket)
	}
	state := pass(idStateStore, "bucket %s holds none of the cluster's state", s.Store.Bucket)
	for _, check := range s.Store.Validate(s.Issuer, s.StateStores) {
		switch {
		case check.ID == idStateStore:
			state = check
		case check.Blocks():
			site = fail(idSite, check.Remedy, "%s", check.Message)
		}
	}
	if s.CDN != nil {
		return append(issuer.Checks{site, state}, s.CDN.Validate(s.Store, s.Issuer)...)
	}
	return issuer.Checks{site, state}
}
