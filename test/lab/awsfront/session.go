package awsfront

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/iam"
)

func callerIdentity(w http.ResponseWriter, c *call) {
	replyXML(w, http.StatusOK, fmt.Sprintf(`<GetCallerIdentityResponse><GetCallerIdentityResult>
<Arn>%s</Arn><UserId>AIDAFRONT</UserId><Account>%s</Account>
</GetCallerIdentityResult></GetCallerIdentityResponse>`, escape(c.caller.name), c.caller.account))
}

// assumeRole is AssumeRole. The session may do what the role's inline policies allow.
func (f *Front) assumeRole(w http.ResponseWriter, c *call) *apiError {
	role, err := arn.Parse(c.form.Get("RoleArn"))
	if err != nil {
		return &apiError{http.StatusBadRequest, "ValidationError", "Request ARN is invalid"}
	}
	trusting, err := f.view(c.Context(), c.region, role.AccountID, path.Base(role.Resource))
	if err != nil {
		return internalError(err)
	}
	a := c.caller.asks("sts:AssumeRole", role.String(), nil)
	if !trusting.trust.has("Allow", a) || trusting.trust.has("Deny", a) || !c.caller.allowed(a, role.AccountID, trusting.trust) {
		return c.refuse(a.action, a.resource)
	}
	session := principal{account: role.AccountID, name: sessionARN(role, c)}
	if session.policy, err = inlinePolicies(c.Context(), f.iamClient(c.region, role.AccountID), path.Base(role.Resource)); err != nil {
		return internalError(err)
	}
	replyXML(w, http.StatusOK, "<AssumeRoleResponse><AssumeRoleResult>"+sessionXML(session.name, f.addPrincipal(session))+"</AssumeRoleResult></AssumeRoleResponse>")
	return nil
}

func inlinePolicies(ctx context.Context, client *iam.Client, role string) (all policy, err error) {
	names, err := client.ListRolePolicies(ctx, &iam.ListRolePoliciesInput{RoleName: &role})
	if err != nil {
		return all, err
	}
	for _, name := range names.PolicyNames {
		out, err := client.GetRolePolicy(ctx, &iam.GetRolePolicyInput{RoleName: &role, PolicyName: &name})
		if err != nil {
			return all, err
		}
		p, err := parseEscapedPolicy(out.PolicyDocument)
		if err != nil {
			return all, err
		}
		all.Statement = append(all.Statement, p.Statement...)
	}
	return all, nil
}

// parseEscapedPolicy reads a policy as IAM returns it.
func parseEscapedPolicy(document *string) (policy, error) {
	text, err := url.PathUnescape(aws.ToString(document))
	if err != nil {
		return policy{}, err
	}
	return parsePolicy([]byte(text))
}

func sessionARN(role arn.ARN, c *call) string {
	return fmt.Sprintf("arn:%s:sts::%s:assumed-role/%s/%s", role.Partition, role.AccountID, path.Base(role.Resource), c.form.Get("RoleSessionName"))
}

func sessionXML(session, accessKey string) string {
	return fmt.Sprintf(`<AssumedRoleUser><Arn>%s</Arn><AssumedRoleId>lab</AssumedRoleId></AssumedRoleUser>
<Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>lab</SecretAccessKey><SessionToken>lab</SessionToken><Expiration>%s</Expiration></Credentials>`,
		escape(session), accessKey, time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
}
