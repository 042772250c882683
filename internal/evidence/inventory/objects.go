package inventory

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/kube"
)

// Objects returns the Secrets and ConfigMaps that have a service-account token
// in them. With an error it also returns those that it could search.
func Objects(ctx context.Context, client kubernetes.Interface) ([]holders.Object, error) {
	// Helm's records of releases are large and compressed, and nothing authenticates with them.
	options := metav1.ListOptions{FieldSelector: "type!=helm.sh/release.v1"}
	secrets, secretsErr := kube.CollectLarge(ctx, client.CoreV1().RESTClient(), "secrets", options, func(s *corev1.Secret) (holders.Object, bool) {
		found, ok := object("Secret", &s.ObjectMeta, search(s.Data))
		found.Managed = s.Type == corev1.SecretTypeServiceAccountToken
		return found, ok
	})
	if secretsErr != nil {
		secretsErr = fmt.Errorf("listing Secrets: %w", secretsErr)
	}
	configMaps, err := kube.CollectLarge(ctx, client.CoreV1().RESTClient(), "configmaps", metav1.ListOptions{}, func(m *corev1.ConfigMap) (holders.Object, bool) {
		return object("ConfigMap", &m.ObjectMeta, append(search(m.Data), search(m.BinaryData)...))
	})
	if err != nil {
		err = fmt.Errorf("listing ConfigMaps: %w", err)
	}
	return append(secrets, configMaps...), errors.Join(secretsErr, err)
}

func search[V string | []byte](data map[string]V) []holders.Pasted {
	var found []holders.Pasted
	for key, value := range data {
		for _, c := range claims.Find([]byte(value)) {
			found = append(found, holders.Pasted{Key: key, Claims: c})
		}
	}
	slices.SortStableFunc(found, func(a, b holders.Pasted) int { return cmp.Compare(a.Key, b.Key) })
	return found
}

func object(kind string, meta *metav1.ObjectMeta, tokens []holders.Pasted) (holders.Object, bool) {
	if len(tokens) == 0 {
		return holders.Object{}, false
	}
	o := holders.Object{
		Reference: holders.Reference{Kind: kind, Name: meta.Name}, Namespace: meta.Namespace,
		Created: meta.CreationTimestamp.Time, Changed: meta.CreationTimestamp.Time, Tokens: tokens,
	}
	for _, entry := range meta.ManagedFields {
		if entry.Time == nil || entry.FieldsV1 == nil || !entry.Time.After(o.Changed) {
			continue
		}
		// "f:data", "f:stringData" or "f:binaryData", but not "f:metadata".
		fields := entry.FieldsV1.GetRawBytes()
		if bytes.Contains(fields, []byte(`"f:data"`)) || bytes.Contains(fields, []byte(`Data"`)) {
			o.Changed = entry.Time.Time
		}
	}
	return o, true
}
