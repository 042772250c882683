package inventory

import (
	"cmp"
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/kube"
)

// Azure's webhook gives a token for this audience to each pod that has this label.
const (
	azureLabel    = "azure.workload.identity/use"
	azureAudience = "api://AzureADTokenExchange"
)

// Workloads says who asks kubelet for which tokens. Its values are sorted, and read like "Deployment shop/web".
type Workloads struct {
	// ByAudience leaves out the default audience. ByAccount is by NAMESPACE/NAME.
	ByAudience, ByAccount map[string][]string
	Gaps                  []holders.Gap
}

// ListWorkloads looks at pods, at templates, which may have no pod now, and at CSI drivers.
// Finished pods count: they show what a webhook adds to a CronJob's pods.
func ListWorkloads(ctx context.Context, client kubernetes.Interface) Workloads {
	api := client.CoreV1().RESTClient()
	s := survey{audiences: index{}, accounts: index{}, drivers: map[string][]string{}, parents: map[workload]holders.Reference{}}
	var gaps []holders.Gap
	note := func(resource, what string, err error) {
		if err != nil {
			gaps = append(gaps, listGap(resource, what, err))
		}
	}
	note("csidrivers", "CSIDrivers", kube.List{Path: "/apis/storage.k8s.io/v1/csidrivers"}.Each(ctx, api, s.addDriver))
	for _, kind := range templateKinds {
		note(kind.resource(), kind.name+"s", kind.list().Each(ctx, api, func(item kube.Encoded) error { return s.addTemplate(kind, item) }))
	}
	note("pods", "pods", eachPod(ctx, client, s.addPod))
	return Workloads{ByAudience: s.audiences.sorted(), ByAccount: s.accounts.sorted(), Gaps: gaps}
}

type workload struct {
	namespace string
	holders.Reference
}

// index has a set of workloads for each key.
type index map[string]map[string]bool

func (x index) add(key, workload string) {
	if key == "" {
		return
	}
	if x[key] == nil {
		x[key] = map[string]bool{}
	}
	x[key][workload] = true
}

func (x index) sorted() map[string][]string {
	lists := make(map[string][]string, len(x))
	for key, workloads := range x {
		lists[key] = slices.Sorted(maps.Keys(workloads))
	}
	return lists
}

type survey struct {
	audiences, accounts index
	// drivers has the audiences of each CSI driver.
	drivers map[string][]string
	// parents has what each ReplicaSet and Job was made from.
	parents map[workload]holders.Reference
}

func (s *survey) addDriver(item kube.Encoded) error {
	var driver storagev1.CSIDriver
	err := item.Decode(&driver)
	for _, request := range driver.Spec.TokenRequests {
		s.drivers[driver.Name] = append(s.drivers[driver.Name], request.Audience)
		s.audiences.add(request.Audience, "CSIDriver "+driver.Name)
	}
	return err
}

func (s *survey) addTemplate(kind workloadKind, item kube.Encoded) error {
	object := kind.new()
	if err := item.Decode(object); err != nil {
		return err
	}
	self, parent := holders.Reference{Kind: kind.name, Name: object.GetName()}, partOf(object)
	if parent.Kind != "" {
		s.parents[workload{object.GetNamespace(), self}] = parent
	}
	if template := templateOf(object); template != nil && !isHistory(object) {
		s.add(workload{object.GetNamespace(), cmp.Or(parent, self)}, &template.ObjectMeta, &template.Spec)
	}
	return nil
}

func (s *survey) addPod(pod *corev1.Pod, _ []byte) error {
	w := workload{pod.Namespace, partOf(pod)}
	w.Reference = cmp.Or(s.parents[w], w.Reference)
	s.add(w, &pod.ObjectMeta, &pod.Spec)
	return nil
}

func (s *survey) add(w workload, meta *metav1.ObjectMeta, spec *corev1.PodSpec) {
	name := w.Kind + " " + w.namespace + "/" + w.Name
	s.accounts.add(w.namespace+"/"+cmp.Or(spec.ServiceAccountName, "default"), name)
	if meta.Labels[azureLabel] == "true" {
		s.audiences.add(azureAudience, name)
	}
	for i := range spec.Volumes {
		switch volume := &spec.Volumes[i]; {
		case volume.CSI != nil:
			for _, audience := range s.drivers[volume.CSI.Driver] {
				s.audiences.add(audience, name)
			}
		case volume.Projected != nil:
			for _, source := range volume.Projected.Sources {
				if token := source.ServiceAccountToken; token != nil {
					s.audiences.add(token.Audience, name)
				}
			}
		}
	}
}
