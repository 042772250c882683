package awsfront

import (
	"context"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/iam"
)

// sessionRole is the role behind a session. As on AWS, the session may do what the role's policies allow at
// the time of each call, and nothing once the role is deleted, even if another takes its name.
type sessionRole struct {
	arn arn.ARN
	id  string

	mu     sync.Mutex
	policy policy
	read   time.Time
}

// noteIAMCall makes sessions read their policies again after a call that may have changed them.
func (f *Front) noteIAMCall(c *call) {
	if !strings.HasPrefix(c.action, "Get") && !strings.HasPrefix(c.action, "List") {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.iamChanged = time.Now()
	}
}

// loadRolePolicy gives a caller that is a session its role's policies.
func (f *Front) loadRolePolicy(c *call) *apiError {
	role := c.caller.role
	if role == nil {
		return nil
	}
	f.mu.Lock()
	changed := f.iamChanged
	f.mu.Unlock()
	role.mu.Lock()
	defer role.mu.Unlock()
	if !role.read.After(changed) {
		now := time.Now()
		current, err := role.readPolicies(c.Context(), f.iamClient(partitionRegions[role.arn.Partition], role.arn.AccountID))
		if unlessMissing(err) != nil {
			return internalError(err)
		}
		role.policy, role.read = current, now
	}
	c.caller.policy = role.policy
	return nil
}

// readPolicies joins the role's inline and attached policies. One that is deleted meanwhile is left out.
func (r *sessionRole) readPolicies(ctx context.Context, client *iam.Client) (all policy, err error) {
	name := aws.String(path.Base(r.arn.Resource))
	role, err := client.GetRole(ctx, &iam.GetRoleInput{RoleName: name})
	if err != nil || aws.ToString(role.Role.RoleId) != r.id {
		return all, err
	}
	inline, err := client.ListRolePolicies(ctx, &iam.ListRolePoliciesInput{RoleName: name})
	if err != nil {
		return all, err
	}
	attached, err := client.ListAttachedRolePolicies(ctx, &iam.ListAttachedRolePoliciesInput{RoleName: name})
	if err != nil {
		return all, err
	}
	var documents []*string
	for _, policyName := range inline.PolicyNames {
		out, err := client.GetRolePolicy(ctx, &iam.GetRolePolicyInput{RoleName: name, PolicyName: &policyName})
		if err == nil {
			documents = append(documents, out.PolicyDocument)
		} else if !isMissing(err) {
			return all, err
		}
	}
	for _, managed := range attached.AttachedPolicies {
		document, err := defaultVersion(ctx, client, managed.PolicyArn)
		if err == nil {
			documents = append(documents, document)
		} else if !isMissing(err) {
			return all, err
		}
	}
	for _, document := range documents {
		p, err := parseEscapedPolicy(document)
		if err != nil {
			return all, err
		}
		all.Statement = append(all.Statement, p.Statement...)
	}
	return all, nil
}

func defaultVersion(ctx context.Context, client *iam.Client, policyARN *string) (document *string, err error) {
	managed, err := client.GetPolicy(ctx, &iam.GetPolicyInput{PolicyArn: policyARN})
	if err != nil {
		return nil, err
	}
	version, err := client.GetPolicyVersion(ctx, &iam.GetPolicyVersionInput{PolicyArn: policyARN, VersionId: managed.Policy.DefaultVersionId})
	if err != nil {
		return nil, err
	}
	return version.PolicyVersion.Document, nil
}
