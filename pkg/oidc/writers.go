package oidc

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/pkg/issuer"
)

const takeover = "whoever replaces the keys can assume every role that trusts this issuer"

// checkWriters finds who else may replace the documents. A grant that only Block Public Access holds
// back counts too: the roles must not hang on a setting that publishing, or anybody, may turn off.
func (v *survey) checkWriters(ctx context.Context, set settings) issuer.Checks {
	const remove = "Remove that statement or keep it off the two documents, or use another bucket; `issuer-migrate publish --create-bucket` makes one."
	s, name := v.site, v.site.Store.Bucket
	var checks issuer.Checks
	switch statement, reach := set.policy.Writers([]string{v.storage.id, v.account.id}, s.bucketARN(), s.documentARNs()...); reach {
	case awspolicy.Anybody:
		checks = append(checks, fail(idWriters, remove, "statement %s lets anybody write to bucket %s: %s", statement.Name(), name, takeover))
	case awspolicy.PerhapsAnybody:
		checks = append(checks, finding(idWriters, issuer.Unknown, remove+" If a denial does keep strangers out, waive this check.",
			"statement %s lets anybody write to bucket %s, unless a denial stops them: %s", statement.Name(), name, takeover))
	case awspolicy.Others:
		checks = append(checks, warn(idWriters, "Go on only if you trust them with those roles.",
			"statement %s lets others than account %s write to bucket %s: %s", statement.Name(), v.storage.id, name, takeover))
	case awspolicy.OwnAccounts:
	}
	if set.acls {
		checks = append(checks, v.checkBucketACL(ctx)...)
	}
	if len(checks) == 0 {
		return issuer.Checks{pass(idWriters, "bucket %s lets no other account write the documents", name)}
	}
	return checks
}

func (v *survey) checkBucketACL(ctx context.Context) (checks issuer.Checks) {
	b := v.bucket
	acl, err := b.GetBucketAcl(ctx, &s3.GetBucketAclInput{Bucket: b.name})
	if err != nil {
		return issuer.Checks{unknown(idWriters, b.failed("s3:GetBucketAcl", err))}
	}
	writing := []types.Permission{types.PermissionWrite, types.PermissionWriteAcp, types.PermissionFullControl}
	for _, grant := range acl.Grants {
		if grant.Grantee == nil || !slices.Contains(writing, grant.Permission) {
			continue
		}
		switch group, id := aws.ToString(grant.Grantee.URI), aws.ToString(grant.Grantee.ID); {
		case strings.Contains(group, "/groups/global/"): // AllUsers, and AuthenticatedUsers: anybody with an AWS account
			checks = append(checks, fail(idWriters, "Take that grant out of the ACL, or use another bucket; `issuer-migrate publish --create-bucket` makes one.",
				"the ACL of bucket %s gives anybody %s: %s", *b.name, grant.Permission, takeover))
		case group == "" && (acl.Owner == nil || id != aws.ToString(acl.Owner.ID)):
			checks = append(checks, warn(idWriters, "Go on only if you trust them with those roles.",
				"the ACL of bucket %s gives another account (%s) %s: %s", *b.name, id, grant.Permission, takeover))
		}
	}
	return checks
}
