package lab

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// channelInterval is how often the state store is searched for changed add-ons.
const channelInterval = 30 * time.Second

// plainAddons are those of kOps' add-ons that the plain shape has.
var plainAddons = []string{"kubelet-api.rbac.addons.k8s.io", "aws-cloud-controller.addons.k8s.io"}

// installAddons does what kOps' channels does: it applies the manifests that kops rendered into the state store, and
// again whenever one changes. The plain shape gets few of them, and a calico of its own.
func (l *Lab) installAddons(ctx context.Context) error {
	if !l.options.Production {
		if err := l.applyFile(ctx, "calico.yaml", map[string]string{"Calico": Image("calico")}); err != nil {
			return err
		}
	}
	applied := map[string]string{}
	apply := func(ctx context.Context) error { return l.applyChannel(ctx, applied) }
	if err := Retry(ctx, 2*time.Minute, apply); err != nil {
		return err
	}
	go func() {
		for sleep(l.ctx, channelInterval) {
			l.fail(retryEvery(l.ctx, patience, channelInterval, apply))
		}
	}()
	return nil
}

// applyChannel applies the add-ons whose hashes are not those in applied, and records the new hashes there.
func (l *Lab) applyChannel(ctx context.Context, applied map[string]string) error {
	data, err := l.readState(ctx, "addons/bootstrap-channel.yaml")
	if err != nil {
		return err
	}
	var channel struct {
		Spec struct {
			Addons []struct{ Name, Manifest, ManifestHash string }
		}
	}
	if err := yaml.Unmarshal(data, &channel); err != nil {
		return err
	}
	for _, addon := range channel.Spec.Addons {
		if applied[addon.Name] == addon.ManifestHash || !l.options.Production && !slices.Contains(plainAddons, addon.Name) {
			continue
		}
		rendered, err := l.readState(ctx, "addons/"+addon.Manifest)
		if err != nil {
			return err
		}
		manifest, err := l.withStandIns(rendered)
		if err == nil && manifest != "" { // without DNS, dns-controller's has no objects
			err = l.Apply(ctx, manifest)
		}
		if err != nil {
			return fmt.Errorf("the add-on %s: %w", addon.Name, err)
		}
		l.log.Printf("applied the add-on %s", addon.Name)
		applied[addon.Name] = addon.ManifestHash
	}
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
