// Package apiserver finds a cluster's API servers and talks to each one by
// itself, where a kubeconfig only leads to whichever a load balancer picks.
package apiserver

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/kube"
)

const (
	labelControlPlane = "node-role.kubernetes.io/control-plane"
	labelMaster       = "node-role.kubernetes.io/master"
	labelAPIServer    = "node-role.kubernetes.io/api-server"

	// leaseLife is three renewal periods. The lease's own duration, an hour, says nothing about the server.
	leaseLife = 30 * time.Second
)

// census is every trace that API servers leave in the cluster.
type census struct {
	// at is when it was taken, by the cluster's clock.
	at    time.Time
	pods  []*corev1.Pod
	nodes map[string]*corev1.Node
	// addresses are the endpoints of the Service default/kubernetes.
	addresses []string
	// hosts are the host names in the identity leases that are being renewed.
	hosts []string
}

// takeCensus reads the servers' own signs of life last, so that a server that
// starts in the meantime is more likely to be seen.
func takeCensus(ctx context.Context, client kubernetes.Interface, now time.Time) (census, error) {
	pods, err := kube.Collect(ctx, client.CoreV1().Pods(metav1.NamespaceSystem).List, metav1.ListOptions{LabelSelector: "k8s-app=kube-apiserver"},
		func(pod *corev1.Pod) (*corev1.Pod, bool) { return pod, kube.IsMirror(pod) })
	if err != nil {
		return census{}, fmt.Errorf("listing the API servers' mirror pods: %w", err)
	}
	c := census{at: now, pods: pods}
	if c.nodes, err = serverNodes(ctx, client, pods); err != nil {
		return census{}, fmt.Errorf("reading the API servers' nodes: %w", err)
	}
	if c.addresses, err = endpoints(ctx, client); err != nil {
		return census{}, fmt.Errorf("reading the EndpointSlice default/kubernetes: %w", err)
	}
	if c.hosts, err = leaseHosts(ctx, client, now); err != nil {
		return census{}, fmt.Errorf("listing the API servers' identity leases: %w", err)
	}
	return c, nil
}

// serverNodes returns the Nodes that have a mirror pod or the role of a server.
// Roles are looked up in the server's cache, as a large cluster's Nodes are too
// many to read from etcd at every poll; each Node is then read afresh.
func serverNodes(ctx context.Context, client kubernetes.Interface, pods []*corev1.Pod) (map[string]*corev1.Node, error) {
	wanted := map[string]bool{}
	for _, pod := range pods {
		wanted[pod.Spec.NodeName] = true
	}
	for _, role := range []string{labelControlPlane, labelMaster, labelAPIServer} {
		list, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: role, ResourceVersion: "0"})
		if err != nil {
			return nil, err
		}
		for i := range list.Items {
			wanted[list.Items[i].Name] = true
		}
	}
	names := slices.Collect(maps.Keys(wanted))
	found := make([]*corev1.Node, len(names))
	var group errgroup.Group
	for i, name := range names {
		group.Go(func() error {
			node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
			if err == nil {
				found[i] = node
			} else if !apierrors.IsNotFound(err) {
				return err
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	nodes := map[string]*corev1.Node{}
	for _, node := range found {
		if node != nil {
			nodes[node.Name] = node
		}
	}
	return nodes, nil
}

func endpoints(ctx context.Context, client kubernetes.Interface) ([]string, error) {
	slice, err := client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var addresses []string
	for _, endpoint := range slice.Endpoints {
		addresses = append(addresses, endpoint.Addresses...)
	}
	return addresses, nil
}

// leaseHosts finds nothing before Kubernetes 1.27, which is when the leases got this label.
func leaseHosts(ctx context.Context, client kubernetes.Interface, now time.Time) ([]string, error) {
	list, err := client.CoordinationV1().Leases(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "apiserver.kubernetes.io/identity=kube-apiserver"})
	if err != nil {
		return nil, err
	}
	var hosts []string
	for _, lease := range list.Items {
		if renewed := lease.Spec.RenewTime; renewed != nil && now.Sub(renewed.Time) < leaseLife {
			hosts = append(hosts, shortName(lease.Labels[corev1.LabelHostname]))
		}
	}
	return hosts, nil
}

// shortName lets a host name be compared with a node name, either of which may have a domain.
func shortName(host string) string {
	name, _, _ := strings.Cut(strings.ToLower(host), ".")
	return name
}
