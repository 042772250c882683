package oidc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/pkg/issuer"
)

const orCreateCDN = "keep the bucket private: `issuer-migrate publish --create-cdn` puts CloudFront in front of it, and --to takes the URL of a CDN of your own."

// unseenDenial is the remedy where all that we can see allows anonymous reads, and they are refused.
const unseenDenial = "Something that can't be seen from here denies anonymous reads: a resource control policy of the organization, " +
	"Requester Pays on the bucket, or the policy of this network's S3 endpoint. Have the two documents exempted, or " + orCreateCDN

// open lets a policy make the documents public. If the policy is refused, an
// existing bucket gets its Block Public Access back.
func (v *survey) open(ctx context.Context) error {
	if !v.access.loosen {
		return v.addGrant(ctx)
	}
	before, err := blockAll, error(nil) // a new bucket may not show its settings yet
	if !v.create {
		if before, err = v.bucket.block(ctx); err != nil {
			return err
		}
	}
	if err := v.bucket.setBlock(ctx, block{blockACLs: before.blockACLs, ignoreACLs: before.ignoreACLs}); err != nil {
		return err
	}
	v.loosened = &before
	v.await(ctx, "S3 to accept a public policy", func() bool {
		err = v.addGrant(ctx)
		return !isDenied(err)
	})
	if err == nil || v.fresh {
		return err
	}
	return fmt.Errorf("%w; %s", err, v.close(ctx))
}

func (v *survey) addGrant(ctx context.Context) error {
	err := v.bucket.editPolicy(ctx, v.site.withGrant)
	if _, message := apiError(err); isDenied(err) && strings.Contains(message, "BlockPublicPolicy") {
		return fmt.Errorf("%w; if neither the bucket nor the account shows that setting, ask whether the organization enforces it: then --create-cdn is the way", err)
	}
	return err
}

func (s Site) withGrant(policy awspolicy.Policy) awspolicy.Policy {
	if s.granted(policy) {
		return policy
	}
	return policy.With(s.grant())
}

func (v *survey) grantLost(ctx context.Context) bool {
	policy, err := v.bucket.policy(ctx)
	return err == nil && !v.site.granted(policy)
}

// close undoes open, and says how it left Block Public Access.
func (v *survey) close(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*attemptLimit)
	defer cancel()
	if err := v.restoreBlock(ctx); err != nil {
		return fmt.Sprintf("Block Public Access stays loosened, as %v", err)
	}
	return "Block Public Access is as it was"
}

func (v *survey) restoreBlock(ctx context.Context) error {
	s := v.site
	policy, err := v.bucket.policy(ctx)
	if err != nil {
		return err
	}
	if v.access.grant && slices.ContainsFunc(policy.Statements, s.isGrant) {
		if err := v.bucket.editPolicy(ctx, s.withoutGrants); err != nil {
			return err
		}
	}
	arrived := func(now awspolicy.Statement) bool {
		return strings.HasPrefix(now.Sid, publicSid) && !s.isGrant(now) &&
			!slices.ContainsFunc(v.policy.Statements, func(then awspolicy.Statement) bool { return then.Sid == now.Sid })
	}
	if slices.ContainsFunc(policy.Statements, arrived) {
		return errors.New("another cluster has published to the bucket meanwhile")
	}
	return v.bucket.setBlock(ctx, *v.loosened)
}

// isGrant reports whether the statement is one that we write for the site, for anybody or for a
// distribution. One that has been widened since is somebody else's.
func (s Site) isGrant(statement awspolicy.Statement) bool {
	return (strings.HasPrefix(statement.Sid, s.sid(publicSid)) || strings.HasPrefix(statement.Sid, s.sid(cdnSid))) &&
		len(statement.Resource) > 0 && len(issuer.Without(statement.Resource, s.documentARNs())) == 0
}

func (s Site) withoutGrants(policy awspolicy.Policy) awspolicy.Policy {
	return policy.Without(s.isGrant)
}
