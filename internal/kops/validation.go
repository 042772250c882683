package kops

import (
	"errors"
	"regexp"
	"strings"
)

// ErrNotValidated is, for errors.Is, the error of a replacement that kOps'
// validation stopped. That error's text is one line, and gives kOps' reason.
var ErrNotValidated = errors.New("kOps' validation stopped the roll")

type validationError struct {
	reason string
	failed error
}

func (e *validationError) Error() string   { return ErrNotValidated.Error() + ": " + e.reason }
func (e *validationError) Unwrap() []error { return []error{ErrNotValidated, e.failed} }

var validationReason = regexp.MustCompile(`(?m)^Cluster did not (?:validate|pass validation) within deadline: (.+?)\.?$`)

// withValidation gives a failure of validation its type. Only kops' last line
// tells: those before it may be of a validation that passed in the end.
func withValidation(err error) error {
	output := outputOf(err)
	reason := output[strings.LastIndexByte(output, '\n')+1:]
	if !strings.Contains(reason, "cluster did not validate within") {
		return err
	}
	if match := validationReason.FindStringSubmatch(output); match != nil {
		reason = match[1]
	}
	return &validationError{reason, err}
}
