package refresh

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestStakes(t *testing.T) {
	now := time.Now()
	annotated := func(pairs ...string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			for pair := range slices.Chunk(pairs, 2) {
				metav1.SetMetaDataAnnotation(&pod.ObjectMeta, pair[0], pair[1])
			}
		}
	}
	source := func(source corev1.VolumeSource) func(*corev1.Pod) {
		return func(pod *corev1.Pod) { pod.Spec.Volumes[0].VolumeSource = source }
	}
	byKops := func(namespace string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			pod.Namespace, pod.Labels = namespace, map[string]string{"kops.k8s.io/managed-by": "kops"}
		}
	}
	// want is "exempt", or a part of each harm and then the emptyDirs.
	for name, test := range map[string]struct {
		change func(*corev1.Pod)
		want   string
	}{
		"an emptyDir":               {annotated(), "data"},
		"in memory":                 {source(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}), "data"},
		"a generic ephemeral":       {source(corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}), "ephemeral"},
		"an inline CSI volume":      {source(corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{}}), "ephemeral"},
		"a read-only CSI volume":    {source(corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{ReadOnly: new(true)}}), ""},
		"a claim":                   {source(corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}), ""},
		"safe to evict":             {annotated(safeToEvict, "true"), "exempt"},
		"not safe to evict":         {annotated(safeToEvict, "false"), "safe-to-evict=false data"},
		"safe on completion":        {annotated(safeToEvict, "on-completion"), "on-completion data"},
		"the volume is safe":        {annotated(safeToEvictVolumes, "tmp,data"), ""},
		"another volume is safe":    {annotated(safeToEvictVolumes, "database"), "data"},
		"do not disrupt":            {annotated(doNotDisrupt, "true"), "do-not-disrupt=true data"},
		"do not evict":              {annotated(doNotEvict, "true"), "do-not-evict=true data"},
		"do not disrupt yet":        {annotated(doNotDisrupt, "2h"), "do-not-disrupt=2h data"},
		"protected no longer":       {annotated(doNotDisrupt, "30m"), "data"},
		"false is no consent":       {annotated(doNotDisrupt, "false"), "data"},
		"a no outweighs a yes":      {annotated(safeToEvict, "true", doNotDisrupt, "true"), "do-not-disrupt data"},
		"an add-on of kOps":         {byKops("kube-system"), "exempt"},
		"an application under kOps": {byKops("shop"), "data"},
		"another system pod":        {func(pod *corev1.Pod) { pod.Namespace = "kube-system" }, "data"},
		"never scheduled":           {func(pod *corev1.Pod) { pod.Spec.NodeName = "" }, "exempt"},
		"a mesh's volume":           {func(pod *corev1.Pod) { pod.Spec.Containers[0].Name = "istio-proxy" }, ""},
		"shared with the mesh": {func(pod *corev1.Pod) {
			pod.Spec.InitContainers = []corev1.Container{{Name: "linkerd-proxy", VolumeMounts: pod.Spec.Containers[0].VolumeMounts}}
		}, "data"},
	} {
		pod := &corev1.Pod{
			Spec: corev1.PodSpec{
				NodeName:   "node",
				Containers: []corev1.Container{{Name: "main", VolumeMounts: []corev1.VolumeMount{{Name: "data"}}}},
				Volumes:    []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
			},
			Status: corev1.PodStatus{StartTime: new(metav1.NewTime(now.Add(-time.Hour)))},
		}
		test.change(pod)
		s := stakesOf(pod, now)
		got := slices.Concat(s.harms, s.emptyDirs)
		if s.exempt {
			got = append(got, "exempt")
		}
		if !slices.EqualFunc(got, strings.Fields(test.want), strings.Contains) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
