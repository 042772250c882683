package refresh

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"issuer-migrate/internal/kube"
)

// sibling is a pod of the same controller as one that is being replaced.
type sibling struct {
	uid                       types.UID
	name, node                string
	ready, stuck, terminating bool
	trouble                   string
}

// siblings lists the controller's pods: for one pod of a DaemonSet, only those on its node.
func (r *run) siblings(ctx context.Context, w *workload, c controller, batch []*corev1.Pod) ([]sibling, error) {
	options := metav1.ListOptions{LabelSelector: c.selector, FieldSelector: kube.Unfinished}
	if w.owner.Kind == "DaemonSet" && len(batch) == 1 && batch[0].Spec.NodeName != "" {
		options.FieldSelector += ",spec.nodeName=" + batch[0].Spec.NodeName
	}
	siblings, err := kube.Collect(ctx, r.client.CoreV1().Pods(w.namespace).List, options, func(pod *corev1.Pod) (sibling, bool) {
		owner := metav1.GetControllerOfNoCopy(pod)
		s := sibling{uid: pod.UID, name: pod.Name, node: pod.Spec.NodeName, terminating: pod.DeletionTimestamp != nil}
		if s.ready = kube.IsReady(pod) && !s.terminating; !s.ready {
			s.stuck, s.trouble = kube.IsStuck(pod), kube.Trouble(pod)
		}
		return s, owner != nil && owner.UID == w.owner.UID
	})
	if err != nil {
		return nil, fmt.Errorf("listing the pods of %s in %s: %w", w.name, w.namespace, err)
	}
	return siblings, nil
}

// passing reports whether an error may be over in a moment: any but a definite answer from the server.
func passing(err error) bool {
	_, answered := errors.AsType[*apierrors.StatusError](err)
	return !answered || kube.Transient(err)
}

// awaitReplacements waits until the evicted pods are gone and others are Ready
// in their place. If that doesn't happen it records why, which stops the run.
func (r *run) awaitReplacements(ctx context.Context, w *workload, before []sibling, evicted []*corev1.Pod) error {
	grace := time.Duration(ptr.Deref(evicted[0].Spec.TerminationGracePeriodSeconds, 0)) * time.Second
	start := time.Now()
	for {
		// The longer it takes, the less a second matters.
		if err := kube.Sleep(ctx, min(pollInterval+time.Since(start)/10, 5*time.Second)); err != nil {
			return err
		}
		late := time.Since(start) > grace+r.options.Timeout
		c, err := r.controller(ctx, w)
		var now []sibling
		if err == nil && !c.gone {
			now, err = r.siblings(ctx, w, c, evicted)
		}
		if err != nil && passing(err) && !late {
			continue
		}
		if err != nil || c.gone {
			return err
		}
		evicted = slices.DeleteFunc(evicted, func(pod *corev1.Pod) bool {
			problem, stuck := outstanding(w.owner.Kind, c.desired, pod, before, now)
			if problem == "" || (late && r.nodeGone(ctx, w, pod)) {
				return true
			}
			if late || stuck {
				r.find(idReady, pod, fmt.Sprintf("was evicted, but after %s %s. No more pods were evicted", time.Since(start).Round(time.Second), problem),
					fmt.Sprintf("Find the cause with `kubectl -n %s describe %s`, then run `issuer-migrate refresh --yes` again.", w.namespace, w.name))
			}
			return late || stuck
		})
		if len(evicted) == 0 {
			return nil
		}
	}
}

// nodeGone reports whether a DaemonSet's pod needs no replacement, as its node has been removed.
func (r *run) nodeGone(ctx context.Context, w *workload, pod *corev1.Pod) bool {
	if w.owner.Kind != "DaemonSet" {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := r.client.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
	return apierrors.IsNotFound(err)
}

// outstanding says what is still missing for an evicted pod to count as replaced,
// or "" if nothing is. stuck is true if more waiting won't help.
func outstanding(kind string, desired int, evicted *corev1.Pod, before, now []sibling) (problem string, stuck bool) {
	old := make(map[types.UID]bool, len(before))
	for _, s := range before {
		old[s.uid] = true
	}
	var successors []sibling
	ready, lingers := 0, false
	for _, s := range now {
		lingers = lingers || s.uid == evicted.UID
		if s.ready {
			ready++
		}
		inPlace := (kind != "DaemonSet" || evicted.Spec.NodeName == "" || s.node == evicted.Spec.NodeName) && (kind != "StatefulSet" || s.name == evicted.Name)
		if inPlace && !old[s.uid] && !s.terminating {
			successors = append(successors, s)
		}
	}
	// A workload that was scaled down in the meantime owes no replacement.
	replaced := slices.ContainsFunc(successors, func(s sibling) bool { return s.ready }) || (kind != "DaemonSet" && ready >= desired)
	switch {
	case !replaced && len(successors) > 0:
		return fmt.Sprintf("its replacement %s is not Ready: %s", successors[0].name, successors[0].trouble), successors[0].stuck
	case lingers:
		return "it is still terminating", false
	case !replaced:
		return "it has no replacement", false
	}
	return "", false
}
