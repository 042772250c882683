// Package oidc makes a service-account issuer known to AWS. Buckets, CloudFront and IAM
// each manage one service, a Prover reads an issuer as STS does, and a Publisher
// uses the four to put an issuer in place or to remove it.
//
// It writes what kOps itself would write, so that kOps takes the documents and
// the provider over unchanged. Only Retire removes what it did not add a
// moment ago, and every change can be repeated.
package oidc
