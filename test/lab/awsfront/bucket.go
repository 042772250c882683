package awsfront

import (
	"encoding/xml"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

const (
	ownerEnforced   = "BucketOwnerEnforced"
	maxBucketPolicy = 20 << 10
)

// bucket holds the settings that bear on public access. Front.mu guards all but name, region and owner.
type bucket struct {
	name, region, owner string
	tags                string             // as XML
	ownership           string             // empty: no ownership controls, as on old buckets
	block               *publicAccessBlock // nil: none set
	encryption          string
	policyText          []byte
	policy              policy
	objects             map[string]object
}

type object struct{ publicACL, kms bool }

type publicAccessBlock struct {
	XMLName                                                                     xml.Name `xml:"PublicAccessBlockConfiguration"`
	BlockPublicAcls, IgnorePublicAcls, BlockPublicPolicy, RestrictPublicBuckets bool
}

func blockAll() *publicAccessBlock {
	return &publicAccessBlock{BlockPublicAcls: true, IgnorePublicAcls: true, BlockPublicPolicy: true, RestrictPublicBuckets: true}
}

// newBucket has the defaults that S3 has given new buckets since April 2023.
func newBucket(name, region, owner string) *bucket {
	return &bucket{name: name, region: region, owner: owner, ownership: ownerEnforced, block: blockAll(), encryption: "AES256", objects: map[string]object{}}
}

func (b *bucket) arn() string {
	return "arn:" + partitionOf(b.region) + ":s3:::" + b.name
}

func (b *bucket) honoursACLs(block publicAccessBlock) bool {
	return b.ownership != ownerEnforced && !block.IgnorePublicAcls
}

// effectiveBlock is the strictest of all settings that apply to the bucket.
func (f *Front) effectiveBlock(b *bucket) (block publicAccessBlock) {
	if f.settings.HiddenBlock {
		return *blockAll()
	}
	for _, level := range []*publicAccessBlock{b.block, f.accountBlocks[b.owner]} {
		if level != nil {
			block.BlockPublicAcls = block.BlockPublicAcls || level.BlockPublicAcls
			block.IgnorePublicAcls = block.IgnorePublicAcls || level.IgnorePublicAcls
			block.BlockPublicPolicy = block.BlockPublicPolicy || level.BlockPublicPolicy
			block.RestrictPublicBuckets = block.RestrictPublicBuckets || level.RestrictPublicBuckets
		}
	}
	return block
}

// bucketSetting serves the calls on settings that the Front keeps.
func (f *Front) bucketSetting(w http.ResponseWriter, c *call, b *bucket) (handled bool, err *apiError) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case strings.HasSuffix(c.action, "PublicAccessBlock"):
		return true, serveBlock(w, c, &b.block)
	case strings.Contains(c.action, "BucketPolicy"):
		return true, b.servePolicy(w, c, f.effectiveBlock(b))
	case strings.HasSuffix(c.action, "BucketOwnershipControls"):
		return true, b.serveOwnership(w, c)
	case strings.HasSuffix(c.action, "BucketEncryption"):
		return true, b.serveEncryption(w, c)
	case c.action == "GetBucketTagging" && b.tags != "":
		replyXML(w, http.StatusOK, "<Tagging><TagSet>"+b.tags+"</TagSet></Tagging>")
		return true, nil
	}
	return false, nil
}

func decodeXML(c *call, into any) *apiError {
	if err := xml.Unmarshal(c.body, into); err != nil {
		return &apiError{http.StatusBadRequest, "MalformedXML", err.Error()}
	}
	return nil
}

func serveBlock(w http.ResponseWriter, c *call, block **publicAccessBlock) *apiError {
	switch c.Method {
	case http.MethodPut:
		*block = &publicAccessBlock{}
		return decodeXML(c, *block)
	case http.MethodDelete:
		*block = nil
	default:
		if *block == nil {
			return &apiError{http.StatusNotFound, "NoSuchPublicAccessBlockConfiguration", "The public access block configuration was not found"}
		}
		body, err := xml.Marshal(*block)
		if err != nil {
			return internalError(err)
		}
		replyXML(w, http.StatusOK, string(body))
	}
	return nil
}

func (b *bucket) servePolicy(w http.ResponseWriter, c *call, block publicAccessBlock) *apiError {
	switch {
	case c.Method == http.MethodPut:
		p, err := parsePolicy(c.body)
		if err != nil {
			return &apiError{http.StatusBadRequest, "MalformedPolicy", err.Error()}
		}
		if sizeOf(string(c.body)) > maxBucketPolicy {
			return &apiError{http.StatusBadRequest, "MalformedPolicy", "Normalized policy document exceeds the maximum allowed size of 20480 bytes"}
		}
		for _, s := range p.Statement {
			if slices.ContainsFunc(s.Resource, func(r string) bool { return r != b.arn() && !strings.HasPrefix(r, b.arn()+"/") }) {
				return &apiError{http.StatusBadRequest, "MalformedPolicy", "Policy has invalid resource"}
			}
		}
		if p.public() && block.BlockPublicPolicy {
			return denied("User is not authorized to perform: s3:PutBucketPolicy because public policies are blocked by the BlockPublicPolicy block public access setting.")
		}
		b.policyText, b.policy = c.body, p
	case c.Method == http.MethodDelete:
		b.policyText, b.policy = nil, policy{}
	case b.policyText == nil:
		return &apiError{http.StatusNotFound, "NoSuchBucketPolicy", "The bucket policy does not exist"}
	case c.action == "GetBucketPolicyStatus":
		replyXML(w, http.StatusOK, fmt.Sprintf("<PolicyStatus><IsPublic>%t</IsPublic></PolicyStatus>", b.policy.public()))
	default:
		reply(w, http.StatusOK, "application/json", string(b.policyText))
	}
	return nil
}

// sizeOf measures a policy as AWS does, without white space.
func sizeOf(document string) int {
	return len(strings.Join(strings.Fields(document), ""))
}

func (b *bucket) serveOwnership(w http.ResponseWriter, c *call) *apiError {
	switch {
	case c.Method == http.MethodPut:
		return decodeXML(c, &struct {
			Ownership *string `xml:"Rule>ObjectOwnership"`
		}{&b.ownership})
	case c.Method == http.MethodDelete:
		b.ownership = ""
	case b.ownership == "":
		return &apiError{http.StatusNotFound, "OwnershipControlsNotFoundError", "The bucket ownership controls were not found"}
	default:
		replyXML(w, http.StatusOK, "<OwnershipControls><Rule><ObjectOwnership>"+escape(b.ownership)+"</ObjectOwnership></Rule></OwnershipControls>")
	}
	return nil
}

func (b *bucket) serveEncryption(w http.ResponseWriter, c *call) *apiError {
	switch c.Method {
	case http.MethodPut:
		return decodeXML(c, &struct {
			Algorithm *string `xml:"Rule>ApplyServerSideEncryptionByDefault>SSEAlgorithm"`
		}{&b.encryption})
	case http.MethodDelete:
		b.encryption = "AES256"
	default:
		replyXML(w, http.StatusOK, "<ServerSideEncryptionConfiguration><Rule><ApplyServerSideEncryptionByDefault><SSEAlgorithm>"+
			escape(b.encryption)+"</SSEAlgorithm></ApplyServerSideEncryptionByDefault></Rule></ServerSideEncryptionConfiguration>")
	}
	return nil
}
