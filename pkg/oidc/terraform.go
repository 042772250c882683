package oidc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"issuer-migrate/pkg/issuer"
)

// The pieces of main.tf. They are not put together with text/template, whose
// reflection keeps the linker from dropping the unused part of the AWS SDK.
const (
	hclHeader = `# Publishes the service-account issuer @ISSUER
# Apply it with an AWS provider for region @REGION, then run "issuer-migrate publish --yes"
# to prove it. From the switch on, kOps keeps the documents and the provider up to date.

terraform {
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 4.0"
    }
  }
}
`
	hclNewBucket = `
resource "aws_s3_bucket" "issuer" {
  bucket = @NAME
}
`
	hclObject = `
resource "aws_s3_object" %q {
  bucket       = @BUCKET
  key          = %s
  content      = file("${path.module}/%s")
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
  bucket                  = @BUCKET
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
	hclPolicy = `
data "aws_iam_policy_document" "issuer" {
  source_policy_documents = %s
}

# BlockPublicPolicy and RestrictPublicBuckets must be off. Once the policy is public, kOps takes the
# public ACL off the documents of any other cluster in this bucket: the policy must cover those too.
resource "aws_s3_bucket_policy" "issuer" {
  bucket = %s
  policy = data.aws_iam_policy_document.issuer.json
}
`
	hclProvider = `
resource "aws_iam_openid_connect_provider" "issuer" {
  url             = @ISSUER
  client_id_list  = @AUDIENCES
  thumbprint_list = @THUMBPRINTS

  tags = {
@TAGS  }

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
	text, bucket := hclHeader, hclString(s.Store.Bucket)
	if s.CreateBucket {
		text, bucket = text+hclNewBucket, "aws_s3_bucket.issuer.id"
	}
	text += fmt.Sprintf(hclObject, "discovery", hclString(s.Store.Key(issuer.DiscoveryPath)), issuer.DiscoveryPath)
	text += fmt.Sprintf(hclObject, "keys", hclString(s.Store.Key(issuer.KeysPath)), issuer.KeysPath)
	if s.direct() {
		sources, target := `[file("${path.module}/`+policyFile+`")]`, "@BUCKET"
		if s.CreateBucket || s.AllowPublicPolicy {
			text, target = text+hclBlock, "aws_s3_bucket_public_access_block.issuer.bucket" // so that the block comes first
		}
		if !s.CreateBucket {
			text, sources = text+hclExistingPolicy, "concat(var.existing_bucket_policies, "+sources+")"
		}
		text += fmt.Sprintf(hclPolicy, sources, target)
	}
	return strings.NewReplacer(
		"@ISSUER", hclString(s.Issuer), "@REGION", hclString(s.Store.Region), "@NAME", hclString(s.Store.Bucket), "@BUCKET", bucket,
		"@AUDIENCES", hclList(s.audiences()), "@THUMBPRINTS", hclList(thumbprints), "@TAGS", hclEntries(s.tags()),
	).Replace(text + hclProvider)
}

// ImportBlock returns the Terraform that imports the site's provider as the
// resource that `kops update --target=terraform` declares for it.
func (c *Client) ImportBlock(ctx context.Context, s Site) (string, error) {
	if s.Cluster == "" {
		return "", errors.New("an import block needs the cluster's name")
	}
	a, err := c.account(ctx)
	if err != nil {
		return "", err
	}
	name := strings.Map(func(r rune) rune { // a cluster's name is a DNS name, whose dots kOps turns to hyphens
		if unicode.IsLetter(r) || unicode.IsDigit(r) || r == '_' {
			return r
		}
		return '-'
	}, s.Cluster)
	if unicode.IsDigit(rune(name[0])) {
		name = "prefix_" + name
	}
	return fmt.Sprintf("import {\n  to = aws_iam_openid_connect_provider.%s\n  id = %s\n}\n", name, hclString(string(a.provider(s.Issuer)))), nil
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
