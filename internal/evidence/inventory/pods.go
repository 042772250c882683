// Package inventory lists a cluster page by page, and keeps only what bears on
// who holds a token. It makes no request per object.
package inventory

import (
	"bytes"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// clockSkew is the allowance for times that a node's clock may have set.
const clockSkew = time.Minute

// PodList is what is kept of a cluster's pods.
type PodList struct {
	// Running has those that run or may yet run, and Finished has by UID when the others ended.
	Running  []*holders.Pod
	Finished map[string]time.Time
	// Objects has those that have a token pasted into them.
	Objects []holders.Object
}

// eachPod decodes every pod into the same memory, which spares the garbage collector
// half its work. So visit may keep a pod's strings, but no pointer into it.
func eachPod(ctx context.Context, client kubernetes.Interface, visit func(pod *corev1.Pod, encoded []byte) error) error {
	var pod corev1.Pod
	var buffer bytes.Buffer
	return kube.List{Path: "/api/v1/pods"}.Each(ctx, client.CoreV1().RESTClient(), func(item kube.Encoded) error {
		last := pod
		pod = corev1.Pod{}
		if item = item.WithoutManagedFields(&buffer); !item.JSON { // JSON's decoder would merge into the old items
			pod.Spec.Containers, pod.Spec.Volumes = last.Spec.Containers[:0], last.Spec.Volumes[:0]
			pod.Status.Conditions, pod.Status.ContainerStatuses = last.Status.Conditions[:0], last.Status.ContainerStatuses[:0]
		}
		if err := item.Decode(&pod); err != nil {
			return err
		}
		return visit(&pod, item.Raw)
	})
}

// Pods lists all pods. They share equal values, so none of those may be written to.
func Pods(ctx context.Context, client kubernetes.Interface, known *kube.Inventory, systemNamespaces []string, keys claims.Keys) (PodList, error) {
	list := PodList{Finished: map[string]time.Time{}}
	shared := sharer{texts: map[string]string{}, last: &holders.Pod{}}
	err := eachPod(ctx, client, func(pod *corev1.Pod, encoded []byte) error {
		var pasted bool
		if claims.MayContain(encoded) {
			object, err := searchTyped("Pod", pod, keys)
			if err != nil {
				return err
			}
			if pasted = object.HasTokens(); pasted {
				list.Objects = append(list.Objects, object)
			}
		}
		if kube.IsMirror(pod) || kube.IsFinished(pod) {
			list.Finished[string(pod.UID)] = ended(pod)
			return nil
		}
		kept := slim(pod, systemNamespaces)
		kept.Obstacle = known.Obstacle(pod)
		if pasted {
			use(kept, "Pod", pod.Name)
		}
		list.Running = append(list.Running, shared.share(kept))
		return nil
	})
	if err != nil {
		return PodList{}, fmt.Errorf("listing pods: %w", err)
	}
	return list, nil
}

// sharer keeps one copy of what many pods have in common.
type sharer struct {
	texts map[string]string
	// last is the pod before. A list is sorted by name, so a workload's pods come together.
	last *holders.Pod
}

func (s *sharer) share(pod *holders.Pod) *holders.Pod {
	for _, text := range []*string{&pod.Namespace, &pod.Node, &pod.Workload, &pod.Account} {
		if known, ok := s.texts[*text]; ok {
			*text = known
		} else {
			s.texts[*text] = *text
		}
	}
	if slices.Equal(pod.Tokens, s.last.Tokens) {
		pod.Tokens = s.last.Tokens
	}
	if slices.Equal(pod.Uses, s.last.Uses) {
		pod.Uses = s.last.Uses
	}
	s.last = pod
	return pod
}

// ended returns when a pod's last container ended, or zero.
func ended(pod *corev1.Pod) (last time.Time) {
	for _, status := range kube.Statuses(pod) {
		if end := status.State.Terminated; end != nil && end.FinishedAt.After(last) {
			last = end.FinishedAt.Time
		}
	}
	return last
}

// AWSUsers returns the unfinished pods that mount a token meant for STS.
func AWSUsers(ctx context.Context, client kubernetes.Interface) ([]issuer.PodRef, error) {
	options := metav1.ListOptions{FieldSelector: kube.Unfinished}
	users, err := kube.Collect(ctx, client.CoreV1().Pods("").List, options, func(pod *corev1.Pod) (issuer.PodRef, bool) {
		kept := slim(pod, nil)
		return kept.PodRef, slices.ContainsFunc(kept.Tokens, func(t holders.Token) bool {
			return t.Audience == "amazonaws.com" || t.Audience == issuer.STSAudience
		})
	})
	if err != nil {
		return nil, fmt.Errorf("listing pods: %w", err)
	}
	return users, nil
}

func slim(pod *corev1.Pod, systemNamespaces []string) *holders.Pod {
	_, cni := kube.CNI(pod)
	kept := &holders.Pod{
		PodRef:   issuer.PodRef{Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID), CNI: cni},
		Node:     pod.Spec.NodeName,
		Workload: kube.Workload(pod),
		Account:  pod.Namespace + "/" + kube.Account(pod),
		Born:     born(pod),
		System:   kube.IsSystem(pod, systemNamespaces),
		IP:       holders.AddressOf(pod.Status.PodIP),
		HostIP:   holders.AddressOf(pod.Status.HostIP),
		Ours:     kube.IsOwnJob(pod),
	}
	if pod.DeletionTimestamp != nil {
		kept.Deleted = pod.DeletionTimestamp.Time
	}
	all := containers(pod)
	for i := range pod.Spec.Volumes {
		addVolume(kept, &pod.Spec.Volumes[i], all)
	}
	for _, c := range all {
		addVariables(kept, c)
	}
	return kept
}

// born returns when a pod was created or, if it waited long for a node, when it got one.
func born(pod *corev1.Pod) time.Time {
	created := pod.CreationTimestamp.Time
	for _, condition := range pod.Status.Conditions {
		if condition.Type != corev1.PodScheduled || condition.Status != corev1.ConditionTrue {
			continue
		}
		placed := condition.LastTransitionTime.Time
		if start := pod.Status.StartTime; start != nil && start.Time.Before(placed) {
			placed = start.Time
		}
		if placed = placed.Add(-clockSkew); placed.After(created) {
			return placed
		}
	}
	return created
}

func containers(pod *corev1.Pod) []*corev1.Container {
	all := make([]*corev1.Container, 0, 4)
	for i := range pod.Spec.Containers {
		all = append(all, &pod.Spec.Containers[i])
	}
	for i := range pod.Spec.InitContainers {
		all = append(all, &pod.Spec.InitContainers[i])
	}
	for i := range pod.Spec.EphemeralContainers {
		all = append(all, (*corev1.Container)(&pod.Spec.EphemeralContainers[i].EphemeralContainerCommon))
	}
	return all
}

func addVolume(kept *holders.Pod, volume *corev1.Volume, all []*corev1.Container) {
	switch {
	case volume.Secret != nil:
		use(kept, "Secret", volume.Secret.SecretName)
	case volume.ConfigMap != nil:
		use(kept, "ConfigMap", volume.ConfigMap.Name)
	case volume.Projected != nil:
		for _, source := range volume.Projected.Sources {
			switch {
			case source.Secret != nil:
				use(kept, "Secret", source.Secret.Name)
			case source.ConfigMap != nil:
				use(kept, "ConfigMap", source.ConfigMap.Name)
			case source.ServiceAccountToken != nil:
				if token, ok := mounted(volume.Name, source.ServiceAccountToken, all); ok {
					kept.Tokens = append(kept.Tokens, token)
				}
			}
		}
	}
}

// mounted returns false for a token that no container can see.
func mounted(volume string, source *corev1.ServiceAccountTokenProjection, all []*corev1.Container) (holders.Token, bool) {
	const longest = 1 << 32 // seconds; validation allows no more
	token := holders.Token{Audience: source.Audience, Life: time.Duration(min(ptr.Deref(source.ExpirationSeconds, 3600), longest)) * time.Second}
	for _, c := range all {
		for _, mount := range c.VolumeMounts {
			switch {
			case mount.Name != volume:
			case mount.SubPathExpr != "" || mount.SubPath != "" && covers(mount.SubPath, source.Path):
				token.Path, token.SubPath = mount.MountPath, true
				return token, true
			case mount.SubPath == "" && token.Path == "":
				token.Path = path.Join(mount.MountPath, source.Path)
			}
		}
	}
	return token, token.Path != ""
}

// covers reports whether a subPath leads to the file, directly or through kubelet's ..data link.
func covers(subPath, file string) bool {
	subPath = path.Clean(subPath)
	return strings.HasPrefix(subPath, ".") || strings.HasPrefix(path.Clean(file)+"/", subPath+"/")
}

func addVariables(kept *holders.Pod, c *corev1.Container) {
	for _, from := range c.EnvFrom {
		if from.SecretRef != nil {
			use(kept, "Secret", from.SecretRef.Name)
		}
		if from.ConfigMapRef != nil {
			use(kept, "ConfigMap", from.ConfigMapRef.Name)
		}
	}
	for _, variable := range c.Env {
		switch from := variable.ValueFrom; {
		case from == nil:
		case from.SecretKeyRef != nil:
			use(kept, "Secret", from.SecretKeyRef.Name)
		case from.ConfigMapKeyRef != nil:
			use(kept, "ConfigMap", from.ConfigMapKeyRef.Name)
		}
	}
}

func use(kept *holders.Pod, kind, name string) {
	// Every pod mounts the CA bundle, which has no token in it.
	reference := holders.Reference{Kind: kind, Name: name}
	if reference != (holders.Reference{Kind: "ConfigMap", Name: "kube-root-ca.crt"}) && !slices.Contains(kept.Uses, reference) {
		kept.Uses = append(kept.Uses, reference)
	}
}
