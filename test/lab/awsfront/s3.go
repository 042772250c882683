package awsfront

import (
	"cmp"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
)

// The paths of S3 Control.
const (
	accountBlockPath = "/v20180820/configuration/publicAccessBlock"
	tagsPath         = "/v20180820/tags/"
)

var bucketHost = regexp.MustCompile(`^(.+)\.s3(?:\.dualstack)?(?:[.-]([a-z0-9-]+))?\.amazonaws\.(?:com|com\.cn|eu)$`)

var errNoBucket = &apiError{http.StatusNotFound, "NoSuchBucket", "The specified bucket does not exist"}

// subresources names the operations on a bucket by their query parameter.
var subresources = map[string]string{
	"policy": "BucketPolicy", "policyStatus": "BucketPolicyStatus", "publicAccessBlock": "PublicAccessBlock",
	"ownershipControls": "BucketOwnershipControls", "encryption": "BucketEncryption", "location": "BucketLocation",
	"acl": "BucketAcl", "tagging": "BucketTagging", "versioning": "BucketVersioning", "versions": "ObjectVersions",
	"lifecycle": "BucketLifecycle", "list-type": "Objects", "delete": "Objects",
}

// parseS3 finds the bucket, key and operation, and turns the request to path style.
func (f *Front) parseS3(c *call) {
	verb := c.Method[:1] + strings.ToLower(c.Method[1:])
	if c.URL.Path == accountBlockPath {
		c.action = verb + "AccountPublicAccessBlock"
		return
	}
	if resource, ok := strings.CutPrefix(c.URL.Path, tagsPath); ok && c.Method == http.MethodGet {
		_, c.bucket, _ = strings.Cut(resource, ":::")
		c.action, c.operation = "ListTagsForResource", "ListTagsForResource"
		return
	}
	signed := c.caller.account != ""
	host, _, _ := strings.Cut(c.Host, ":")
	if match := bucketHost.FindStringSubmatch(host); match != nil {
		c.URL.Path, c.URL.RawPath, c.region = "/"+match[1]+c.URL.Path, "", match[2]
	} else if origin, reader, ok := f.origin(host); ok {
		c.URL.Path, c.URL.RawPath, c.URL.RawQuery, c.caller = origin+c.URL.Path, "", "", reader
	} else if c.TLS != nil && !signed && !strings.Contains(host, ".amazonaws.") { // a name that nobody serves
		c.URL.Path = "/no.such.host" + c.URL.Path
	}
	c.bucket, c.key, _ = strings.Cut(strings.TrimPrefix(c.URL.Path, "/"), "/")
	query := c.URL.Query()
	switch {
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
	if c.operation = c.action; !signed {
		c.action = "Anonymous" + verb
	}
}

func (f *Front) s3(w http.ResponseWriter, c *call) *apiError {
	switch {
	case c.URL.Path == accountBlockPath:
		return f.serveAccountBlock(w, c)
	case c.bucket == "":
		return f.listBuckets(w, c)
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
	err = f.authorize(c, b)
	if owner := c.Header.Get("X-Amz-Expected-Bucket-Owner"); owner != "" && owner != b.owner {
		err = denied("Access Denied")
	}
	switch {
	case err != nil:
		w.Header().Set("X-Amz-Bucket-Region", b.region)
		return err
	case c.action == "ListTagsForResource":
		replyXML(w, http.StatusOK, "<ListTagsForResourceResult><Tags>"+b.tags+"</Tags></ListTagsForResourceResult>")
		return nil
	case c.key != "":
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

func (f *Front) serveAccountBlock(w http.ResponseWriter, c *call) *apiError {
	if err := c.require("*", "s3:"+strings.Replace(c.action, "Delete", "Put", 1)); err != nil {
		return err
	}
	if c.Header.Get("X-Amz-Account-Id") != c.caller.account {
		return denied("Access Denied")
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	block := f.accountBlocks[c.caller.account]
	err := serveBlock(w, c, &block)
	f.accountBlocks[c.caller.account] = block
	return err
}

func (f *Front) listBuckets(w http.ResponseWriter, c *call) *apiError {
	if err := c.require("*", "s3:ListAllMyBuckets"); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	items := ""
	for _, name := range slices.Sorted(maps.Keys(f.buckets)) {
		if f.buckets[name].owner == c.caller.account && strings.HasPrefix(name, c.URL.Query().Get("prefix")) {
			items += "<Bucket><Name>" + escape(name) + "</Name></Bucket>"
		}
	}
	replyXML(w, http.StatusOK, "<ListAllMyBucketsResult><Buckets>"+items+"</Buckets></ListAllMyBucketsResult>")
	return nil
}

func (f *Front) createBucket(w http.ResponseWriter, c *call) *apiError {
	var config struct {
		LocationConstraint string
		Tags               innerXML
	}
	if len(c.body) > 0 {
		if err := decodeXML(c, &config); err != nil {
			return err
		}
	}
	b := newBucket(c.bucket, cmp.Or(config.LocationConstraint, "us-east-1"), c.caller.account)
	b.ownership, b.tags = cmp.Or(c.Header.Get("X-Amz-Object-Ownership"), b.ownership), config.Tags.XML
	actions := []string{"s3:CreateBucket"}
	if b.tags != "" {
		actions = append(actions, "s3:TagResource")
	}
	if err := c.require(b.arn(), actions...); err != nil {
		return err
	}
	switch asked := c.Header.Get("X-Amz-Bucket-Namespace") == "account-regional"; {
	case !asked && strings.HasSuffix(b.name, "-an"):
		return &apiError{http.StatusBadRequest, "MissingNamespaceHeader", "The bucket's name is account-regional, and x-amz-bucket-namespace is missing."}
	case asked && !strings.HasSuffix(b.name, "-"+b.owner+"-"+b.region+"-an"):
		return &apiError{http.StatusBadRequest, "InvalidNamespaceHeader", "The bucket's name is not in the account's regional namespace."}
	}
	if config.LocationConstraint == "" { // moto takes no configuration without one
		c.body = nil
	}

	f.mu.Lock() // held, so that nobody finds the bucket in moto before it has its owner
	defer f.mu.Unlock()
	existing := f.buckets[c.bucket]
	if existing != nil && existing.owner != b.owner {
		return &apiError{http.StatusConflict, "BucketAlreadyExists", "The requested bucket name is not available."}
	}
	answer := httptest.NewRecorder()
	if f.forward(answer, c) == http.StatusOK && existing == nil {
		f.buckets[c.bucket] = b
	}
	replyXML(w, answer.Code, answer.Body.String())
	return nil
}

// findBucket returns the call's bucket. One that only moto knows so far gets
// the settings of a new bucket of Account.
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
		return nil, errNoBucket
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.buckets[c.bucket] == nil {
		f.buckets[c.bucket] = newBucket(c.bucket, response.Header.Get("X-Amz-Bucket-Region"), Account)
	}
	return f.buckets[c.bucket], nil
}

func (f *Front) object(w http.ResponseWriter, c *call, b *bucket) *apiError {
	f.mu.Lock()
	block := f.effectiveBlock(b)
	stored, encryption := b.objects[c.key], cmp.Or(c.Header.Get(encryptionHeader), b.encryption)
	aclIgnored := stored.publicACL && !b.honoursACLs(block)
	f.mu.Unlock()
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
	if status == http.StatusNotFound && !f.mayList(c, b) { // without s3:ListBucket, a missing key is not admitted
		return denied("Access Denied")
	}
	for name, values := range answer.Header() {
		w.Header()[name] = values
	}
	w.WriteHeader(status)
	_, _ = answer.Body.WriteTo(w) // the client has gone
	return nil
}

const (
	encryptionHeader = "X-Amz-Server-Side-Encryption"
	keyHeader        = encryptionHeader + "-Aws-Kms-Key-Id"
	aclHeader        = "X-Amz-Acl"
)

func hasPublicACL(c *call) bool {
	return strings.HasPrefix(c.Header.Get(aclHeader), "public-read")
}
