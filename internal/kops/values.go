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

// ownValues are the values that a kind of move sets. Both kinds set the temporary audit log.
type ownValues int

const (
	issuerValues ownValues = iota
	keyValues
)

// split is splitValues, with the move's own values taken out of the rest.
// What it has of issuers is put there if they are not the move's own.
func (own ownValues) split(text string) (*manifest.Manifest, map[string]any, error) {
	cluster, rest, err := splitValues(text)
	if err != nil || own == issuerValues {
		return cluster, rest, err
	}
	unstructured.RemoveNestedField(rest, "KeypairIDs", keysetName)
	unstructured.RemoveNestedField(rest, "APIServerConfig", "ServiceAccountPublicKeys")
	issuers := cluster.Cluster().Fields
	issuers.Audit, issuers.AuditValues = false, nil
	return cluster, map[string]any{"issuers": issuers, "rest": rest}, nil
}

// sameBesides compares two completed specs, or two nodeup configurations. What can't be read differs.
func (own ownValues) sameBesides(a, b string) bool {
	clusterA, restA, errA := own.split(a)
	clusterB, restB, errB := own.split(b)
	return errA == nil && errB == nil && manifest.SameBesidesFields(clusterA, clusterB) && reflect.DeepEqual(restA, restB)
}
