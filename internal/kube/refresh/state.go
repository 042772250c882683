package refresh

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/kube"
)

// state is one look at a workload: its controller, all of its pods, and the nodes.
type state struct {
	controller
	nodes kube.Nodes
	pods  []*replica
	byUID map[types.UID]*replica
	// available counts the pods that serve, and unavailable how many more should.
	available, unavailable int
	// serving counts the Ready pods that are not terminating, in all ReplicaSets of a Deployment.
	serving int
}

// replica is a pod of a workload, whether or not it is to be replaced.
type replica struct {
	uid        types.UID
	name, node string
	created    time.Time
	// changed is when it last became Ready or ceased to be, or else when it was created.
	changed                   time.Time
	ready, stuck, terminating bool
	trouble                   string
	// available is true if it has been Ready for long enough, on a node that exists.
	available bool
	// onBootingNode and onRemovedNode say that its state is its node's doing.
	onBootingNode, onRemovedNode bool
	// stakes are known only of the pods to replace.
	stakes stakes
}

func (r *run) look(ctx context.Context, w *workload) (*state, error) {
	c, err := r.controller(ctx, w)
	if err != nil {
		return nil, err
	}
	s := &state{controller: c, byUID: map[types.UID]*replica{}}
	options := metav1.ListOptions{LabelSelector: c.selector, FieldSelector: kube.Unfinished}
	s.pods, err = kube.Collect(ctx, r.client.CoreV1().Pods(w.namespace).List, options, func(pod *corev1.Pod) (*replica, bool) {
		p, owner := newReplica(pod), metav1.GetControllerOfNoCopy(pod)
		if p.ready && !p.terminating && kube.Workload(pod) == w.name {
			s.serving++
		}
		if w.asked[pod.UID] {
			p.stakes = stakesOf(pod, time.Now())
		}
		return p, owner != nil && owner.UID == w.owner.UID
	})
	if err != nil {
		return nil, fmt.Errorf("listing the pods of %s in %s: %w", w.name, w.namespace, err)
	}
	if s.nodes, err = r.nodes.get(ctx); err != nil {
		return nil, err
	}
	s.count(w)
	return s, nil
}

func newReplica(pod *corev1.Pod) *replica {
	p := &replica{
		uid: pod.UID, name: pod.Name, node: nodeOf(pod), created: pod.CreationTimestamp.Time, changed: pod.CreationTimestamp.Time,
		ready: kube.IsReady(pod), terminating: pod.DeletionTimestamp != nil,
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady && !condition.LastTransitionTime.IsZero() {
			p.changed = condition.LastTransitionTime.Time
		}
	}
	if !p.ready {
		p.stuck, p.trouble = kube.IsStuck(pod), kube.Trouble(pod)
	}
	return p
}

// nodeOf returns a pod's node or, for a DaemonSet's pod that has none yet, the node that it was made for.
func nodeOf(pod *corev1.Pod) string {
	affinity := pod.Spec.Affinity
	if pod.Spec.NodeName != "" || !kube.IsDaemon(pod) || affinity == nil || affinity.NodeAffinity == nil {
		return pod.Spec.NodeName
	}
	if required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
		for _, term := range required.NodeSelectorTerms {
			for _, field := range term.MatchFields {
				if field.Key == metav1.ObjectNameField && len(field.Values) == 1 {
					return field.Values[0]
				}
			}
		}
	}
	return ""
}

// count works availability out from the pods, since a controller's status lags behind an eviction.
func (s *state) count(w *workload) {
	for _, p := range s.pods {
		s.byUID[p.uid] = p
		p.onRemovedNode = p.node != "" && s.nodes.Removed(p.node)
		node := s.nodes[p.node]
		if node == nil {
			continue
		}
		// A Ready node may still be starting its pods. One that is older than all the pods to replace is not.
		joined := node.CreationTimestamp.Time
		p.onBootingNode = joined.After(w.oldest) && time.Since(joined) < kube.NodeGrace
		p.available = p.ready && !p.terminating && (s.minReady == 0 || time.Since(p.changed) >= s.minReady)
		if p.available {
			s.available++
		}
	}
	s.unavailable = max(0, s.desired-s.available)
	if w.isDaemonSet() {
		s.unavailable = s.unservedNodes()
	}
}

// unservedNodes counts the nodes that lack an available pod of a DaemonSet. It leaves out those
// that are joining or leaving, or a cluster that scales all the time would never have a pod to spare.
func (s *state) unservedNodes() int {
	served := map[string]bool{}
	for _, p := range s.pods {
		served[p.node] = served[p.node] || p.available || p.onRemovedNode || (p.onBootingNode && !p.stuck)
	}
	// A deleted node stays among the desired until its pod has been collected.
	unserved := max(0, s.desired-len(served))
	for _, ok := range served {
		if !ok {
			unserved++
		}
	}
	return unserved
}

// settling reports whether a pod is unavailable for a reason that may pass by itself.
func (s *state) settling(timeout time.Duration) bool {
	for _, p := range s.pods {
		starting := !p.stuck && time.Since(p.changed) < timeout+s.minReady
		if !p.available && (starting || p.onRemovedNode || p.onBootingNode) {
			return true
		}
	}
	return false
}

// nodeCache shares one list of the nodes among the workloads of a run.
type nodeCache struct {
	client kubernetes.Interface

	mu      sync.Mutex
	nodes   kube.Nodes
	expires time.Time
}

func (c *nodeCache) get(ctx context.Context) (kube.Nodes, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	began := time.Now()
	if began.Before(c.expires) {
		return c.nodes, nil
	}
	nodes, err := kube.ListNodes(ctx, c.client)
	if err != nil {
		return nil, err
	}
	// A list that is slow to get is kept for longer.
	c.nodes, c.expires = nodes, time.Now().Add(max(2*pollInterval, 10*time.Since(began)))
	return nodes, nil
}
