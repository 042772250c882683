package probe

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// MirroredImage returns the name that the cluster's spec.assets gives to an image of registry.k8s.io.
//
// It learns the mapping from kops-controller, which every kOps cluster runs and
// whose image kOps has remapped. So it needs no manifest, and follows the
// settings that were applied, not those that are pending.
func MirroredImage(ctx context.Context, client kubernetes.Interface, image string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	sets, err := client.AppsV1().DaemonSets(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=kops-controller"})
	if err != nil {
		return image, fmt.Errorf("looking at the image of kops-controller: %w", err)
	}
	for i := range sets.Items {
		for _, container := range sets.Items[i].Spec.Template.Spec.Containers {
			if container.Name == "kops-controller" {
				return remapLike(container.Image, image), nil
			}
		}
	}
	return image, nil
}

// remapLike does to image what kOps did to registry.k8s.io/kops/kops-controller to get controller.
// containerProxy replaces the host. containerRegistry also turns the slashes after it into dashes.
func remapLike(controller, image string) string {
	path := strings.TrimPrefix(image, "registry.k8s.io/")
	for _, separator := range []string{"/", "-"} {
		if prefix, _, ok := strings.Cut(controller, "kops"+separator+"kops-controller:"); ok {
			return prefix + strings.ReplaceAll(path, "/", separator)
		}
	}
	return image
}
