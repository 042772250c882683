// Package oidc makes a service-account issuer known to AWS. It publishes the
// discovery document and keys to S3, registers the IAM OIDC provider, and proves
// that both work.
//
// It writes what kOps itself would write, so that kOps takes the documents and
// the provider over unchanged. Only Retire removes what it did not add a
// moment ago, and every change can be repeated.
package oidc
