package awsfront

import (
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
)

const maxManagedPolicy = 6144

// checkManagedPolicy refuses what IAM does and moto doesn't: a policy that is too long, or is deleted while attached.
func (f *Front) checkManagedPolicy(c *call) *apiError {
	switch c.action {
	case "CreatePolicy", "CreatePolicyVersion":
		if sizeOf(c.form.Get("PolicyDocument")) > maxManagedPolicy {
			return &apiError{http.StatusConflict, "LimitExceeded", "Cannot exceed quota for PolicySize: 6144"}
		}
	case "DeletePolicy":
		found, err := f.iamClient(c.region, c.caller.account).GetPolicy(c.Context(), &iam.GetPolicyInput{PolicyArn: aws.String(c.form.Get("PolicyArn"))})
		if unlessMissing(err) != nil {
			return internalError(err)
		}
		if err == nil && aws.ToInt32(found.Policy.AttachmentCount) > 0 {
			return &apiError{http.StatusConflict, "DeleteConflict", "Cannot delete a policy attached to entities."}
		}
	}
	return nil
}
