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
)

func callerIdentity(w http.ResponseWriter, c *call) {
	replyXML(w, http.StatusOK, fmt.Sprintf(`<GetCallerIdentityResponse><GetCallerIdentityResult>
<Arn>%s</Arn><UserId>AIDAFRONT</UserId><Account>%s</Account>
</GetCallerIdentityResult></GetCallerIdentityResponse>`, escape(c.caller.name), c.caller.account))
}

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
	session := sessionARN(role, c.form.Get("RoleSessionName"))
	replyXML(w, http.StatusOK, "<AssumeRoleResponse><AssumeRoleResult>"+sessionXML(session, f.addSession(session, role, trusting.id))+"</AssumeRoleResult></AssumeRoleResponse>")
	return nil
}

// AddSession returns the access key of a session of one of Account's roles, such as EC2 gives to an instance.
func (f *Front) AddSession(ctx context.Context, roleName, sessionName string) (accessKey string, err error) {
	found, err := f.view(ctx, partitionRegions["aws"], Account, roleName)
	if err != nil {
		return "", err
	}
	role, err := arn.Parse(found.arn)
	if err != nil {
		return "", fmt.Errorf("there is no role %s", roleName)
	}
	return f.addSession(sessionARN(role, sessionName), role, found.id), nil
}

func (f *Front) addSession(name string, role arn.ARN, id string) (accessKey string) {
	return f.addPrincipal(principal{account: role.AccountID, name: name, role: &sessionRole{arn: role, id: id}})
}

// parseEscapedPolicy reads a policy as IAM returns it.
func parseEscapedPolicy(document *string) (policy, error) {
	text, err := url.PathUnescape(aws.ToString(document))
	if err != nil {
		return policy{}, err
	}
	return parsePolicy([]byte(text))
}

func sessionARN(role arn.ARN, name string) string {
	return fmt.Sprintf("arn:%s:sts::%s:assumed-role/%s/%s", role.Partition, role.AccountID, path.Base(role.Resource), name)
}

func sessionXML(session, accessKey string) string {
	return fmt.Sprintf(`<AssumedRoleUser><Arn>%s</Arn><AssumedRoleId>lab</AssumedRoleId></AssumedRoleUser>
<Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>lab</SecretAccessKey><SessionToken>lab</SessionToken><Expiration>%s</Expiration></Credentials>`,
		escape(session), accessKey, time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
}
