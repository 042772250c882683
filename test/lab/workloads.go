package lab

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/test/lab/workload"
)

// Namespace holds the lab's ordinary workloads.
const Namespace = "shop"

// Workloads of the production shape, in Namespace.
const (
	// BrokenDeployment has pods that crash, whatever the issuer.
	BrokenDeployment = "broken"
	// LongJob runs for a day. It has a token, and makes no request.
	LongJob = "backfill"
)

// Apply creates or updates the objects of a YAML manifest.
func (l *Lab) Apply(ctx context.Context, manifest string) error {
	_, err := run(ctx, manifest, "kubectl", "apply", "--server-side", "--force-conflicts", "--validate=false", "-f", "-")
	return err
}

// applyFile applies a template of files/, and tries again while the API servers are still starting.
func (l *Lab) applyFile(ctx context.Context, name string, data any) error {
	manifest, err := render(name, data)
	if err != nil {
		return err
	}
	return Retry(ctx, 2*time.Minute, func(ctx context.Context) error { return l.Apply(ctx, manifest) })
}

// awaitNodes lets every machine join before any pod is made, so that pods are spread over all of them.
func (l *Lab) awaitNodes(ctx context.Context) error {
	return Retry(ctx, 3*time.Minute, func(ctx context.Context) error {
		nodes, err := l.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: corev1.LabelTopologyZone})
		if err == nil && len(nodes.Items) < len(l.running()) {
			err = errors.New("not every machine has joined the cluster")
		}
		return err
	})
}

// SteadyCallers names the workloads that call the API several times a second.
func (l *Lab) SteadyCallers() []string {
	return append(slices.Sorted(maps.Keys(l.clients())), "calico-node")
}

// clients maps the Deployments of test/cmd/client that every shape has to their modes.
func (l *Lab) clients() map[string]string {
	if l.options.NoReadOnce {
		return map[string]string{"reloading": "reload"}
	}
	return map[string]string{"read-once": "once", "reloading": "reload"}
}

func (l *Lab) startWorkloads(ctx context.Context) error {
	lister, err := files.ReadFile("files/lister.py")
	if err != nil {
		return err
	}
	data := map[string]any{
		"Namespace": Namespace, "Clients": l.clients(), "Lab": workload.LabURL,
		"Client": Image("client"), "Holder": Image("holder"), "Busybox": BusyboxImage,
		"Python": filepath.Dir(l.tools["python3-kubernetes"]), "Lister": string(lister),
	}
	manifests, callers := []string{"workloads.yaml"}, append(l.SteadyCallers(), "calico-cni", cloudController+"/node-controller")
	if l.options.Production {
		manifests, callers = append(manifests, "company.yaml"), append(callers, ProductionCallers()...)
	}
	callers = append(callers, l.AWSCallers()...)
	for _, name := range manifests {
		if err := l.applyFile(ctx, name, data); err != nil {
			return err
		}
	}
	if err := l.Settle(ctx); err != nil {
		return err
	}
	if err := Retry(ctx, 2*time.Minute, l.checkStarted); err != nil {
		return err
	}
	return l.AwaitCalls(ctx, callers...)
}

// ProductionCallers names the workloads of the production shape that call the API every few seconds.
func ProductionCallers() []string {
	return []string{
		cloudController, "aws-node-termination-handler", "calico-kube-controllers", "coredns-autoscaler",
		"ebs-csi-controller", "ebs-csi-node", "kops-controller",
		"database", "mesh", "operator", "python",
	}
}

func (l *Lab) checkStarted(ctx context.Context) error {
	deployments, err := l.Client.AppsV1().Deployments(Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, deployment := range deployments.Items {
		if deployment.Name != BrokenDeployment && deployment.Status.ReadyReplicas < *deployment.Spec.Replicas {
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
