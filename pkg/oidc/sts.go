package oidc

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/go-jose/go-jose/v4/jwt"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/pkg/issuer"
)

// shortestSession is the least that STS grants, in seconds.
const shortestSession = 900

// AssumeRole exchanges a token for a role as a pod would, and throws the
// credentials away. A refusal that IAM's delay could explain is tried again until
// the PropagationTimeout. Without a role, the check warns that STS was not tried.
func (c *Prover) AssumeRole(ctx context.Context, roleARN, token string) issuer.Checks {
	if roleARN == "" {
		return issuer.Checks{warn(idAssumeRole, "Run `issuer-migrate verify --role-arn ARN --service-account NAMESPACE/NAME`.", "STS was not tried: only assuming a real role proves IRSA")}
	}
	if role, err := arn.Parse(roleARN); err != nil || role.Service != "iam" || !strings.HasPrefix(role.Resource, "role/") {
		return issuer.Checks{fail(idAssumeRole, "Write it as arn:aws:iam::ACCOUNT:role/NAME.", "%q is not the ARN of a role", roleARN)}
	}
	var claims jwt.Claims
	if parsed, err := jwt.ParseSigned(token, signatureAlgorithms); err != nil || parsed.UnsafeClaimsWithoutVerification(&claims) != nil {
		return issuer.Checks{finding(idAssumeRole, issuer.Unknown, "Use a token of a service account.", "the token for %s is not a JWT", roleARN)}
	}
	var check issuer.Check
	c.await(ctx, "STS, in case IAM was changed a moment ago", func() bool {
		var final bool
		check, final = explainSTS(c.exchange(ctx, roleARN, token), roleARN, claims)
		return final
	})
	check.Message = strings.ReplaceAll(check.Message, token, "(the token)") // a validation error quotes its input
	return issuer.Checks{check}
}

func (c *Prover) exchange(ctx context.Context, roleARN, token string) error {
	_, err := c.sts.AssumeRoleWithWebIdentity(ctx, &sts.AssumeRoleWithWebIdentityInput{
		RoleArn: &roleARN, WebIdentityToken: &token, RoleSessionName: aws.String("issuer-migrate"), DurationSeconds: aws.Int32(shortestSession),
	})
	return err
}

// RefusedBySTS reports whether STS refuses the token itself. It is false if only the role refuses.
// A refusal that says nothing of the token's key, as for its age or its audience, is an error.
func (c *Prover) RefusedBySTS(ctx context.Context, roleARN, token string) (bool, error) {
	err := c.exchange(ctx, roleARN, token)
	code, message := apiError(err)
	said := func(text string) bool { return strings.Contains(strings.ToLower(message), text) }
	switch {
	case err == nil, isDenied(err):
		return false, nil
	case code == "InvalidIdentityToken" && (said("verification key") || said("signature") || said("could not be validated")):
		return true, nil
	}
	return false, errors.New(strings.ReplaceAll(failed(awspolicy.WebIdentity, roleARN, err).Error(), token, "(the token)"))
}

// explainSTS turns STS's answer into a cause and a remedy, and says whether waiting is of no use.
func explainSTS(err error, role string, claims jwt.Claims) (check issuer.Check, final bool) {
	check, final = interpretSTS(err, role, claims)
	if code, message := apiError(err); check.Result == issuer.Fail {
		check.Message += fmt.Sprintf(" (STS says %s: %s)", code, message)
	}
	return check, final
}

func interpretSTS(err error, role string, claims jwt.Claims) (check issuer.Check, final bool) {
	code, message := apiError(err)
	said := func(text string) bool { return strings.Contains(strings.ToLower(message), text) }
	switch {
	case err == nil:
		return pass(idAssumeRole, "%s assumed %s with a token of %s", claims.Subject, role, claims.Issuer), true
	case said("no openidconnect provider found"):
		return fail(idAssumeRole, "If that is the old issuer, finish the switch first. Otherwise run `issuer-migrate publish --yes`; a role in another account needs a provider in that account.",
			"the account of %s has no IAM OIDC provider for %s", role, claims.Issuer), false
	case said("incorrect token audience"):
		return fail(idAssumeRole, "List the audience in serviceAccountIssuerDiscovery.additionalAudiences, or kOps removes it, and run `issuer-migrate publish --yes`.",
			"the IAM OIDC provider of %s lacks the audience %s", claims.Issuer, strings.Join(claims.Audience, ", ")), false
	case said("retrieve verification key") || code == "IDPCommunicationError":
		return fail(idAssumeRole, "Both documents must be readable from the whole internet within 5 s, with a publicly trusted certificate, and hold the signing key. "+runPublish,
			"STS could not get the token's key from %s", claims.Issuer), false
	case said("thumbprint"):
		return fail(idAssumeRole, "Serve the issuer with a certificate from a well-known authority, and its whole chain: kOps resets the provider's thumbprints.",
			"STS doesn't trust the TLS certificate of %s", claims.Issuer), true
	case said("could not be validated"):
		return fail(idAssumeRole, fmt.Sprintf("The role's account needs a provider for exactly %s, with the audience %s, and the documents must be readable from the internet. "+
			"`issuer-migrate verify` without a role checks these for the cluster's account.", claims.Issuer, strings.Join(claims.Audience, ", ")),
			"STS refused the token of %s for %s, and names no cause", claims.Issuer, role), false
	case isDenied(err) && said("control policy"):
		return fail(idAssumeRole, "Have "+claims.Issuer+" added to the issuers that the organization's policy trusts.",
			"a policy of the organization keeps %s of %s from assuming %s", claims.Subject, claims.Issuer, role), true
	case code == "ExpiredTokenException" || code == "ExpiredToken":
		return fail(idAssumeRole, "Check the clocks of the control-plane instances.", "STS takes the token to have expired"), true
	case isDenied(err):
		return fail(idAssumeRole, fmt.Sprintf("Check the ARN. The role's trust policy must allow %s to the provider of %s, for the subject %s and the audience %s. "+
			"If it does, ask whether a resource control policy of the organization lists the trusted issuers.",
			awspolicy.WebIdentity, claims.Issuer, claims.Subject, strings.Join(claims.Audience, ", ")),
			"%s doesn't exist, or doesn't trust %s of %s", role, claims.Subject, claims.Issuer), false
	case code == "RegionDisabledException":
		return fail(idAssumeRole, "Activate STS for the region in the account's IAM settings, or set AWS_REGION to another.", "STS is turned off in this region"), true
	case code == "InvalidIdentityToken" || code == "IDPRejectedClaim" || code == "ValidationError":
		return fail(idAssumeRole, "Run `issuer-migrate verify` without a role, to check the documents and the provider.", "STS refused the token of %s", claims.Issuer), true
	}
	return unknown(idAssumeRole, failed(awspolicy.WebIdentity, role, err)), true
}
