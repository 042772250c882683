package lab

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// patience bounds the lab's own work on a machine that may never come up.
const patience = time.Hour

// ServerConfig returns the administrator's configuration for one API server alone.
func (l *Lab) ServerConfig(server Instance) *rest.Config {
	config := rest.CopyConfig(l.Config)
	config.Host, config.ServerName = "https://"+server.IP, "kubernetes.default"
	return config
}

// watchServer is the balancer's health check.
func (l *Lab) watchServer(m *machine) {
	config := l.ServerConfig(Instance{IP: m.IP})
	config.Timeout = 2 * time.Second
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		l.fail(err)
		return
	}
	err = Retry(m.alive, patience, func(ctx context.Context) error {
		return client.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})
	if err == nil {
		m.serving.Store(true)
		l.log.Printf("%s: its API server is ready", m.ID)
	}
}

// labelNode stands in for kops-controller and the cloud controller: a kubelet may not give itself a role.
func (l *Lab) labelNode(m *machine) {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"labels": m.labels}})
	if err != nil {
		l.fail(err)
		return
	}
	err = Retry(m.alive, patience, func(ctx context.Context) error {
		_, err := l.Client.CoreV1().Nodes().Patch(ctx, m.ID, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
	if err == nil {
		l.log.Printf("%s: its Node is registered", m.ID)
	}
}

// shutDown ends a machine, and then does at once what Kubernetes would do in its own time: it frees the leases
// that the machine leads with, and deletes its Node. The plain shape also deletes its pods and its API server's
// identity lease, which the production shape leaves to linger.
func (l *Lab) shutDown(m *machine) error {
	m.die()
	return Retry(l.ctx, patience, func(ctx context.Context) error {
		if err := removeEndpoint(ctx, m.IP); err != nil {
			return err
		}
		if err := l.freeLeases(ctx, m.ID); err != nil {
			return err
		}
		if err := l.Client.CoreV1().Nodes().Delete(ctx, m.ID, metav1.DeleteOptions{}); ignoreNotFound(err) != nil {
			return err
		}
		if l.options.Production {
			return nil
		}
		identity := metav1.ListOptions{LabelSelector: corev1.LabelHostname + "=" + m.ID}
		if err := l.Client.CoordinationV1().Leases(metav1.NamespaceSystem).DeleteCollection(ctx, metav1.DeleteOptions{}, identity); err != nil {
			return err
		}
		return l.deletePodsOn(ctx, m.ID)
	})
}

func (l *Lab) freeLeases(ctx context.Context, node string) error {
	leases := l.Client.CoordinationV1().Leases(metav1.NamespaceSystem)
	for _, name := range elected {
		lease, err := leases.Get(ctx, name, metav1.GetOptions{})
		if err == nil && lease.Spec.HolderIdentity != nil && strings.HasPrefix(*lease.Spec.HolderIdentity, node) {
			lease.Spec.HolderIdentity = new("")
			_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
		}
		if ignoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

func (l *Lab) deletePodsOn(ctx context.Context, node string) error {
	pods, err := l.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		if err := l.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)); ignoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
