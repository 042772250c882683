package oidc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/aws-sdk-go-v2/service/s3control"
	smithyendpoints "github.com/aws/smithy-go/endpoints"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/pkg/issuer"
)

// ErrNoBucket says that a bucket doesn't exist.
var ErrNoBucket = errors.New("no such bucket")

// Buckets talks to S3.
type Buckets struct {
	waiter
	config aws.Config
}

func (c *Buckets) s3(region string) *s3.Client {
	return s3.NewFromConfig(c.config, func(o *s3.Options) {
		o.Region = region
		o.UsePathStyle = o.BaseEndpoint != nil // as kOps does
		o.DisableLogOutputChecksumValidationSkipped = true
	})
}

func (c *Buckets) s3Control(region string) *s3control.Client {
	return s3control.NewFromConfig(c.config, func(o *s3control.Options) {
		o.Region, o.EndpointResolverV2 = region, controlEndpoints{}
	})
}

// controlEndpoints keeps the SDK from putting the account's ID in front of an
// endpoint that can have no subdomain. The ID also travels in a header.
type controlEndpoints struct{}

func (controlEndpoints) ResolveEndpoint(ctx context.Context, p s3control.EndpointParameters) (smithyendpoints.Endpoint, error) {
	if u, err := url.Parse(aws.ToString(p.Endpoint)); err == nil {
		if _, err := netip.ParseAddr(u.Hostname()); err == nil || u.Hostname() == "localhost" {
			p.RequiresAccountId, p.AccountId = nil, nil
		}
	}
	return s3control.NewDefaultEndpointResolverV2().ResolveEndpoint(ctx, p)
}

// BucketRegion returns the region of a bucket. It needs no permission: S3 names
// the region even when it denies or redirects the request.
func (c *Buckets) BucketRegion(ctx context.Context, bucket string) (string, error) {
	head, err := c.s3(c.config.Region).HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &bucket})
	var response *smithyhttp.ResponseError
	var region string
	switch {
	case err == nil:
		region, err = aws.ToString(head.BucketRegion), errors.New("S3 did not name its region")
	case hasCode(err, "NotFound", "NoSuchBucket"):
		return "", fmt.Errorf("s3://%s: %w", bucket, ErrNoBucket)
	case errors.As(err, &response) && response.Response != nil && response.Response.Response != nil:
		region = response.Response.Header.Get("X-Amz-Bucket-Region")
	}
	if region == "" {
		return "", failed("s3:ListBucket", "bucket "+bucket, err)
	}
	return region, nil
}

// bucket is one bucket's settings and objects.
type bucket struct {
	*s3.Client
	waiter
	name *string
}

func (c *Buckets) bucket(store issuer.Store) bucket {
	return bucket{c.s3(store.Region), c.waiter, &store.Bucket}
}

func (b bucket) failed(action string, err error) error {
	return failed(action, "bucket "+*b.name, err)
}

// block is the four settings of Block Public Access.
type block struct{ blockACLs, ignoreACLs, blockPolicy, restrict bool }

var blockAll = block{true, true, true, true}

func (b block) or(other block) block {
	return block{b.blockACLs || other.blockACLs, b.ignoreACLs || other.ignoreACLs, b.blockPolicy || other.blockPolicy, b.restrict || other.restrict}
}

const noBlock = "NoSuchPublicAccessBlockConfiguration"

func (b bucket) block(ctx context.Context) (block, error) {
	out, err := b.GetPublicAccessBlock(ctx, &s3.GetPublicAccessBlockInput{Bucket: b.name})
	if hasCode(err, noBlock) {
		return block{}, nil
	} else if err != nil || out.PublicAccessBlockConfiguration == nil {
		return block{}, b.failed("s3:GetBucketPublicAccessBlock", err)
	}
	set := out.PublicAccessBlockConfiguration
	return block{aws.ToBool(set.BlockPublicAcls), aws.ToBool(set.IgnorePublicAcls), aws.ToBool(set.BlockPublicPolicy), aws.ToBool(set.RestrictPublicBuckets)}, nil
}

func (b bucket) setBlock(ctx context.Context, set block) error {
	_, err := b.PutPublicAccessBlock(ctx, &s3.PutPublicAccessBlockInput{Bucket: b.name, PublicAccessBlockConfiguration: &types.PublicAccessBlockConfiguration{
		BlockPublicAcls: &set.blockACLs, IgnorePublicAcls: &set.ignoreACLs, BlockPublicPolicy: &set.blockPolicy, RestrictPublicBuckets: &set.restrict,
	}})
	return b.failed("s3:PutBucketPublicAccessBlock", err)
}

func (c *Buckets) accountBlock(ctx context.Context, id, region string) (block, error) {
	out, err := c.s3Control(region).GetPublicAccessBlock(ctx, &s3control.GetPublicAccessBlockInput{AccountId: &id})
	if hasCode(err, noBlock) {
		return block{}, nil
	} else if err != nil || out.PublicAccessBlockConfiguration == nil {
		return block{}, failed("s3:GetAccountPublicAccessBlock", "account "+id, err)
	}
	set := out.PublicAccessBlockConfiguration
	return block{aws.ToBool(set.BlockPublicAcls), aws.ToBool(set.IgnorePublicAcls), aws.ToBool(set.BlockPublicPolicy), aws.ToBool(set.RestrictPublicBuckets)}, nil
}

// policy returns the bucket's policy. Only S3's word that there is none gives
// an empty one, since a put replaces the whole.
func (b bucket) policy(ctx context.Context) (awspolicy.Policy, error) {
	out, err := b.GetBucketPolicy(ctx, &s3.GetBucketPolicyInput{Bucket: b.name})
	if hasCode(err, "NoSuchBucketPolicy") {
		return awspolicy.Policy{}, nil
	} else if err != nil {
		return awspolicy.Policy{}, b.failed("s3:GetBucketPolicy", err)
	}
	policy, err := awspolicy.Parse(aws.ToString(out.Policy))
	return policy, b.failed("s3:GetBucketPolicy", err)
}

// public is the question by which kOps decides whether to send a public ACL.
func (b bucket) public(ctx context.Context) (bool, error) {
	out, err := b.GetBucketPolicyStatus(ctx, &s3.GetBucketPolicyStatusInput{Bucket: b.name})
	if hasCode(err, "NoSuchBucketPolicy") {
		return false, nil
	}
	return err == nil && out.PolicyStatus != nil && aws.ToBool(out.PolicyStatus.IsPublic), b.failed("s3:GetBucketPolicyStatus", err)
}

func (b bucket) hasACLs(ctx context.Context) (bool, error) {
	out, err := b.GetBucketOwnershipControls(ctx, &s3.GetBucketOwnershipControlsInput{Bucket: b.name})
	if hasCode(err, "OwnershipControlsNotFoundError") {
		return true, nil
	} else if err != nil || out.OwnershipControls == nil {
		return false, b.failed("s3:GetBucketOwnershipControls", err)
	}
	for _, rule := range out.OwnershipControls.Rules {
		if rule.ObjectOwnership == types.ObjectOwnershipBucketOwnerEnforced {
			return false, nil
		}
	}
	return true, nil
}

func (b bucket) usesKMS(ctx context.Context) (bool, error) {
	out, err := b.GetBucketEncryption(ctx, &s3.GetBucketEncryptionInput{Bucket: b.name})
	if hasCode(err, "ServerSideEncryptionConfigurationNotFoundError") {
		return false, nil
	} else if err != nil || out.ServerSideEncryptionConfiguration == nil {
		return false, b.failed("s3:GetEncryptionConfiguration", err)
	}
	for _, rule := range out.ServerSideEncryptionConfiguration.Rules {
		if rule.ApplyServerSideEncryptionByDefault != nil && isKMS(rule.ApplyServerSideEncryptionByDefault.SSEAlgorithm) {
			return true, nil
		}
	}
	return false, nil
}

func isKMS(algorithm types.ServerSideEncryption) bool {
	return strings.HasPrefix(string(algorithm), "aws:kms")
}

// object is a document in the bucket.
type object struct {
	exists, kms bool
	data        []byte
	etag        *string
}

func (b bucket) object(ctx context.Context, key string) (object, error) {
	out, err := b.GetObject(ctx, &s3.GetObjectInput{Bucket: b.name, Key: &key})
	if hasCode(err, "NoSuchKey") {
		return object{}, nil
	} else if err != nil {
		return object{}, failed("s3:GetObject", *b.name+"/"+key, err)
	}
	defer func() { _ = out.Body.Close() }()
	data, err := io.ReadAll(io.LimitReader(out.Body, maxDocument))
	return object{true, isKMS(out.ServerSideEncryption), data, out.ETag}, failed("s3:GetObject", *b.name+"/"+key, err)
}

func (b bucket) hasPublicACL(ctx context.Context, key string) (bool, error) {
	out, err := b.GetObjectAcl(ctx, &s3.GetObjectAclInput{Bucket: b.name, Key: &key})
	if err != nil {
		return false, failed("s3:GetObjectAcl", *b.name+"/"+key, err)
	}
	for _, grant := range out.Grants {
		if grant.Grantee != nil && strings.HasSuffix(aws.ToString(grant.Grantee.URI), "/global/AllUsers") && grant.Permission == types.PermissionRead {
			return true, nil
		}
	}
	return false, nil
}

// neighbourPages limits the search of a bucket to 20,000 objects.
const neighbourPages = 20

// neighbour returns the key of another issuer's discovery document that is public by its ACL, or "".
func (b bucket) neighbour(ctx context.Context, own string) (string, error) {
	pages := s3.NewListObjectsV2Paginator(b, &s3.ListObjectsV2Input{Bucket: b.name})
	for n := 0; pages.HasMorePages(); n++ {
		if n == neighbourPages {
			return "", fmt.Errorf("bucket %s has too many objects to search for other issuers' documents", *b.name)
		}
		page, err := pages.NextPage(ctx)
		if err != nil {
			return "", b.failed("s3:ListBucket", err)
		}
		for _, item := range page.Contents {
			if key := aws.ToString(item.Key); key != own && strings.HasSuffix(key, issuer.DiscoveryPath) {
				if public, err := b.hasPublicACL(ctx, key); public || err != nil {
					return key, err
				}
			}
		}
	}
	return "", nil
}
