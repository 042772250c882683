package awsfront

import (
	"cmp"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
)

// The paths of S3 Control.
const (
	accountBlockPath = "/v20180820/configuration/publicAccessBlock"
	tagsPath         = "/v20180820/tags/"
)

var bucketHost = regexp.MustCompile(`^(.+)\.s3(?:\.dualstack)?(?:\.([a-z0-9-]+))?\.amazonaws\.com(?:\.cn)?$`)

// subresources names the operations on a bucket by their query parameter.
var subresources = map[string]string{
	"policy": "BucketPolicy", "policyStatus": "BucketPolicyStatus", "publicAccessBlock": "PublicAccessBlock",
	"ownershipControls": "BucketOwnershipControls", "encryption": "BucketEncryption", "location": "BucketLocation",
	"acl": "BucketAcl", "tagging": "BucketTagging", "versioning": "BucketVersioning", "versions": "ObjectVersions",
	"list-type": "Objects", "delete": "Objects",
}

// parseS3 finds the bucket, key and operation, and turns the request to path style.
func (f *Front) parseS3(c *call) {
	verb := c.Method[:1] + strings.ToLower(c.Method[1:])
	if c.URL.Path == accountBlockPath {
		c.action = verb + "AccountPublicAccessBlock"
		return
	}
	host, _, _ := strings.Cut(c.Host, ":")
	if match := bucketHost.FindStringSubmatch(host); match != nil {
		c.URL.Path, c.URL.RawPath, c.region = "/"+match[1]+c.URL.Path, "", match[2]
	} else if origin, ok := f.current().CDNs[host]; ok {
		c.URL.Path, c.URL.RawPath, c.signed = "/"+origin+c.URL.Path, "", true
	}
	c.bucket, c.key, _ = strings.Cut(strings.TrimPrefix(c.URL.Path, "/"), "/")
	query := c.URL.Query()
	switch {
	case !c.signed:
		c.action = "Anonymous" + verb
	case c.key != "" && query.Has("acl"):
		c.action = verb + "ObjectAcl"
	case c.key != "":
		c.action = verb + "Object"
	default:
		c.action = verb + "Bucket"
		for parameter, name := range subresources {
			if query.Has(parameter) {
				c.action = verb + name
			}
		}
		if c.action == "PutBucket" {
			c.action = "CreateBucket"
		}
	}
}

func (f *Front) s3(w http.ResponseWriter, c *call) *apiError {
	switch {
	case c.URL.Path == accountBlockPath:
		f.mu.Lock()
		defer f.mu.Unlock()
		return serveBlock(w, c, &f.accountBlock)
	case c.Method == http.MethodGet && strings.HasPrefix(c.URL.Path, tagsPath):
		// Terraform asks for those of each bucket that it makes. No test sets any.
		replyXML(w, http.StatusOK, "<ListTagsForResourceResult><Tags/></ListTagsForResourceResult>")
		return nil
	case c.bucket == "":
		f.forward(w, c)
		return nil
	case c.action == "CreateBucket":
		return f.createBucket(w, c)
	}
	b, err := f.findBucket(c)
	if err != nil {
		return err
	}
	if c.region != "" && c.region != b.region && c.action != "GetBucketLocation" {
		w.Header().Set("X-Amz-Bucket-Region", b.region)
		return &apiError{http.StatusMovedPermanently, "PermanentRedirect", "The bucket you are attempting to access must be addressed using the specified endpoint."}
	}
	if owner := c.Header.Get("X-Amz-Expected-Bucket-Owner"); owner != "" && owner != cmp.Or(f.current().Owners[c.bucket], Account) {
		return denied("Access Denied")
	}
	if !c.signed || c.key != "" {
		return f.object(w, c, b)
	}
	if handled, err := f.bucketSetting(w, c, b); handled {
		return err
	}
	if status := f.forward(w, c); c.action == "DeleteBucket" && status == http.StatusNoContent {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.buckets, c.bucket)
	}
	return nil
}

func (f *Front) createBucket(w http.ResponseWriter, c *call) *apiError {
	if _, foreign := f.current().Owners[c.bucket]; foreign {
		return &apiError{http.StatusConflict, "BucketAlreadyExists", "The requested bucket name is not available."}
	}
	ownership := c.Header.Get("X-Amz-Object-Ownership")
	answer := httptest.NewRecorder()
	if f.forward(answer, c) == http.StatusOK && ownership != "" {
		b, err := f.findBucket(c)
		if err != nil {
			return err
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		b.ownership = ownership
	}
	replyXML(w, answer.Code, answer.Body.String())
	return nil
}

// findBucket returns the call's bucket. One that only moto knows so far gets
// the settings of a new bucket.
func (f *Front) findBucket(c *call) (*bucket, *apiError) {
	f.mu.Lock()
	b := f.buckets[c.bucket]
	f.mu.Unlock()
	if b != nil {
		return b, nil
	}
	request, err := http.NewRequestWithContext(c.Context(), http.MethodHead, f.config.Upstream+"/"+c.bucket, nil)
	if err != nil {
		return nil, internalError(err)
	}
	request.Header.Set("Authorization", authorization("s3", cmp.Or(c.region, "us-east-1")))
	response, err := f.moto.Do(request)
	if err != nil {
		return nil, internalError(err)
	}
	_ = response.Body.Close() // empty
	if response.StatusCode != http.StatusOK {
		return nil, &apiError{http.StatusNotFound, "NoSuchBucket", "The specified bucket does not exist"}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.buckets[c.bucket] == nil {
		f.buckets[c.bucket] = newBucket(c.bucket, response.Header.Get("X-Amz-Bucket-Region"))
	}
	return f.buckets[c.bucket], nil
}

func (f *Front) object(w http.ResponseWriter, c *call, b *bucket) *apiError {
	f.mu.Lock()
	block := f.effectiveBlock(b)
	err := b.authorize(c, block)
	stored, encryption := b.objects[c.key], cmp.Or(c.Header.Get(encryptionHeader), b.encryption)
	aclIgnored := stored.publicACL && !b.honoursACLs(block)
	f.mu.Unlock()
	if err != nil {
		return err
	}
	if c.action == "GetObjectAcl" && aclIgnored { // S3 reports the permissions in effect
		replyXML(w, http.StatusOK, "<AccessControlPolicy><AccessControlList></AccessControlList></AccessControlPolicy>")
		return nil
	}
	if c.action == "PutObject" {
		c.Header.Set(encryptionHeader, encryption)
	}
	c.Header.Set("Authorization", authorization("s3", b.region))
	answer := httptest.NewRecorder() // the caller must not hear of a write before it is noted
	status := f.forward(answer, c)
	f.mu.Lock()
	switch {
	case status >= http.StatusMultipleChoices:
	case c.action == "PutObject":
		b.objects[c.key] = object{publicACL: hasPublicACL(c), kms: strings.HasPrefix(encryption, "aws:kms")}
	case c.action == "PutObjectAcl":
		b.objects[c.key] = object{publicACL: hasPublicACL(c), kms: stored.kms}
	case c.action == "DeleteObject":
		delete(b.objects, c.key)
	}
	f.mu.Unlock()
	if !c.signed && status == http.StatusNotFound { // without s3:ListBucket, a missing key is not admitted
		return denied("Access Denied")
	}
	for name, values := range answer.Header() {
		w.Header()[name] = values
	}
	w.WriteHeader(status)
	_, _ = answer.Body.WriteTo(w) // the client has gone
	return nil
}

const encryptionHeader = "X-Amz-Server-Side-Encryption"

func hasPublicACL(c *call) bool {
	return strings.HasPrefix(c.Header.Get("X-Amz-Acl"), "public-read")
}

// authorize applies the bucket's policy and settings to a call on an object.
func (b *bucket) authorize(c *call, block publicAccessBlock) *apiError {
	a := access{
		principal: "anonymous", action: "s3:GetObject", resource: b.arn() + "/" + c.key,
		context: map[string]string{"aws:securetransport": "true", "s3:tlsversion": "1.3", "aws:sourceip": "203.0.113.7", "aws:principalaccount": "anonymous"},
	}
	if c.signed {
		a.principal, a.action = "arn:aws:iam::"+Account+":root", "s3:"+strings.Replace(c.action, "Head", "Get", 1)
		a.context["aws:principalaccount"], a.context["aws:principalorgid"] = Account, "o-lab"
		for _, header := range []string{encryptionHeader, "X-Amz-Acl"} {
			if value := c.Header.Get(header); value != "" {
				a.context["s3:"+strings.ToLower(header)] = value
			}
		}
	}
	if b.policy.has("Deny", a) {
		return denied("Access Denied with an explicit deny in a resource-based policy")
	}
	if c.signed {
		acl := c.Header.Get("X-Amz-Acl")
		if b.ownership == ownerEnforced && acl != "" && acl != "private" && acl != "bucket-owner-full-control" {
			return &apiError{http.StatusBadRequest, "AccessControlListNotSupported", "The bucket does not allow ACLs"}
		}
		if hasPublicACL(c) && block.BlockPublicAcls {
			return denied("Access Denied because public ACLs are prevented by the BlockPublicAcls setting")
		}
		return nil
	}
	byPolicy := b.policy.has("Allow", a) && (!block.RestrictPublicBuckets || !b.policy.public())
	byACL := b.objects[c.key].publicACL && b.honoursACLs(block)
	if c.Method != http.MethodGet && c.Method != http.MethodHead || c.key == "" || !byPolicy && !byACL {
		return denied("Access Denied")
	}
	if b.objects[c.key].kms {
		return &apiError{http.StatusBadRequest, "InvalidArgument", "Requests specifying Server Side Encryption with AWS KMS managed keys require AWS Signature Version 4."}
	}
	return nil
}
