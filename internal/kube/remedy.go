package kube

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/pkg/issuer"
)

// Unknown is the check for what could not be looked at. what completes "could not ".
func Unknown(id, what string, err error) issuer.Check {
	return issuer.Check{ID: id, Result: issuer.Unknown, Message: fmt.Sprintf("could not %s: %v", what, err), Remedy: Remedy(err)}
}

// Remedy returns what to do about an error from the Kubernetes API, in whole
// sentences. It speaks of credentials only if they are the cause. The error
// must have been wrapped with %w; any other gets advice that blames nothing.
func Remedy(err error) string {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, unreachable := errors.AsType[*net.OpError](err)
	switch {
	case apierrors.IsTooManyRequests(err):
		return "The API server is shedding load. Run the command again when it is less busy, or as a user with a higher API priority."
	case apierrors.IsUnauthorized(err) || isBadCredential(err):
		return "Renew the kubeconfig's credentials, for kOps' own with `kops export kubeconfig --admin`, then run the command again."
	case apierrors.IsForbidden(err):
		return "Grant that permission, or use a kubeconfig that has it."
	case untrusted:
		return "The kubeconfig doesn't trust that server's certificate. Check --kubeconfig and --context."
	case isSlow(err) || apierrors.IsServerTimeout(err) || apierrors.IsResourceExpired(err):
		return "The API server, or the link to it, is slow or down. Run the command again, if need be from nearer the cluster."
	case unreachable && !Transient(err):
		return "Check the network, and that --kubeconfig and --context lead to the cluster. Then run the command again."
	}
	return "Run the command again once the cluster answers."
}

// isBadCredential recognises a failed credential plugin and a client certificate
// that a load balancer refuses. Neither error has a type of its own.
func isBadCredential(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "getting credentials: ") ||
		strings.Contains(err.Error(), "remote error: tls: ") && strings.Contains(err.Error(), "certificate"))
}

// ResponseError is the error for a plain HTTP response that is not the one wanted.
// Remedy and apierrors' tests read it as they do a typed client's.
func ResponseError(what string, code int) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: int32(code),
		Message: fmt.Sprintf("%s answered %d %s", what, code, http.StatusText(code)),
	}}
}
