package oidc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/go-jose/go-jose/v4"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/pkg/issuer"
)

// Retirement is an issuer that the cluster no longer signs with or accepts.
type Retirement struct {
	// Site has its Issuer, Cluster, Keys and Waived set. Without a bucket in its Store, S3 is left alone.
	Site
	// Abandoned is true for a target that the cluster did not end at. Only what was made for it is removed.
	Abandoned bool
	// EditRoles allows taking the issuer's statements out of roles.
	EditRoles bool
}

// Retire removes what AWS has of an issuer: its statements in roles, then its provider, its documents,
// their distribution, and their statement in the bucket's policy. It returns the changes that it made, or with
// dryRun would make. The checks say what is left, and why.
//
// Nothing is removed if another cluster may use the issuer, and nothing more while a role trusts it. A bucket is never
// deleted, since that would free the issuer's name. After an error, calling it again carries on.
func (p *Publisher) Retire(ctx context.Context, r Retirement, dryRun bool) (changes []string, checks issuer.Checks, err error) {
	v := &remains{Publisher: p, Retirement: r}
	if err := v.look(ctx); err != nil {
		return nil, issuer.Checks{unknown(idLeft, err)}, nil
	}
	if !v.provider.exists && r.Store.Bucket == "" {
		return nil, issuer.Checks{pass(idLeft, "account %s has no IAM OIDC provider for %s", v.account.id, r.Issuer)}, nil
	}
	if checks = v.checkShared(ctx); checks.Blocked() {
		return nil, checks, nil
	}
	changes, trusting := v.clearRoles(ctx, dryRun)
	if checks = append(checks, trusting...); len(trusting) > 0 {
		return changes, append(checks, warn(idLeft, "Keep the bucket or domain: whoever takes its name can assume those roles.",
			"the provider and the documents of %s stay while a role trusts it", r.Issuer)), ctx.Err()
	}
	if r.Abandoned && v.provider.exists && v.provider.cluster == "" {
		return changes, append(checks, warn(idLeft, "Remove the provider where it was made, before its documents.",
			"%s was not made for this cluster, so it and its documents stay", v.provider.arn)), nil
	}
	more, err := p.take(ctx, v.steps(), dryRun)
	if err != nil {
		return append(changes, more...), checks, withRemedy(err)
	}
	return append(changes, more...), append(checks, v.checkLeft()...), nil
}

// remains is what AWS has of an issuer.
type remains struct {
	*Publisher
	Retirement
	account, storage account
	provider         provider

	bucket   bucket
	noBucket bool
	// documents are the keys of the issuer's objects, the discovery document last: it says where the other is.
	documents []string
	published jose.JSONWebKeySet
	granted   bool
	cdn       distribution
	control   string
	notes     issuer.Checks
}

func (v *remains) look(ctx context.Context) (err error) {
	if v.account, v.storage, err = v.iam.accounts(ctx); err != nil {
		return err
	}
	if v.provider, err = v.iam.provider(ctx, v.account.provider(v.Issuer)); err != nil || v.Store.Bucket == "" {
		return err
	}
	region, err := v.buckets.BucketRegion(ctx, v.Store.Bucket)
	if v.noBucket = errors.Is(err, ErrNoBucket); !v.noBucket {
		if err != nil {
			return err
		}
		v.Store.Region = region
		if err := v.lookAtBucket(ctx); err != nil {
			return err
		}
	}
	if atAWS(hostIn(v.Issuer)) || len(v.notes) > 0 || v.storage.partition != "aws" {
		return nil
	}
	return v.lookAtCDN(ctx)
}

func (v *remains) lookAtCDN(ctx context.Context) (err error) {
	v.cdn, err = v.cloudFront.findDistribution(ctx, v.Store)
	if isDenied(err) && !v.granted { // no sign that we made one, so most likely the CDN is the user's
		v.notes = append(v.notes, warn(idLeft, "If --create-cdn made it, allow cloudfront:ListDistributions.", "the CDN of %s stays", v.Issuer))
		return nil
	} else if err != nil {
		return err
	}
	if host := hostIn(v.Issuer); v.cdn.exists && host != v.cdn.domain && !slices.Contains(v.cdn.aliases, host) {
		v.cdn = distribution{} // made for another issuer in the same store
		return nil
	}
	v.control, err = v.cloudFront.findOriginControl(ctx, v.Store)
	return err
}

func (v *remains) lookAtBucket(ctx context.Context) error {
	v.bucket = v.buckets.bucket(v.Store)
	whose, err := v.bucket.owner(ctx, v.storage.id)
	if err != nil {
		return err
	}
	if whose == closedBucket || whose == unknownBucket {
		v.notes = append(v.notes, warn(idLeft, "If it is yours, allow s3:ListBucket. If not, see that no role in any account trusts "+v.Issuer+".",
			"bucket %s is closed to %s, so what it holds stays", v.Store.Bucket, v.storage.caller))
		return nil
	}
	if err := v.lookAtDocuments(ctx); err != nil || whose != ownBucket || len(v.notes) > 0 {
		return err
	}
	policy, err := v.bucket.policy(ctx)
	v.granted = slices.ContainsFunc(policy.Statements, v.isGrant)
	return err
}

func (v *remains) lookAtDocuments(ctx context.Context) error {
	document, err := v.bucket.object(ctx, v.Store.Key(issuer.DiscoveryPath))
	if err != nil {
		return err
	}
	named := discovery{Issuer: v.Issuer, JWKSURI: v.Issuer + "/" + issuer.KeysPath}
	if document.exists {
		if named = (discovery{}); json.Unmarshal(document.data, &named) != nil || named.Issuer != v.Issuer {
			v.notes = append(v.notes, warn(idLeft, "Delete them if nothing uses them.", "the documents in %s are not those of %s, and stay", v.Store, v.Issuer))
			return nil
		}
	}
	if path, beside := strings.CutPrefix(named.JWKSURI, strings.TrimSuffix(v.Issuer, "/")+"/"); beside {
		keys, err := v.bucket.object(ctx, v.Store.Key(path))
		if err != nil {
			return err
		}
		if keys.exists {
			if err := json.Unmarshal(keys.data, &v.published); err != nil {
				return fmt.Errorf("%s is not a set of keys: %w", v.objectURL(path), err)
			}
			v.documents = append(v.documents, v.Store.Key(path))
		}
	}
	if document.exists {
		v.documents = append(v.documents, v.Store.Key(issuer.DiscoveryPath))
	}
	return nil
}

// checkShared looks for signs that another cluster signs as the same issuer.
func (v *remains) checkShared(ctx context.Context) issuer.Checks {
	const remedy = "If no other cluster uses the issuer, waive this check."
	var fetchErr error
	if len(v.published.Keys) == 0 && v.provider.exists {
		_, v.published, fetchErr = v.prover.fetch(ctx, v.Issuer)
	}
	others := slices.DeleteFunc(slices.Clone(v.published.Keys), func(key jose.JSONWebKey) bool {
		return shareKey(v.Keys, jose.JSONWebKeySet{Keys: []jose.JSONWebKey{key}})
	})
	var check issuer.Check
	switch {
	case v.provider.cluster != "" && v.provider.cluster != v.Cluster:
		check = fail(idShared, remedy, "%s belongs to cluster %s, so all of %s stays", v.provider.arn, v.provider.cluster, v.Issuer)
	case len(others) > 0:
		check = fail(idShared, "It may be one that was rotated out. "+remedy, "%s publishes the key %q, which is not this cluster's, so all of it stays", v.Issuer, others[0].KeyID)
	case errors.Is(fetchErr, errNoAnswer):
		check = finding(idShared, issuer.Unknown, remedy, "whose keys %s publishes is not known: %v", v.Issuer, fetchErr)
	default:
		return issuer.Checks{pass(idShared, "%s shows no key or tag of another cluster", v.Issuer)}
	}
	if check.Subject = v.Issuer; v.Waived != nil && v.Waived(check) {
		check.Result = issuer.Waived
	}
	return issuer.Checks{check}
}

// clearRoles returns a finding for each role that still trusts the issuer afterwards.
func (v *remains) clearRoles(ctx context.Context, dryRun bool) (changes []string, left issuer.Checks) {
	roles, err := v.iam.listRoles(ctx)
	if err != nil {
		return nil, issuer.Checks{unknown(idRolesLeft, err)}
	}
	provider := v.account.provider(v.Issuer)
	remove := func(policy awspolicy.Policy) awspolicy.Policy { return policy.WithoutProvider(provider) }
	for _, role := range slices.DeleteFunc(roles, withoutProviders) {
		name := aws.ToString(role.RoleName)
		var check issuer.Check
		switch policy, err := trustOf(role); {
		case err != nil:
			check = finding(idRolesLeft, issuer.Unknown, "See for yourself that it doesn't trust "+v.Issuer+".", "the trust policy of role %s can't be read: %v", name, err)
		case !policy.Names(provider):
			continue
		case !slices.ContainsFunc(remove(policy).Statements, func(s awspolicy.Statement) bool { return s.Effect == awspolicy.Allow }):
			check = fail(idRolesLeft, "Delete the role, or make it trust the cluster's issuer.", "role %s trusts %s and nobody else", name, v.Issuer)
		case remove(policy).HasDeletedPrincipal():
			check = fail(idRolesLeft, removeDeletedPrincipal, "role %s still trusts %s, and can't be edited", name, v.Issuer)
		case !v.EditRoles:
			check = fail(idRolesLeft, "Add --allow-role-edits, or take its statements for that issuer out where the role is managed.", "role %s still trusts %s", name, v.Issuer).WithFlag(allowRoleEdits)
		default:
			change := fmt.Sprintf("remove %s from the trust policy of role %s", v.Issuer, name)
			if !dryRun {
				v.progress(change)
				err = v.iam.editTrust(ctx, name, remove)
			}
			if err == nil {
				changes = append(changes, change)
				continue
			}
			check = fail(idRolesLeft, remedyFor(err), "role %s still trusts %s: %v", name, v.Issuer, err)
		}
		check.Subject = name
		left = append(left, check)
	}
	return changes, left
}

// steps take the provider first, so that at no time does AWS trust a URL whose documents are gone.
func (v *remains) steps() (steps []step) {
	if v.provider.exists {
		steps = append(steps, step{"delete IAM OIDC provider " + v.provider.arn, func(ctx context.Context) error { return v.iam.deleteProvider(ctx, v.provider.arn) }})
	}
	if len(v.documents) > 0 {
		steps = append(steps, step{"delete the documents in " + v.Store.String(), func(ctx context.Context) error {
			for _, key := range v.documents {
				if _, err := v.bucket.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: v.bucket.name, Key: &key}); err != nil {
					return failed("s3:DeleteObject", v.Store.Bucket+"/"+key, err)
				}
			}
			return nil
		}})
	}
	if v.cdn.exists {
		steps = append(steps, step{"disable and delete CloudFront distribution " + v.cdn.id, func(ctx context.Context) error { return v.cloudFront.deleteDistribution(ctx, v.cdn.id) }})
	}
	if v.control != "" {
		steps = append(steps, step{"delete origin access control " + cdnName(v.Store), func(ctx context.Context) error { return v.cloudFront.deleteOriginControl(ctx, v.control) }})
	}
	if v.granted {
		steps = append(steps, step{"remove the documents' statement from the policy of bucket " + v.Store.Bucket, func(ctx context.Context) error {
			return v.bucket.editPolicy(ctx, v.withoutGrants)
		}})
	}
	return steps
}

// checkLeft says what stays after a complete removal.
func (v *remains) checkLeft() issuer.Checks {
	checks := v.notes
	if v.provider.exists && v.provider.cluster == "" {
		checks = append(checks, warn(idLeft, "Take it out of that code too, or it comes back.", "%s was not made by kOps; Terraform or another tool may own it", v.provider.arn))
	}
	if len(v.cdn.aliases) > 0 {
		checks = append(checks, warn(idLeft, "Delete the record, or a stranger's distribution could come to serve that name.",
			"the DNS record of %s stays", strings.Join(v.cdn.aliases, ", ")))
	}
	switch {
	case len(v.notes) > 0:
	case v.Store.Bucket == "":
		checks = append(checks, warn(idLeft, "Keep the domain while a role in another account may trust it.", "the documents of %s stay: they are not in a store of this migration", v.Issuer))
	case inAccountNamespace(v.Store.Bucket): // no stranger can take its name
		if !v.noBucket {
			checks = append(checks, warn(idLeft, "Delete it if nothing else uses it.", "bucket %s stays, with its settings", v.Store.Bucket))
		}
	case v.noBucket:
		checks = append(checks, warn(idLeft, "If a role in another account may trust the issuer, make the bucket again.", "bucket %s doesn't exist, so anybody can take its name", v.Store.Bucket))
	default:
		checks = append(checks, warn(idLeft, "Keep it while a role in another account may trust the issuer. If nothing else in it is public, turn Block Public Access on.",
			"bucket %s stays, with its settings: whoever took its name could sign as the issuer", v.Store.Bucket))
	}
	return checks
}
