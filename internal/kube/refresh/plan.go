package refresh

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// class orders workloads: no pod starts without the CNI, and few work without the system pods.
type class int

const (
	classCNI class = iota
	classSystem
	classOther
)

// workload is the pods to replace that one controller owns.
type workload struct {
	namespace string
	owner     metav1.OwnerReference
	// name is the KIND/NAME that its users know it by.
	name  string
	class class
	pods  []*corev1.Pod
	// refused is true while its budget says no. That is waited for once, not for each pod.
	refused bool
}

func (w *workload) ref(pod *corev1.Pod) issuer.PodRef {
	return issuer.PodRef{Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID), CNI: w.class == classCNI}
}

// candidate is a pod that was asked for, and what was seen of it before it was cut down.
type candidate struct {
	pod      *corev1.Pod
	class    class
	obstacle *kube.Obstacle
}

// plan returns the workloads in order, and records the pods that can't be replaced.
func (r *run) plan(ctx context.Context, refs []issuer.PodRef) ([]*workload, error) {
	if _, err := labels.Parse(r.options.Selector); err != nil {
		return nil, fmt.Errorf("%q is not a label selector such as app=web: %w", r.options.Selector, err)
	}
	if len(refs) == 0 {
		return nil, nil
	}
	candidates, err := r.candidates(ctx, refs)
	if err != nil {
		return nil, err
	}
	byOwner := map[types.UID]*workload{}
	for _, c := range candidates {
		if c.obstacle != nil {
			r.refuse(c.pod, c.obstacle)
			continue
		}
		owner := metav1.GetControllerOfNoCopy(c.pod)
		if byOwner[owner.UID] == nil {
			byOwner[owner.UID] = &workload{namespace: c.pod.Namespace, owner: *owner, name: kube.Workload(c.pod), class: c.class}
		}
		byOwner[owner.UID].pods = append(byOwner[owner.UID].pods, c.pod)
	}
	return slices.SortedFunc(maps.Values(byOwner), func(a, b *workload) int {
		return cmp.Or(cmp.Compare(a.class, b.class), cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.owner.Name, b.owner.Name), cmp.Compare(a.owner.Kind, b.owner.Kind))
	}), nil
}

func (r *run) refuse(pod *corev1.Pod, obstacle *kube.Obstacle) {
	r.find(idObstacle, pod, "can't be replaced: "+obstacle.Cause, obstacle.Remedy)
}

func (r *run) candidates(ctx context.Context, refs []issuer.PodRef) ([]candidate, error) {
	isCNI := make(map[types.UID]bool, len(refs))
	for _, ref := range refs {
		isCNI[types.UID(ref.UID)] = isCNI[types.UID(ref.UID)] || ref.CNI
	}
	inventory, err := kube.TakeInventory(ctx, r.client)
	if err != nil {
		return nil, err
	}
	nodes, err := r.nodes(ctx)
	if err != nil {
		return nil, err
	}
	options := metav1.ListOptions{LabelSelector: r.options.Selector, FieldSelector: kube.Unfinished}
	candidates, err := kube.Collect(ctx, r.client.CoreV1().Pods(r.options.Namespace).List, options, func(pod *corev1.Pod) (candidate, bool) {
		cni, wanted := isCNI[pod.UID]
		if !wanted || pod.DeletionTimestamp != nil {
			return candidate{}, false
		}
		c := candidate{pod: trim(pod), class: classOther, obstacle: cmp.Or(inventory.Obstacle(pod), nodeObstacle(pod, nodes))}
		if _, known := kube.CNI(pod); cni || known {
			c.class = classCNI
		} else if kube.IsSystem(pod, nil) {
			c.class = classSystem
		}
		return c, true
	})
	if err != nil {
		return nil, fmt.Errorf("listing pods: %w", err)
	}
	// Pods that are not Ready go first: that costs no availability, and may free a budget.
	slices.SortStableFunc(candidates, func(a, b candidate) int { return len(a.pod.Status.Conditions) - len(b.pod.Status.Conditions) })
	return candidates, nil
}

// trim keeps what is needed to evict and name a pod. Its only condition, if any, is that it is Ready.
func trim(pod *corev1.Pod) *corev1.Pod {
	trimmed := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Labels: pod.Labels, OwnerReferences: pod.OwnerReferences},
		Spec:       corev1.PodSpec{NodeName: pod.Spec.NodeName, TerminationGracePeriodSeconds: pod.Spec.TerminationGracePeriodSeconds},
	}
	if kube.IsReady(pod) {
		trimmed.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	return trimmed
}

// node is what decides whether a pod can leave a node and come back to it.
type node struct {
	name string
	// silent is true if its kubelet doesn't report. One that is merely not Ready, as for lack of a CNI, still runs pods.
	silent bool
	taints []corev1.Taint
}

func (r *run) nodes(ctx context.Context) (map[string]node, error) {
	list, err := kube.Collect(ctx, r.client.CoreV1().Nodes().List, metav1.ListOptions{}, func(n *corev1.Node) (node, bool) {
		silent := slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
		})
		return node{name: n.Name, silent: silent, taints: n.Spec.Taints}, true
	})
	if err != nil {
		return nil, fmt.Errorf("listing nodes: %w", err)
	}
	nodes := make(map[string]node, len(list))
	for _, n := range list {
		nodes[n.name] = n
	}
	return nodes, nil
}

func nodeObstacle(pod *corev1.Pod, nodes map[string]node) *kube.Obstacle {
	n, exists := nodes[pod.Spec.NodeName]
	if pod.Spec.NodeName != "" && (!exists || n.silent) {
		return &kube.Obstacle{
			Cause:  fmt.Sprintf("its node %s doesn't report, so it would never finish terminating", pod.Spec.NodeName),
			Remedy: "Repair the node, or terminate its instance.",
		}
	}
	if owner := metav1.GetControllerOfNoCopy(pod); owner == nil || owner.Kind != "DaemonSet" {
		return nil
	}
	for _, taint := range n.taints {
		tolerated := slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Background(), &taint, true) })
		if taint.Effect == corev1.TaintEffectNoSchedule && !tolerated {
			return &kube.Obstacle{
				Cause:  fmt.Sprintf("its node %s has since got the taint %s, which would keep a new pod away", n.name, taint.ToString()),
				Remedy: "Remove the taint, or delete the pod yourself if the node can do without it.",
			}
		}
	}
	return nil
}
