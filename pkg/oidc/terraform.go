package oidc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"issuer-migrate/internal/text/terraform"
	"issuer-migrate/pkg/issuer"
)

// The pieces of main.tf. They are not put together with text/template, whose
// reflection keeps the linker from dropping the unused part of the AWS SDK.
const (
	hclHeader = `# Publishes the service-account issuer %s
# Apply it with an AWS provider for region %s, then run "issuer-migrate publish --yes"
# to prove it. From the switch on, kOps keeps the documents and the provider up to date.

terraform {
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= %s"
    }
  }
}
`
	hclNewBucket = `
resource "aws_s3_bucket" "issuer" {
%s%s}
`
	hclObject = `
resource "aws_s3_object" %q {
  bucket       = %s
  key          = %s
  content      = %s
  content_type = "application/json"

  # kOps rewrites it when the signing keys change.
  lifecycle {
    ignore_changes = all
  }
}
`
	hclBlock = `
# The two settings that are off must be off for the account as well.
# If anything in the bucket is public by its ACL, turn the other two off too.
resource "aws_s3_bucket_public_access_block" "issuer" {
  bucket                  = %s
  block_public_acls       = true
  ignore_public_acls      = true
  block_public_policy     = false
  restrict_public_buckets = false
}
`
	hclExistingPolicy = `
# A bucket has one policy, and this replaces it. So there is no default.
variable "existing_bucket_policies" {
  description = "The bucket's present policy as JSON, in a list; [] if it has none."
  type        = list(string)
}
`
	hclDocument = `
# The statement for the documents takes the place of one with the same Sid.
data "aws_iam_policy_document" "issuer" {
  source_policy_documents   = %s
  override_policy_documents = [%s]
}
`
	hclPolicy = `
# BlockPublicPolicy and RestrictPublicBuckets must be off. Once the policy is public, kOps takes the
# public ACL off the documents of any other cluster in this bucket: the policy must cover those too.
resource "aws_s3_bucket_policy" "issuer" {
  bucket = %s
  policy = data.aws_iam_policy_document.issuer.json
}
`
	hclProvider = `
resource "aws_iam_openid_connect_provider" "issuer" {
  url             = %s
  client_id_list  = %s
  thumbprint_list = %s

  tags = {
%s  }

  # kOps adds the cluster's cloudLabels and additionalAudiences.
  lifecycle {
    ignore_changes = [tags, client_id_list]
  }

  depends_on = [aws_s3_object.discovery, aws_s3_object.keys]
}
`
)

// terraform returns a module that publishes the site from the files beside it.
func (s Site) terraform() string {
	version, bucket := "4.0", hclString(s.Store.Bucket)
	name := "  bucket = " + bucket + "\n"
	if s.CreateBucket && inAccountNamespace(s.Store.Bucket) {
		version, name = "6.37", "  bucket           = "+bucket+"\n  bucket_namespace = \"account-regional\"\n"
	}
	text := fmt.Sprintf(hclHeader, hclString(s.Issuer), hclString(s.Store.Region), version)
	if s.CreateBucket {
		tags := ""
		if len(s.Labels) > 0 {
			tags = "\n  tags = {\n" + hclEntries(s.Labels) + "  }\n"
		}
		text, bucket = text+fmt.Sprintf(hclNewBucket, name, tags), "aws_s3_bucket.issuer.id"
	}
	issuerURL, document := hclString(s.Issuer), hclFile(issuer.DiscoveryPath)
	if s.Issuer == PendingIssuer {
		issuerURL, document = hclCDNURL, fmt.Sprintf("replace(%s, %s, %s)", hclFile(discoveryTemplate), issuerURL, hclCDNURL)
	}
	text += fmt.Sprintf(hclObject, "discovery", bucket, hclString(s.Store.Key(issuer.DiscoveryPath)), document)
	text += fmt.Sprintf(hclObject, "keys", bucket, hclString(s.Store.Key(issuer.KeysPath)), hclFile(issuer.KeysPath))
	switch {
	case s.CDN != nil:
		text += s.terraformCDN(bucket)
	case s.direct():
		if s.CreateBucket || s.AllowPublicPolicy {
			text, bucket = text+fmt.Sprintf(hclBlock, bucket), "aws_s3_bucket_public_access_block.issuer.bucket" // so that the block comes first
		}
		text += s.terraformPolicy(hclPolicy, hclFile(policyFile), bucket)
	}
	return text + fmt.Sprintf(hclProvider, issuerURL, hclList(s.audiences()), hclList(thumbprints), hclEntries(s.tags()))
}

// terraformPolicy fills in a bucket policy with our statement's source, after the present policy of a bucket that exists.
func (s Site) terraformPolicy(format, source, bucket string) string {
	if s.CreateBucket {
		return fmt.Sprintf(hclDocument, "[]", source) + fmt.Sprintf(format, bucket)
	}
	return hclExistingPolicy + fmt.Sprintf(hclDocument, "var.existing_bucket_policies", source) + fmt.Sprintf(format, bucket)
}

func hclFile(path string) string { return `file("${path.module}/` + path + `")` }

// ImportBlock returns the Terraform that imports the site's provider as the
// resource that `kops update --target=terraform` declares for it.
func (c *IAM) ImportBlock(ctx context.Context, s Site) (string, error) {
	if s.Cluster == "" {
		return "", errors.New("an import block needs the cluster's name")
	}
	provider, err := c.ProviderARN(ctx, s.Issuer)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("import {\n  to = %s\n  id = %s\n}\n", terraform.ProviderAddress(s.Cluster), hclString(provider)), nil
}

// hclString quotes text so that Terraform takes it literally.
func hclString(text string) string {
	var b strings.Builder
	for _, r := range strings.NewReplacer(`\`, `\\`, `"`, `\"`, "${", "$${", "%{", "%%{").Replace(text) {
		if unicode.IsControl(r) {
			fmt.Fprintf(&b, `\u%04x`, r)
		} else {
			b.WriteRune(r)
		}
	}
	return `"` + b.String() + `"`
}

func hclList(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = hclString(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// hclEntries returns the lines of a map, aligned as `terraform fmt` has them.
func hclEntries(entries map[string]string) (lines string) {
	width := 0
	for key := range entries {
		width = max(width, len(hclString(key)))
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		lines += fmt.Sprintf("    %-*s = %s\n", width, hclString(key), hclString(entries[key]))
	}
	return lines
}
