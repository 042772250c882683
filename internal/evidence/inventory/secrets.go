package inventory

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/kube"
)

func searchSecrets(ctx context.Context, client rest.Interface, keys claims.Keys) Found {
	s := newDataSearch("Secret", keys)
	return s.finish("secrets", kube.List{Path: "/api/v1/secrets", Large: true}.Each(ctx, client, func(item kube.Encoded) error {
		var secret corev1.Secret
		if err := item.Decode(&secret); err != nil {
			return err
		}
		s.search(&secret.ObjectMeta, secret.Data, secret.Type == corev1.SecretTypeServiceAccountToken)
		return nil
	}))
}

func searchConfigMaps(ctx context.Context, client rest.Interface, keys claims.Keys) Found {
	s := newDataSearch("ConfigMap", keys)
	return s.finish("configmaps", kube.List{Path: "/api/v1/configmaps", Large: true}.Each(ctx, client, func(item kube.Encoded) error {
		var configMap corev1.ConfigMap
		if err := item.Decode(&configMap); err != nil {
			return err
		}
		data := map[string][]byte{}
		maps.Copy(data, configMap.BinaryData)
		for key, value := range configMap.Data {
			data[key] = []byte(value)
		}
		s.search(&configMap.ObjectMeta, data, false)
		return nil
	}))
}

// dataSearch searches Secrets or ConfigMaps. Helm keeps each revision of a release in one of either.
type dataSearch struct {
	kind string
	keys claims.Keys
	hits []dataHit
	// newest has the highest revision of each Helm release.
	newest map[release]int
}

type release struct{ namespace, name string }

// dataHit is an object that has a token, or that could not be searched to its end.
type dataHit struct {
	object holders.Object
	err    error
	// revision and status are Helm's.
	revision int
	status   string
}

func newDataSearch(kind string, keys claims.Keys) *dataSearch {
	return &dataSearch{kind: kind, keys: keys, newest: map[release]int{}}
}

func (s *dataSearch) search(meta *metav1.ObjectMeta, data map[string][]byte, managed bool) {
	hit := dataHit{object: newObject(s.kind, meta), status: meta.Labels["status"]}
	object := &hit.object
	revision, err := strconv.Atoi(meta.Labels["version"])
	helm := err == nil && meta.Labels["owner"] == "helm" && meta.Labels["name"] != "" && data["release"] != nil
	if helm {
		r := release{meta.Namespace, meta.Labels["name"]}
		s.newest[r] = max(s.newest[r], revision)
		hit.revision, object.PartOf = revision, holders.Reference{Kind: "HelmRelease", Name: r.name}
	}
	for _, key := range slices.Sorted(maps.Keys(data)) {
		found, err := claims.FindPacked(data[key], s.keys...)
		add(object, printable(key), found)
		// Any other value that doesn't unpack is just data, such as one part of a split file.
		if errors.Is(err, claims.ErrTooLarge) || err != nil && helm {
			hit.err = err
		}
	}
	for _, key := range slices.Sorted(maps.Keys(meta.Annotations)) {
		add(object, "metadata.annotations."+printable(key), claims.Find([]byte(meta.Annotations[key]), s.keys...))
	}
	if !object.HasTokens() && hit.err == nil {
		return
	}
	object.Managed = managed
	for _, entry := range meta.ManagedFields {
		if entry.Time == nil || entry.FieldsV1 == nil || !entry.Time.After(object.Changed) {
			continue
		}
		// "f:data", "f:stringData" or "f:binaryData", but not "f:metadata".
		fields := entry.FieldsV1.GetRawBytes()
		if bytes.Contains(fields, []byte(`"f:data"`)) || bytes.Contains(fields, []byte(`Data"`)) {
			object.Changed = entry.Time.Time
		}
	}
	s.hits = append(s.hits, hit)
}

// finish takes the error of the list.
func (s *dataSearch) finish(resource string, err error) Found {
	var found Found
	for _, hit := range s.hits {
		object, history := hit.object, s.isHistory(hit)
		if history {
			object.Retire()
		}
		if object.HasTokens() {
			found.Objects = append(found.Objects, object)
		}
		if subject := object.Namespace + "/" + object.Name; hit.err != nil {
			found.Gaps = append(found.Gaps, holders.Gap{
				Subject: subject, What: s.kind + " " + subject, Cause: hit.err.Error(), Remedy: "Search it yourself.", History: history,
			})
		}
	}
	switch {
	case err != nil:
		found.Gaps = append(found.Gaps, listGap(resource, s.kind+"s", err))
	case len(found.Gaps) > 0:
		found.Searched = []string{"all but " + strconv.Itoa(len(found.Gaps)) + " of the " + s.kind + "s"}
	default:
		found.Searched = []string{s.kind + "s"}
	}
	return found
}

// isHistory reports whether Helm goes back to a revision only in a rollback. An
// upgrade builds on the deployed revision or, if there is none, on the newest.
func (s *dataSearch) isHistory(hit dataHit) bool {
	if hit.object.PartOf.Kind == "" || hit.status == "deployed" {
		return false
	}
	return hit.status == "uninstalled" || hit.revision < s.newest[release{hit.object.Namespace, hit.object.PartOf.Name}]
}
