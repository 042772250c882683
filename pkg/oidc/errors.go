package oidc

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// callError is a failed call to AWS, named by the IAM action that it needs.
type callError struct {
	action, subject string
	err             error
}

func failed(action, subject string, err error) error {
	if err == nil {
		return nil
	}
	return &callError{action, subject, err}
}

func (e *callError) Error() string {
	cause := e.err.Error()
	if code, message := apiError(e.err); code != "" {
		cause = code + ": " + message
	}
	return fmt.Sprintf("%s on %s failed: %s", e.action, e.subject, strings.TrimSuffix(cause, "."))
}

func (e *callError) Unwrap() error { return e.err }

func apiError(err error) (code, message string) {
	var api smithy.APIError
	if errors.As(err, &api) {
		return api.ErrorCode(), api.ErrorMessage()
	}
	return "", ""
}

func hasCode(err error, codes ...string) bool {
	code, _ := apiError(err)
	return slices.Contains(codes, code)
}

func isDenied(err error) bool {
	return hasCode(err, "AccessDenied", "AccessDeniedException", "Forbidden", "AllAccessDisabled")
}

// passingCodes are refusals that go away by themselves: a change has not spread, another caller
// was at work, or the credentials are about to be renewed.
var passingCodes = []string{
	"NotFound", "NoSuchBucket", "NoSuchKey", "NoSuchEntity", "NoSuchDistribution", "InvalidOriginAccessControl", "DistributionNotDisabled", "OriginAccessControlInUse",
	"OperationAborted", "ConditionalRequestConflict", "ConcurrentModification", "PreconditionFailed", "InvalidIfMatchVersion",
	"ExpiredToken", "RequestExpired",
}

// conflict is a state of the account that a person must resolve. Its text says how.
type conflict struct{ error }

// Permanent reports whether an error will come again however often the call is repeated:
// AWS has refused the request itself, or a person must act first.
func Permanent(err error) bool {
	if _, ok := errors.AsType[conflict](err); ok || isDenied(err) {
		return true
	}
	response, answered := errors.AsType[*smithyhttp.ResponseError](err)
	code, _ := apiError(err)
	if !answered || code == "" || slices.Contains(passingCodes, code) {
		return false
	}
	_, throttled := retry.DefaultThrottleErrorCodes[code]
	_, timedOut := retry.DefaultRetryableErrorCodes[code]
	status := response.HTTPStatusCode()
	return status/100 == 4 && status != http.StatusTooManyRequests && !throttled && !timedOut
}

// withRemedy adds the way out to an error, which may be nil.
func withRemedy(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w. %s", err, remedyFor(err))
}

const removeDeletedPrincipal = "Take the deleted user or role out of the trust policy, where it shows as a bare ID such as AROA…: IAM refuses every update that has one."

func remedyFor(err error) string {
	call, called := errors.AsType[*callError](err)
	switch code, message := apiError(err); {
	case called && isDenied(err):
		return "Allow " + call.action + " for these credentials; docs/aws.md has the whole policy."
	case hasCode(err, "ExpiredToken", "InvalidClientTokenId", "InvalidAccessKeyId", "SignatureDoesNotMatch"):
		return "Renew the AWS credentials."
	case code == "MalformedPolicyDocument" && strings.Contains(message, "Invalid principal"):
		return removeDeletedPrincipal
	case code == "CNAMEAlreadyExists":
		return "Another distribution has that domain, or its DNS record points at one. Take the domain off it, or choose another with --to."
	case code == "BucketAlreadyExists":
		return "Another account has a bucket of that name: choose another."
	case Permanent(err):
		return "Put that right first: it won't pass by itself."
	case called && code == "":
		return "Check the AWS credentials, region and network, then run the command again."
	}
	return "Run the command again; it carries on where it stopped."
}
