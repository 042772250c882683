package oidc

import (
	"fmt"

	"issuer-migrate/internal/awspolicy"
)

const (
	hclCDNURL = `"https://${aws_cloudfront_distribution.issuer.domain_name}"`
	hclCDN    = `
resource "aws_cloudfront_origin_access_control" "issuer" {
  name                              = %[1]s
  origin_access_control_origin_type = "s3"
  signing_behavior                  = "always"
  signing_protocol                  = "sigv4"
}

# "issuer-migrate --create-cdn" finds it by its comment.
resource "aws_cloudfront_distribution" "issuer" {
  comment         = %[1]s
  enabled         = true
  is_ipv6_enabled = true
  aliases         = %[2]s

  origin {
    origin_id                = %[3]q
    domain_name              = %[4]s
    origin_path              = %[5]s
    origin_access_control_id = aws_cloudfront_origin_access_control.issuer.id
  }

  # The cache policy is CachingDisabled, so that a new signing key shows at once.
  default_cache_behavior {
    target_origin_id       = %[3]q
    viewer_protocol_policy = "https-only"
    allowed_methods        = ["GET", "HEAD"]
    cached_methods         = ["GET", "HEAD"]
    cache_policy_id        = %[6]q
  }

  restrictions {
    geo_restriction {
      restriction_type = "none"
    }
  }

  viewer_certificate {
%[7]s  }

  tags = {
%[8]s  }
}

data "aws_iam_policy_document" "distribution" {
  statement {
    sid       = %[9]q
    actions   = ["s3:GetObject"]
    resources = %[10]s

    principals {
      type        = "Service"
      identifiers = [%[11]q]
    }

    condition {
      test     = "StringEquals"
      variable = "AWS:SourceArn"
      values   = [aws_cloudfront_distribution.issuer.arn]
    }
  }
}

# With a domain of your own, point its DNS record here.
output "distribution_domain" {
  value = aws_cloudfront_distribution.issuer.domain_name
}
`
	hclDefaultCertificate = "    cloudfront_default_certificate = true\n"
	hclOwnCertificate     = `    acm_certificate_arn      = %s
    ssl_support_method       = "sni-only"
    minimum_protocol_version = %q
`
	hclCDNPolicy = `
resource "aws_s3_bucket_policy" "issuer" {
  bucket = %s
  policy = data.aws_iam_policy_document.issuer.json
}
`
)

// terraformCDN returns the distribution, and the bucket policy that lets it read.
func (s Site) terraformCDN(bucket string) string {
	certificate, origin := hclDefaultCertificate, hclString(s.originHost())
	if s.CDN.Certificate != "" {
		certificate = fmt.Sprintf(hclOwnCertificate, hclString(s.CDN.Certificate), leastTLS)
	}
	if s.CreateBucket { // so that the name is ours before a distribution serves it
		origin = `"${` + bucket + `}.s3.` + s.Store.Region + `.amazonaws.com"`
	}
	path, _ := originPath(s.Store, s.Issuer)
	return fmt.Sprintf(hclCDN, hclString(cdnName(s.Store)), hclList(s.aliases()), originID, origin, hclString(path), cachingDisabled,
		certificate, hclEntries(s.cdnTags()), s.sid(cdnSid), hclList(s.documentARNs()), awspolicy.CloudFront) +
		s.terraformPolicy(hclCDNPolicy, "data.aws_iam_policy_document.distribution.json", bucket)
}
