package awsfront

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// fetchLimit is how long STS waits for an issuer's documents.
const fetchLimit = 5 * time.Second

// partitionRegions has a region of each partition, by which moto tells them apart.
var partitionRegions = map[string]string{"aws": "us-east-1", "aws-cn": "cn-north-1", "aws-us-gov": "us-gov-west-1", "aws-eusc": "eusc-de-east-1"}

func invalidToken(message string) *apiError {
	return &apiError{http.StatusBadRequest, "InvalidIdentityToken", message}
}

func (f *Front) assumeRoleWithWebIdentity(w http.ResponseWriter, c *call) *apiError {
	role, err := arn.Parse(c.form.Get("RoleArn"))
	region := partitionRegions[role.Partition]
	if err != nil || region == "" {
		return &apiError{http.StatusBadRequest, "ValidationError", "Request ARN is invalid"}
	}
	raw := c.form.Get("WebIdentityToken")
	var claims jwt.Claims
	token, err := jwt.ParseSigned(raw, []jose.SignatureAlgorithm{jose.RS256, jose.ES256})
	if err != nil || token.UnsafeClaimsWithoutVerification(&claims) != nil {
		return invalidToken("The ID Token provided is not a valid JWT. (You may see this error if you sent an Access Token)")
	}

	address := strings.TrimPrefix(claims.Issuer, "https://")
	providerARN := "arn:" + role.Partition + ":iam::" + role.AccountID + ":oidc-provider/" + address
	f.iamLock.RLock()
	provider, providerErr := f.view(c.Context(), region, role.AccountID, providerARN)
	trusting, roleErr := f.view(c.Context(), region, role.AccountID, path.Base(role.Resource))
	f.iamLock.RUnlock()
	if err := errors.Join(providerErr, roleErr); err != nil {
		return internalError(err)
	}
	settings, audience := f.current(), slices.IndexFunc(provider.audiences, claims.Audience.Contains)
	switch {
	case audience < 0 && settings.VagueSTS:
		return invalidToken("The web identity token provided could not be validated. See the AssumeRoleWithWebIdentity documentation for requirements.")
	case !provider.exists:
		return invalidToken("No OpenIDConnect provider found in your account for " + claims.Issuer)
	case audience < 0:
		return invalidToken("Incorrect token audience")
	}
	if err := f.verify(c.Context(), claims.Issuer, raw); err != nil {
		return err
	}
	a := access{principals: []string{providerARN}, action: "sts:AssumeRoleWithWebIdentity", resource: role.String(), context: map[string]string{
		strings.ToLower(address) + ":sub": claims.Subject,
		strings.ToLower(address) + ":aud": provider.audiences[audience],
	}}
	if err := settings.organizationDenies(role.AccountID, a); err != nil {
		return err
	}
	if !trusting.trust.has("Allow", a) || trusting.trust.has("Deny", a) {
		return denied("Not authorized to perform sts:AssumeRoleWithWebIdentity")
	}

	session := sessionARN(role, c.form.Get("RoleSessionName"))
	key := f.addSession(session, role, trusting.id)
	replyXML(w, http.StatusOK, fmt.Sprintf(assumed, escape(claims.Subject), escape(providerARN), sessionXML(session, key)))
	return nil
}

const assumed = `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult>
<SubjectFromWebIdentityToken>%s</SubjectFromWebIdentityToken><Provider>%s</Provider>
%s
</AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`

func (f *Front) verify(ctx context.Context, issuer, token string) *apiError {
	ctx, cancel := context.WithTimeout(oidc.ClientContext(ctx, f.config.Client), fetchLimit)
	defer cancel()
	provider, err := oidc.NewProvider(ctx, issuer)
	if err == nil {
		_, err = provider.Verifier(&oidc.Config{SkipClientIDCheck: true}).Verify(ctx, token)
	}
	var expired *oidc.TokenExpiredError
	switch {
	case err == nil:
		return nil
	case errors.As(err, &expired):
		return &apiError{http.StatusBadRequest, "ExpiredTokenException", fmt.Sprintf(
			"Token expired: current date/time %d must be before the expiration date/time %d", time.Now().Unix(), expired.Expiry.Unix())}
	default:
		return invalidToken("Couldn't retrieve verification key from your identity provider,  please reference AssumeRoleWithWebIdentity documentation for requirements")
	}
}
