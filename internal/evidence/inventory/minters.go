package inventory

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/internal/kube"
)

const requestTimeout = 15 * time.Second

// Minters returns a test of whether the account NAMESPACE/NAME may create the
// token of any account, in any namespace. It works that out from the RBAC
// objects, since asking would take a request for each pair of accounts.
func Minters(ctx context.Context, client kubernetes.Interface) (func(account string) bool, error) {
	subjects, err := mintingSubjects(ctx, client)
	if err != nil {
		return nil, err
	}
	everyone, err := anyoneMints(ctx, client)
	if err != nil {
		return nil, err
	}
	accounts, namespaces := map[string]bool{}, map[string]bool{}
	for _, subject := range subjects {
		switch subject.Kind {
		case rbacv1.ServiceAccountKind:
			accounts[subject.Namespace+"/"+subject.Name] = true
		case rbacv1.UserKind:
			if account, ok := claims.Account(subject.Name); ok {
				accounts[account] = true
			}
		case rbacv1.GroupKind:
			if namespace, ok := strings.CutPrefix(subject.Name, "system:serviceaccounts:"); ok {
				namespaces[namespace] = true
			}
			everyone = everyone || subject.Name == "system:serviceaccounts" || subject.Name == "system:authenticated"
		}
	}
	return func(account string) bool {
		namespace, _, _ := strings.Cut(account, "/")
		return everyone || accounts[account] || namespaces[namespace]
	}, nil
}

// anyoneMints finds clusters that run with the authorizer AlwaysAllow. Those
// would also let us ask, so a refusal is an answer.
func anyoneMints(ctx context.Context, client kubernetes.Interface) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	review, err := client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               claims.UserPrefix + "issuer-migrate:nobody",
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "create", Resource: "serviceaccounts", Subresource: "token"},
		},
	}, metav1.CreateOptions{})
	switch {
	case apierrors.IsForbidden(err):
		return false, nil
	case err != nil:
		return false, fmt.Errorf("asking whether the cluster authorizes everything: %w", err)
	}
	return review.Status.Allowed, nil
}

func mintingSubjects(ctx context.Context, client kubernetes.Interface) ([]rbacv1.Subject, error) {
	api, all := client.RbacV1(), metav1.ListOptions{}
	clusterRoles, err := kube.Collect(ctx, api.ClusterRoles().List, all, func(r *rbacv1.ClusterRole) (string, bool) {
		return "/" + r.Name, slices.ContainsFunc(r.Rules, mints)
	})
	if err != nil {
		return nil, fmt.Errorf("listing ClusterRoles: %w", err)
	}
	roles, err := kube.Collect(ctx, api.Roles("").List, all, func(r *rbacv1.Role) (string, bool) {
		return r.Namespace + "/" + r.Name, slices.ContainsFunc(r.Rules, mints)
	})
	if err != nil {
		return nil, fmt.Errorf("listing Roles: %w", err)
	}
	minting := map[string]bool{}
	for _, role := range slices.Concat(clusterRoles, roles) {
		minting[role] = true
	}

	everywhere, err := kube.Collect(ctx, api.ClusterRoleBindings().List, all, func(b *rbacv1.ClusterRoleBinding) ([]rbacv1.Subject, bool) {
		return b.Subjects, minting["/"+b.RoleRef.Name]
	})
	if err != nil {
		return nil, fmt.Errorf("listing ClusterRoleBindings: %w", err)
	}
	somewhere, err := kube.Collect(ctx, api.RoleBindings("").List, all, func(b *rbacv1.RoleBinding) ([]rbacv1.Subject, bool) {
		for i := range b.Subjects {
			if b.Subjects[i].Namespace == "" {
				b.Subjects[i].Namespace = b.Namespace
			}
		}
		if b.RoleRef.Kind == "Role" {
			return b.Subjects, minting[b.Namespace+"/"+b.RoleRef.Name]
		}
		return b.Subjects, minting["/"+b.RoleRef.Name]
	})
	if err != nil {
		return nil, fmt.Errorf("listing RoleBindings: %w", err)
	}
	return slices.Concat(append(everywhere, somewhere...)...), nil
}

func mints(rule rbacv1.PolicyRule) bool {
	has := func(list []string, wanted ...string) bool {
		return slices.ContainsFunc(list, func(item string) bool { return item == "*" || slices.Contains(wanted, item) })
	}
	return has(rule.Verbs, "create") && has(rule.APIGroups, "") && has(rule.Resources, "serviceaccounts/token", "*/token")
}
