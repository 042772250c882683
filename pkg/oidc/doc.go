// Package oidc makes a service-account issuer known to AWS. It publishes the
// discovery document and keys to S3, registers the IAM OIDC provider, and proves
// from outside that both work.
//
// It writes what kOps itself would write, so that kOps takes the documents and
// the provider over unchanged. It never removes a policy statement, an audience
// or an object, and every change can be repeated.
package oidc
