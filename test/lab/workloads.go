package lab

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Namespace holds the lab's ordinary workloads: the Deployments read-once and reloading, and the STS callers.
const Namespace = "shop"

// Apply creates or updates the objects of a YAML manifest.
func (l *Lab) Apply(ctx context.Context, manifest string) error {
	_, err := run(ctx, manifest, "kubectl", "apply", "--server-side", "--force-conflicts", "--validate=false", "-f", "-")
	return err
}

func (l *Lab) startWorkloads(ctx context.Context) error {
	manifest, err := render("workloads.yaml", map[string]any{
		"Namespace": Namespace, "Calico": Image("calico"), "Client": Image("client"),
		"Clients": map[string]string{"read-once": "once", "reloading": "reload"},
	})
	if err != nil {
		return err
	}
	err = Retry(ctx, 2*time.Minute, func(ctx context.Context) error {
		// With every node there first, the clients are spread over both workers.
		nodes, err := l.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: groupLabel})
		if err != nil {
			return err
		}
		if len(nodes.Items) < len(l.running()) {
			return errors.New("not every machine has joined the cluster")
		}
		return l.Apply(ctx, manifest)
	})
	if err != nil {
		return err
	}
	if err := l.Settle(ctx); err != nil {
		return err
	}
	if err := Retry(ctx, 2*time.Minute, l.checkStarted); err != nil {
		return err
	}
	return l.AwaitCalls(ctx, "calico-node", "calico-cni", "read-once", "reloading")
}

func (l *Lab) checkStarted(ctx context.Context) error {
	deployments, err := l.Client.AppsV1().Deployments(Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, deployment := range deployments.Items {
		if deployment.Status.ReadyReplicas < *deployment.Spec.Replicas {
			return fmt.Errorf("the Deployment %s is not ready", deployment.Name)
		}
	}
	// Servers that start together overwrite each other here, and take a few seconds to notice.
	slice, err := l.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if err == nil && len(slice.Endpoints) != len(l.Servers()) {
		err = errors.New("the Service default/kubernetes lacks an API server")
	}
	return err
}

// AwaitCalls waits until each of the workloads has had a request accepted or rejected.
func (l *Lab) AwaitCalls(ctx context.Context, names ...string) error {
	return Retry(ctx, 2*time.Minute, func(context.Context) error {
		counts := l.Counts()
		for _, name := range names {
			if counts[name].Accepted+counts[name].Rejected == 0 {
				return fmt.Errorf("the workload %s has made no request", name)
			}
		}
		return nil
	})
}

// StartSTSCaller runs a Deployment whose pod assumes a role every second, and waits for its first attempt.
// The Deployment, its ServiceAccount and its entry in Counts all have the given name.
func (l *Lab) StartSTSCaller(ctx context.Context, name, roleARN string) error {
	manifest, err := render("sts-caller.yaml", map[string]string{
		"Name": name, "Namespace": Namespace, "Client": Image("client"), "Endpoint": AWSEndpoint, "Role": roleARN,
	})
	if err != nil {
		return err
	}
	if err := l.Apply(ctx, manifest); err != nil {
		return err
	}
	return l.AwaitCalls(ctx, name)
}
