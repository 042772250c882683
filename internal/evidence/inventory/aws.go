package inventory

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/kube"
)

// RoleUse is an IAM role that pods of a service account assume with a token for an audience.
type RoleUse struct {
	Role, Namespace, Account, Audience string
}

// RoleUses returns one use of each role that a running pod is set up for, in the order of the roles.
func RoleUses(ctx context.Context, client kubernetes.Interface) ([]RoleUse, error) {
	uses, err := kube.Collect(ctx, client.CoreV1().Pods("").List, metav1.ListOptions{FieldSelector: "status.phase=Running"}, roleUse)
	if err != nil {
		return nil, fmt.Errorf("listing pods: %w", err)
	}
	slices.SortStableFunc(uses, func(a, b RoleUse) int { return cmp.Compare(a.Role, b.Role) })
	return slices.CompactFunc(uses, func(a, b RoleUse) bool { return a.Role == b.Role }), nil
}

// roleUse goes by the two variables that every AWS SDK reads, whether a webhook, kOps or the user set them.
func roleUse(pod *corev1.Pod) (RoleUse, bool) {
	for _, c := range pod.Spec.Containers {
		var role, file string
		for _, variable := range c.Env {
			switch variable.Name {
			case "AWS_ROLE_ARN":
				role = variable.Value
			case "AWS_WEB_IDENTITY_TOKEN_FILE":
				file = path.Clean(variable.Value)
			}
		}
		if audience, found := audienceAt(pod, c.VolumeMounts, file); found && strings.HasPrefix(role, "arn:") {
			return RoleUse{role, pod.Namespace, kube.Account(pod), audience}, true
		}
	}
	return RoleUse{}, false
}

// audienceAt returns the audience of the projected token that a container finds in a file.
func audienceAt(pod *corev1.Pod, mounts []corev1.VolumeMount, file string) (audience string, found bool) {
	for _, mount := range mounts {
		i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.Projected != nil })
		if i < 0 {
			continue
		}
		for _, source := range pod.Spec.Volumes[i].Projected.Sources {
			if token := source.ServiceAccountToken; token != nil && path.Join(mount.MountPath, strings.TrimPrefix(token.Path, mount.SubPath)) == file {
				return token.Audience, true
			}
		}
	}
	return "", false
}

// Instances returns the EC2 instance IDs of those of the nodes that exist and have one.
func Instances(ctx context.Context, client kubernetes.Interface, nodes []string) (ids []string, err error) {
	for _, name := range nodes {
		node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("getting node %s: %w", name, err)
		}
		if strings.HasPrefix(node.Spec.ProviderID, "aws://") {
			ids = append(ids, path.Base(node.Spec.ProviderID))
		}
	}
	return ids, nil
}
