package inventory

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"issuer-migrate/internal/english"
	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/kube"
)

// parallelLists is how many lists are searched at once. Each has two pages in memory.
const parallelLists = 2

// Found is the result of a search for pasted tokens.
type Found struct {
	// Objects are those that have a token in them.
	Objects []holders.Object
	// Searched names the places that were searched, and Gaps those that could not be.
	Searched []string
	Gaps     []holders.Gap
}

func (f *Found) add(other Found) {
	f.Objects = append(f.Objects, other.Objects...)
	f.Searched = append(f.Searched, other.Searched...)
	f.Gaps = append(f.Gaps, other.Gaps...)
}

// Search looks for tokens in workloads, Secrets, ConfigMaps, Helm releases and custom resources. [Pods] searches the pods.
func Search(ctx context.Context, client kubernetes.Interface, keys claims.Keys) Found {
	api := client.CoreV1().RESTClient()
	var all Found
	all.add(searchWorkloads(ctx, api, keys))
	var data Found
	data.add(searchSecrets(ctx, api, keys))
	data.add(searchConfigMaps(ctx, api, keys))
	if len(data.Gaps) == 0 {
		data.Searched = append(data.Searched, "the Helm releases in them")
	}
	all.add(data)
	all.add(searchCustomResources(ctx, api, keys))
	return all
}

// searchLists searches several lists. What it found before a list failed is true, and is kept.
func searchLists[L any](lists []L, search func(L) ([]holders.Object, error)) ([]holders.Object, []error) {
	objects, errs := make([][]holders.Object, len(lists)), make([]error, len(lists))
	var group errgroup.Group
	group.SetLimit(parallelLists)
	for i, list := range lists {
		group.Go(func() error {
			objects[i], errs[i] = search(list)
			return nil
		})
	}
	_ = group.Wait() // errs has them
	return slices.Concat(objects...), errs
}

// searchList decodes only the objects whose bytes may have a token in them.
func searchList(ctx context.Context, client rest.Interface, list kube.List, search func(kube.Encoded) (holders.Object, error)) (objects []holders.Object, err error) {
	err = list.Each(ctx, client, func(item kube.Encoded) error {
		if !claims.MayContain(item.Raw) {
			return nil
		}
		object, err := search(item)
		if object.HasTokens() {
			objects = append(objects, object)
		}
		return err
	})
	return objects, err
}

func searchWorkloads(ctx context.Context, client rest.Interface, keys claims.Keys) Found {
	kinds := append(slices.Clone(templateKinds), revisions)
	objects, errs := searchLists(kinds, func(kind workloadKind) ([]holders.Object, error) {
		return searchList(ctx, client, kind.list(), func(item kube.Encoded) (holders.Object, error) {
			typed := kind.new()
			if err := item.Decode(typed); err != nil {
				return holders.Object{}, err
			}
			return searchTyped(kind.name, typed, keys)
		})
	})
	found := Found{Objects: objects}
	for i, kind := range kinds {
		if errs[i] == nil {
			found.Searched = append(found.Searched, kind.name+"s")
			continue
		}
		gap := listGap(kind.resource(), kind.name+"s", errs[i])
		gap.History = kind.name == revisions.name
		found.Gaps = append(found.Gaps, gap)
	}
	if len(found.Gaps) == 0 {
		found.Searched = []string{"workloads and their history"}
	}
	return found
}

// definition is the little that is read of a CustomResourceDefinition.
type definition struct {
	Spec struct {
		Group    string
		Names    struct{ Plural, Kind string }
		Versions []struct {
			Name            string
			Served, Storage bool
		}
	}
	Status struct {
		Conditions []struct{ Type, Status string }
	}
}

// path returns "" for a resource that no client can read. It prefers the stored
// version, which loses no field and needs no conversion webhook.
func (d definition) path() string {
	if !slices.Contains(d.Status.Conditions, struct{ Type, Status string }{"Established", "True"}) {
		return ""
	}
	var path string
	for _, version := range d.Spec.Versions {
		if version.Served && (version.Storage || path == "") {
			path = "/apis/" + d.Spec.Group + "/" + version.Name + "/" + d.Spec.Names.Plural
		}
	}
	return path
}

func searchCustomResources(ctx context.Context, client rest.Interface, keys claims.Keys) Found {
	const subject = "custom-resources"
	var definitions []definition
	all := kube.List{Path: "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", Large: true, JSON: true}
	if err := all.Each(ctx, client, func(item kube.Encoded) error {
		var d definition
		err := item.Decode(&d)
		if d.path() != "" {
			definitions = append(definitions, d)
		}
		return err
	}); err != nil {
		return Found{Gaps: []holders.Gap{listGap(subject, "custom resources", err)}}
	}

	objects, errs := searchLists(definitions, func(d definition) ([]holders.Object, error) {
		return searchList(ctx, client, kube.List{Path: d.path(), JSON: true}, func(item kube.Encoded) (holders.Object, error) {
			var resource unstructured.Unstructured
			if err := item.Decode(&resource.Object); err != nil {
				return holders.Object{}, err
			}
			object := newObject(customKind(d.Spec.Names.Kind, d.Spec.Group), &resource)
			searchFields(&object, resource.Object, keys) // its status too: operators keep credentials there
			return object, nil
		})
	})
	found, searched := Found{Objects: objects}, 0
	var forbidden []string
	for i, d := range definitions {
		switch resource := d.Spec.Names.Plural + "." + d.Spec.Group; {
		case errs[i] == nil:
			searched++
		case apierrors.IsForbidden(errs[i]):
			forbidden = append(forbidden, resource)
		default:
			found.Gaps = append(found.Gaps, listGap(resource, resource, errs[i]))
		}
	}
	if len(forbidden) > 0 {
		found.Gaps = append(found.Gaps, holders.Gap{
			Subject: subject, What: "custom resources of " + english.Plural(len(forbidden), "kind"),
			Cause: "it is forbidden to list " + strings.Join(forbidden, ", "), Remedy: "Grant the verb list on them, or use a kubeconfig that has it.",
		})
	}
	if searched == len(definitions) {
		found.Searched = []string{"custom resources"}
	} else if searched > 0 {
		found.Searched = []string{fmt.Sprintf("%d of the %d kinds of custom resource", searched, len(definitions))}
	}
	return found
}

// listGap redacts the error, as that of a conversion webhook may quote an object.
func listGap(subject, what string, err error) holders.Gap {
	cause := claims.Redact(err.Error())
	if claims.MayContain([]byte(cause)) {
		cause = "the server's error is not shown, as it may have a token in it"
	}
	return holders.Gap{Subject: subject, What: what, Cause: cause, Remedy: kube.Remedy(err)}
}
