package kops

import (
	"errors"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"issuer-migrate/internal/manifest"
)

// errNotYAML stands for the parser's own error, which could quote a secret.
var errNotYAML = errors.New("it is not the YAML that kOps writes")

// splitValues takes a completed spec or a nodeup configuration. It returns the
// part that a migration's fields can be in, as a Cluster, and the rest.
func splitValues(text string) (*manifest.Manifest, map[string]any, error) {
	var rest map[string]any
	if yaml.Unmarshal([]byte(text), &rest) != nil {
		return nil, nil, errNotYAML
	}
	take := func(from map[string]any, path ...string) any {
		value, _, _ := unstructured.NestedFieldNoCopy(from, path...)
		unstructured.RemoveNestedField(from, path...)
		return value
	}
	spec, isCluster := take(rest, "spec").(map[string]any)
	if !isCluster {
		spec = map[string]any{"kubeAPIServer": take(rest, "APIServerConfig", "KubeAPIServer")}
		if assets := take(rest, "FileAssets"); assets != nil {
			spec["fileAssets"] = assets
		}
	}
	// kOps sets these itself: the first from the issuer, the others at each `kops replace`.
	take(spec, "kubeAPIServer", "serviceAccountJWKSURI")
	take(rest, "metadata", "generation")
	take(rest, "metadata", "creationTimestamp")

	cluster, err := yaml.Marshal(map[string]any{
		"apiVersion": "kops.k8s.io/v1alpha2", "kind": "Cluster", "metadata": map[string]any{"name": "applied"}, "spec": spec,
	})
	if err != nil {
		return nil, nil, errNotYAML
	}
	m, err := manifest.Parse([]manifest.Source{{Name: "the applied spec", Data: cluster}}, "")
	return m, rest, err
}

// sameBesidesFields compares two completed specs, or two nodeup configurations. What can't be read differs.
func sameBesidesFields(a, b string) bool {
	clusterA, restA, errA := splitValues(a)
	clusterB, restB, errB := splitValues(b)
	return errA == nil && errB == nil && manifest.SameBesidesFields(clusterA, clusterB) && reflect.DeepEqual(restA, restB)
}
