package lab

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// plainAddons are those of kOps' add-ons that the plain shape has.
var plainAddons = []string{"kubelet-api.rbac.addons.k8s.io", "aws-cloud-controller.addons.k8s.io"}

// awsAddons are those that Options.Addons adds, if the spec has them.
var awsAddons = []string{
	"dns-controller.addons.k8s.io", "aws-ebs-csi-driver.addons.k8s.io", "node-termination-handler.aws",
	"certmanager.io", "eks-pod-identity-webhook.addons.k8s.io",
}

func (l *Lab) runsAddon(name string) bool {
	return l.options.Production || slices.Contains(plainAddons, name) || l.options.Addons && slices.Contains(awsAddons, name)
}

// installAddons applies kOps' channel, and goes on doing so. The plain shape gets a calico of its own.
func (l *Lab) installAddons(ctx context.Context) error {
	if !l.options.Production {
		if err := l.applyFile(ctx, "calico.yaml", map[string]string{"Calico": Image("calico")}); err != nil {
			return err
		}
	}
	if l.options.Addons {
		if err := l.OfferWebhookImage(ctx, true); err != nil {
			return err
		}
		go l.routeServices()
	}
	if err := retryEvery(ctx, 4*time.Minute, time.Second, l.ApplyChannel); err != nil {
		return err
	}
	go l.followChannel()
	return nil
}

// withStandIns swaps the programs in a manifest's DaemonSets and Deployments. Other objects stay as they are.
func (l *Lab) withStandIns(manifest []byte) (string, error) {
	var documents []string
	reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(manifest)))
	for {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return strings.Join(documents, "\n---\n"), nil
		}
		if err == nil {
			document, err = l.swapInDocument(document)
		}
		if err != nil {
			return "", err
		}
		if document != nil {
			documents = append(documents, string(document))
		}
	}
}

func (l *Lab) swapInDocument(document []byte) ([]byte, error) {
	var object metav1.TypeMeta
	if err := yaml.Unmarshal(document, &object); err != nil {
		return nil, err
	}
	switch object.Kind {
	case "":
		return nil, nil
	case "DaemonSet":
		var set appsv1.DaemonSet
		if err := yaml.Unmarshal(document, &set); err != nil {
			return nil, err
		}
		if err := l.swapPrograms(set.Name, &set.Spec.Template.Spec); err != nil {
			return nil, err
		}
		return yaml.Marshal(set)
	case "Deployment":
		var deployment appsv1.Deployment
		if err := yaml.Unmarshal(document, &deployment); err != nil {
			return nil, err
		}
		if deployment.Name == "coredns" {
			deployment.Spec.Replicas = new(int32(2)) // what its autoscaler gives a small cluster
		}
		if err := l.swapPrograms(deployment.Name, &deployment.Spec.Template.Spec); err != nil {
			return nil, err
		}
		return yaml.Marshal(deployment)
	}
	return document, nil
}
