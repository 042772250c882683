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
var partitionRegions = map[string]string{"aws": "us-east-1", "aws-cn": "cn-north-1", "aws-us-gov": "us-gov-west-1"}

func invalidToken(message string) *apiError {
	return &apiError{http.StatusBadRequest, "InvalidIdentityToken", message}
}

// assumeRole is AssumeRoleWithWebIdentity. Unlike STS it caches no keys, so
// documents that stop being served are noticed at once.
func (f *Front) assumeRole(w http.ResponseWriter, c *call) *apiError {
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
	provider, providerErr := f.view(c.Context(), region, providerARN)
	trusting, roleErr := f.view(c.Context(), region, path.Base(role.Resource))
	f.iamLock.RUnlock()
	if err := errors.Join(providerErr, roleErr); err != nil {
		return internalError(err)
	}
	if !provider.exists {
		return invalidToken("No OpenIDConnect provider found in your account for " + claims.Issuer)
	}
	audience := slices.IndexFunc(provider.audiences, claims.Audience.Contains)
	if audience < 0 {
		return invalidToken("Incorrect token audience")
	}
	if err := f.verify(c.Context(), claims.Issuer, raw); err != nil {
		return err
	}
	a := access{principal: providerARN, action: "sts:AssumeRoleWithWebIdentity", context: map[string]string{
		strings.ToLower(address) + ":sub": claims.Subject,
		strings.ToLower(address) + ":aud": provider.audiences[audience],
	}}
	if !trusting.trust.has("Allow", a) || trusting.trust.has("Deny", a) {
		return denied("Not authorized to perform sts:AssumeRoleWithWebIdentity")
	}

	session := fmt.Sprintf("arn:%s:sts::%s:assumed-role/%s/%s", role.Partition, role.AccountID, path.Base(role.Resource), c.form.Get("RoleSessionName"))
	replyXML(w, http.StatusOK, fmt.Sprintf(assumed, escape(claims.Subject), escape(providerARN), escape(session), time.Now().Add(time.Hour).UTC().Format(time.RFC3339)))
	return nil
}

const assumed = `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult>
<SubjectFromWebIdentityToken>%s</SubjectFromWebIdentityToken><Provider>%s</Provider>
<AssumedRoleUser><Arn>%s</Arn><AssumedRoleId>lab</AssumedRoleId></AssumedRoleUser>
<Credentials><AccessKeyId>lab</AccessKeyId><SecretAccessKey>lab</SecretAccessKey><SessionToken>lab</SessionToken><Expiration>%s</Expiration></Credentials>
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
