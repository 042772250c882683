package cluster

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// Needs says what a run will do besides reading the cluster and testing tokens.
type Needs struct {
	// Record is for the ConfigMap, the Lease and Events in kube-system.
	Record bool
	// Probes is for probe pods in ProbeNamespace, which defaults to kube-system.
	Probes bool
	// Secrets is for searching Secrets, ConfigMaps and workloads for tokens.
	Secrets bool
	// Evict is for replacing pods.
	Evict          bool
	ProbeNamespace string
	// TryProbes also puts the probe pods through admission, by a dry run. They have
	// ProbeImage, which defaults as in [Probes]. SkipNodeProbe leaves out the node probe.
	TryProbes, SkipNodeProbe bool
	ProbeImage               string
	// StartProbes goes further than TryProbes, and runs the node probe on every node.
	// ProbeParallel and ProbeTimeout default as in [Probes].
	StartProbes   bool
	ProbeParallel int
	ProbeTimeout  time.Duration
}

// permission is one verb on a resource, written as RESOURCE[.GROUP][/SUBRESOURCE], or on a path.
type permission struct {
	verb, resource, namespace, name string
}

func (n Needs) permissions() []permission {
	const system, record = metav1.NamespaceSystem, "issuer-migrate"
	var all []permission
	add := func(verbs, namespace, name string, resources ...string) {
		for _, resource := range resources {
			for verb := range strings.FieldsSeq(verbs) {
				all = append(all, permission{verb, resource, namespace, name})
			}
		}
	}
	add("get", "", "", "/version", "/readyz", "/readyz/etcd", "/metrics", "/"+issuer.DiscoveryPath, "/"+issuer.KeysPath)
	add("get list", "", "", "nodes")
	add("list", "", "", "pods", "namespaces", "serviceaccounts", "daemonsets.apps")
	add("list", "", "", "roles.rbac.authorization.k8s.io", "rolebindings.rbac.authorization.k8s.io",
		"clusterroles.rbac.authorization.k8s.io", "clusterrolebindings.rbac.authorization.k8s.io")
	add("get", system, "", "pods/log")
	add("list", system, "", "leases.coordination.k8s.io")
	add("get", metav1.NamespaceDefault, "kubernetes", "endpointslices.discovery.k8s.io")
	add("create", "", "", "tokenreviews.authentication.k8s.io")
	add("create", idleNamespace, idleAccount, "serviceaccounts/token")
	if n.Record {
		add("get update", system, record, "configmaps", "leases.coordination.k8s.io")
		add("create", system, "", "configmaps", "leases.coordination.k8s.io", "events")
	}
	if n.Probes {
		add("create get delete", cmp.Or(n.ProbeNamespace, system), "", "pods")
		add("get", cmp.Or(n.ProbeNamespace, system), "", "pods/log")
	}
	if n.Secrets {
		add("list", "", "", "deployments.apps", "statefulsets.apps", "replicasets.apps", "controllerrevisions.apps", "jobs.batch", "cronjobs.batch",
			"replicationcontrollers", "podtemplates", "customresourcedefinitions.apiextensions.k8s.io", "secrets", "configmaps")
	}
	if n.Evict {
		add("create", "", "", "pods/eviction")
		add("get", "", "", "daemonsets.apps", "replicasets.apps", "statefulsets.apps", "replicationcontrollers")
	}
	return all
}

func (p permission) String() string {
	text := p.verb + " " + p.resource
	if p.name != "" {
		text += " named " + p.name
	}
	if p.namespace != "" {
		text += " in " + p.namespace
	}
	return text
}

func (p permission) review() *authorizationv1.SelfSubjectAccessReview {
	review := &authorizationv1.SelfSubjectAccessReview{}
	if strings.HasPrefix(p.resource, "/") {
		review.Spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: p.verb, Path: p.resource}
		return review
	}
	resource, subresource, _ := strings.Cut(p.resource, "/")
	resource, group, _ := strings.Cut(resource, ".")
	review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
		Verb: p.verb, Group: group, Resource: resource, Subresource: subresource, Namespace: p.namespace, Name: p.name,
	}
	return review
}

// Permissions asks the cluster whether the kubeconfig's user may do all that a
// run needs. The check is permissions.kubernetes, and with TryProbes also probes.admitted.
func (c *Cluster) Permissions(ctx context.Context, needs Needs) issuer.Checks {
	checks := c.reviewAccess(ctx, needs)
	if needs.TryProbes {
		checks = append(checks, c.tryProbes(ctx, needs)...)
	}
	return checks
}

func (c *Cluster) reviewAccess(ctx context.Context, needs Needs) issuer.Checks {
	id := check.PermissionsKubernetes
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	type answer struct {
		allowed bool
		err     error
	}
	permissions := needs.permissions()
	answers := inParallel(permissions, func(p permission) answer {
		review, err := c.client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, p.review(), metav1.CreateOptions{})
		return answer{err == nil && review.Status.Allowed, err}
	})
	var missing []string
	for i, a := range answers {
		if a.err != nil {
			return issuer.Checks{kube.Unknown(id, "ask whether the kubeconfig's user may "+permissions[i].String(), a.err)}
		}
		if text := permissions[i].String(); !a.allowed && !slices.Contains(missing, text) {
			missing = append(missing, text)
		}
	}
	if len(missing) > 0 {
		return issuer.Checks{{
			ID: id, Result: issuer.Fail,
			Message: "the kubeconfig's user may not " + strings.Join(missing, ", "),
			Remedy:  "Grant these, or get an administrator's kubeconfig with `kops export kubeconfig --admin`.",
		}}
	}
	return issuer.OrPass(id, nil, "the kubeconfig's user has the permissions that this run needs")
}
