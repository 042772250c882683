package awsfront

import (
	"net/http"
	"strings"
)

// s3Permissions has the operations whose permission goes by another name.
var s3Permissions = map[string]string{
	"HeadBucket": "ListBucket", "GetBucket": "ListBucket", "GetObjects": "ListBucket", "GetObjectVersions": "ListBucketVersions",
	"HeadObject": "GetObject", "PostObjects": "DeleteObject",
	"GetPublicAccessBlock": "GetBucketPublicAccessBlock", "PutPublicAccessBlock": "PutBucketPublicAccessBlock", "DeletePublicAccessBlock": "PutBucketPublicAccessBlock",
	"GetBucketEncryption": "GetEncryptionConfiguration", "PutBucketEncryption": "PutEncryptionConfiguration", "DeleteBucketEncryption": "PutEncryptionConfiguration",
	"GetBucketLifecycle": "GetLifecycleConfiguration", "PutBucketLifecycle": "PutLifecycleConfiguration", "DeleteBucketLifecycle": "PutLifecycleConfiguration",
	"DeleteBucketOwnershipControls": "PutBucketOwnershipControls",
}

// permissions returns the IAM actions that a call to a bucket needs.
func (c *call) permissions() []string {
	name := c.operation
	if other, ok := s3Permissions[name]; ok {
		name = other
	}
	actions := []string{"s3:" + name}
	if name == "PutObject" && c.Header.Get(aclHeader) != "" {
		actions = append(actions, "s3:PutObjectAcl")
	}
	if name == "PutObject" && c.Header.Get("If-Match") != "" {
		actions = append(actions, "s3:GetObject")
	}
	return actions
}

// authorize applies the caller's policy, the organization's, and the bucket's policy, ACLs and settings.
func (f *Front) authorize(c *call, b *bucket) *apiError {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, action := range c.permissions() {
		if err := f.decide(c, b, action, c.key); err != nil {
			return err
		}
	}
	acl := c.Header.Get(aclHeader)
	switch {
	case strings.HasSuffix(c.operation, "BucketPolicy") && c.caller.account != b.owner:
		return &apiError{http.StatusMethodNotAllowed, "MethodNotAllowed", "The specified method is not allowed against this resource."}
	case b.ownership == ownerEnforced && (c.operation == "PutBucketAcl" || acl != "" && acl != "private" && acl != "bucket-owner-full-control"):
		return &apiError{http.StatusBadRequest, "AccessControlListNotSupported", "The bucket does not allow ACLs"}
	case hasPublicACL(c) && f.effectiveBlock(b).BlockPublicAcls:
		return denied("Access Denied because public ACLs are prevented by the BlockPublicAcls setting")
	case c.caller.account == "" && b.objects[c.key].kms && c.caller.source != "": // no key's policy here names a service
		return denied("Access Denied")
	case c.caller.account == "" && b.objects[c.key].kms:
		return &apiError{http.StatusBadRequest, "InvalidArgument", "Requests specifying Server Side Encryption with AWS KMS managed keys require AWS Signature Version 4."}
	}
	return nil
}

// mayList reports whether the caller is told that a key is missing.
func (f *Front) mayList(c *call, b *bucket) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.decide(c, b, "s3:ListBucket", "") == nil
}

func (f *Front) decide(c *call, b *bucket, action, key string) *apiError {
	keys := map[string]string{}
	for _, header := range []string{encryptionHeader, keyHeader, aclHeader} {
		if value := c.Header.Get(header); value != "" {
			keys["s3:"+strings.ToLower(header)] = value
		}
	}
	if name := "s3:" + strings.ToLower(keyHeader); action == "s3:PutObject" && keys[name] == "" && strings.HasPrefix(b.encryption, "aws:kms") {
		keys[name] = "alias/aws/s3"
	}
	a := c.caller.asks(action, strings.TrimSuffix(b.arn()+"/"+key, "/"), keys)
	if err := f.settings.organizationDenies(b.owner, a); err != nil {
		return err
	}
	if b.policy.has("Deny", a) {
		return denied("Access Denied with an explicit deny in a resource-based policy")
	}
	block, granting := f.effectiveBlock(b), b.policy
	if block.RestrictPublicBuckets && b.policy.public() && c.caller.account != b.owner && c.caller.source == "" {
		granting = policy{}
	}
	byACL := action == "s3:GetObject" && b.objects[key].publicACL && b.honoursACLs(block)
	if !c.caller.allowed(a, b.owner, granting) && !byACL {
		return c.refuse(action, a.resource)
	}
	return nil
}
