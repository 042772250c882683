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

// Rights returns two tests of the account NAMESPACE/NAME: whether it may create the token of any account, and
// whether it has rights of its own. It works that out from the RBAC objects, since asking would take many requests.
func Rights(ctx context.Context, client kubernetes.Interface) (mints, hasRights func(account string) bool, err error) {
	grants, err := listGrants(ctx, client)
	if err != nil {
		return nil, nil, err
	}
	everyone, err := anyoneMints(ctx, client)
	if err != nil {
		return nil, nil, err
	}
	minters, entitled := accounts{}, accounts{}
	minters[""], entitled[""] = everyone, everyone
	for _, g := range grants {
		for _, subject := range g.subjects {
			if name, ok := accountsOf(subject); ok {
				minters[name] = minters[name] || g.mints
				// Kubernetes and many add-ons let every account read a thing or two of theirs.
				entitled[name] = entitled[name] || g.broad || g.some && name != ""
			}
		}
	}
	return minters.has, entitled.has, nil
}

// accounts is a set. Its keys are NAMESPACE/NAME, NAMESPACE for all in it, and "" for all.
type accounts map[string]bool

func (a accounts) has(account string) bool {
	namespace, _, _ := strings.Cut(account, "/")
	return a[account] || a[namespace] || a[""]
}

// accountsOf returns the key for a subject, or false if it is no service account.
func accountsOf(subject rbacv1.Subject) (string, bool) {
	switch subject.Kind {
	case rbacv1.ServiceAccountKind:
		return subject.Namespace + "/" + subject.Name, true
	case rbacv1.UserKind:
		return claims.Account(subject.Name)
	}
	if subject.Name == "system:serviceaccounts" || subject.Name == "system:authenticated" {
		return "", true
	}
	namespace, ok := strings.CutPrefix(subject.Name, "system:serviceaccounts:")
	return namespace, ok && namespace != ""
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

// grant is what a role allows, and to whom a binding gives it.
type grant struct {
	subjects []rbacv1.Subject
	// some is true if it has any rule, and broad if one is about all objects of a core resource.
	some, broad, mints bool
}

func listGrants(ctx context.Context, client kubernetes.Interface) ([]grant, error) {
	type role struct {
		name string
		grant
	}
	api, all := client.RbacV1(), metav1.ListOptions{}
	clusterRoles, err := kube.Collect(ctx, api.ClusterRoles().List, all, func(r *rbacv1.ClusterRole) (role, bool) {
		return role{"/" + r.Name, allowedBy(r.Rules)}, true
	})
	if err != nil {
		return nil, fmt.Errorf("listing ClusterRoles: %w", err)
	}
	roles, err := kube.Collect(ctx, api.Roles("").List, all, func(r *rbacv1.Role) (role, bool) {
		return role{r.Namespace + "/" + r.Name, allowedBy(r.Rules)}, true
	})
	if err != nil {
		return nil, fmt.Errorf("listing Roles: %w", err)
	}
	byName := map[string]grant{}
	for _, r := range slices.Concat(clusterRoles, roles) {
		byName[r.name] = r.grant
	}
	bind := func(role string, subjects []rbacv1.Subject) (grant, bool) {
		g := byName[role]
		g.subjects = subjects
		return g, g.some
	}

	everywhere, err := kube.Collect(ctx, api.ClusterRoleBindings().List, all, func(b *rbacv1.ClusterRoleBinding) (grant, bool) {
		return bind("/"+b.RoleRef.Name, b.Subjects)
	})
	if err != nil {
		return nil, fmt.Errorf("listing ClusterRoleBindings: %w", err)
	}
	somewhere, err := kube.Collect(ctx, api.RoleBindings("").List, all, func(b *rbacv1.RoleBinding) (grant, bool) {
		for i := range b.Subjects {
			if b.Subjects[i].Namespace == "" {
				b.Subjects[i].Namespace = b.Namespace
			}
		}
		if b.RoleRef.Kind == "Role" {
			return bind(b.Namespace+"/"+b.RoleRef.Name, b.Subjects)
		}
		return bind("/"+b.RoleRef.Name, b.Subjects)
	})
	if err != nil {
		return nil, fmt.Errorf("listing RoleBindings: %w", err)
	}
	return append(everywhere, somewhere...), nil
}

func allowedBy(rules []rbacv1.PolicyRule) grant {
	has := func(list []string, wanted ...string) bool {
		return slices.ContainsFunc(list, func(item string) bool { return item == "*" || slices.Contains(wanted, item) })
	}
	g := grant{some: len(rules) > 0}
	for _, rule := range rules {
		core := has(rule.APIGroups, "")
		g.broad = g.broad || core && len(rule.ResourceNames) == 0
		g.mints = g.mints || core && has(rule.Verbs, "create") && has(rule.Resources, "serviceaccounts/token", "*/token")
	}
	return g
}
