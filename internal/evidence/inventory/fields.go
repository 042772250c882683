package inventory

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/internal/evidence/holders"
)

// lastApplied is kubectl's copy of the object as it was once applied. Nothing runs from it.
const lastApplied = "metadata.annotations." + corev1.LastAppliedConfigAnnotation

// searchTyped searches every field of a pod or workload, but for its status.
func searchTyped(kind string, typed metav1.Object, keys claims.Keys) (holders.Object, error) {
	var fields map[string]any
	text, err := json.Marshal(typed)
	if err != nil || json.Unmarshal(text, &fields) != nil {
		return holders.Object{}, errors.New("an object can't be searched") // the error may quote it
	}
	delete(fields, "status")
	object := newObject(kind, typed)
	object.PartOf = partOf(typed)
	if pod, ok := typed.(*corev1.Pod); ok && pod.DeletionTimestamp != nil {
		object.Ends = pod.DeletionTimestamp.Time
	}
	searchFields(&object, fields, keys)
	if isHistory(typed) {
		object.Retire()
	}
	return object, nil
}

func newObject(kind string, meta metav1.Object) holders.Object {
	created := meta.GetCreationTimestamp().Time
	return holders.Object{
		Reference: holders.Reference{Kind: kind, Name: meta.GetName()}, Namespace: meta.GetNamespace(),
		Created: created, Changed: created,
	}
}

// searchFields adds the tokens in an object's fields, each under a path such as spec.containers[app].env[TOKEN].value.
func searchFields(object *holders.Object, fields map[string]any, keys claims.Keys) {
	unstructured.RemoveNestedField(fields, "metadata", "managedFields")
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case string:
			add(object, strings.TrimPrefix(path, "."), claims.Find([]byte(value), keys...))
		case []any:
			for i, item := range value {
				label := strconv.Itoa(i)
				if named, ok := item.(map[string]any); ok {
					if name, ok := named["name"].(string); ok {
						label = printable(name)
					}
				}
				walk(path+"["+label+"]", item)
			}
		case map[string]any:
			for _, key := range slices.Sorted(maps.Keys(value)) {
				at := path + "." + printable(key)
				walk(at, key)
				walk(at, value[key])
			}
		}
	}
	walk("", fields)
}

func add(object *holders.Object, key string, found []claims.Claims) {
	for _, c := range found {
		if token := (holders.Pasted{Key: key, Claims: c}); key == lastApplied {
			object.History = append(object.History, token)
		} else {
			object.Tokens = append(object.Tokens, token)
		}
	}
}

// printable hides a key or name that is itself a token.
func printable(key string) string {
	if claims.MayContain([]byte(key)) {
		return "(hidden)"
	}
	return key
}
