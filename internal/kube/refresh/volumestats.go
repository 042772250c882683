package refresh

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

// A kubelet measures each pod's volumes every one to two minutes, and serves its last measurement.
const (
	// freshFor is how long a measurement is good for an eviction.
	freshFor = 15 * time.Second
	// outdatedAfter is the age that shows that no new one is coming.
	outdatedAfter = 3 * time.Minute
	// pollStats is how often a kubelet is asked while a measurement is waited for.
	pollStats = 3 * time.Second
)

// Why it may not be known whether a volume is empty. They name no node, so that a workload's pods share them.
var (
	errNoProxy    = errors.New("this user may not get nodes/proxy")
	errNoStats    = errors.New("kubelet gives no statistics")
	errUnmeasured = errors.New("kubelet has not measured it lately")
)

// measurement is what a kubelet found in one volume.
type measurement struct {
	empty bool
	// taken is by our clock.
	taken time.Time
}

type podVolume struct {
	pod  types.UID
	name string
}

// volumeStats reads the kubelets' /stats/summary, and shares each answer among the workloads of a run.
type volumeStats struct {
	client kubernetes.Interface
	// nodes has a *nodeStats for each name.
	nodes sync.Map
}

type nodeStats struct {
	mu      sync.Mutex
	asked   time.Time
	volumes map[podVolume]measurement
	err     error
}

// losses says which of a pod's emptyDirs would lose data, each to complete "evicting it would ".
// fresh is false if one was found empty too long ago to act on.
func (v *volumeStats) losses(ctx context.Context, node string, pod types.UID, emptyDirs []string, reuse time.Duration) (losses []string, fresh bool) {
	fresh = true
	for _, name := range emptyDirs {
		switch m, err := v.measure(ctx, node, podVolume{pod, name}, reuse); {
		case err != nil:
			losses = append(losses, fmt.Sprintf("erase the emptyDir %s, which may hold data (%v)", name, err))
		case !m.empty:
			losses = append(losses, "erase the data in the emptyDir "+name)
		case time.Since(m.taken) > freshFor:
			fresh = false
		}
	}
	return losses, fresh
}

// measure returns the last measurement of an emptyDir. It asks the node unless it has done so within reuse.
func (v *volumeStats) measure(ctx context.Context, node string, volume podVolume, reuse time.Duration) (measurement, error) {
	entry, _ := v.nodes.LoadOrStore(node, &nodeStats{})
	stats := entry.(*nodeStats)
	stats.mu.Lock()
	defer stats.mu.Unlock()
	if time.Since(stats.asked) > reuse {
		// After a failure the earlier measurements stand, until they are outdated.
		var volumes map[podVolume]measurement
		if volumes, stats.err = v.read(ctx, node); stats.err == nil {
			stats.volumes = volumes
		}
		stats.asked = time.Now()
	}
	switch m := stats.volumes[volume]; {
	case time.Since(m.taken) < outdatedAfter:
		return m, nil
	case apierrors.IsForbidden(stats.err):
		return measurement{}, errNoProxy
	case stats.err != nil:
		return measurement{}, errNoStats
	}
	return measurement{}, errUnmeasured
}

func (v *volumeStats) read(ctx context.Context, node string) (map[podVolume]measurement, error) {
	asked := time.Now()
	body, err := v.client.CoreV1().RESTClient().Get().Resource("nodes").Name(node).SubResource("proxy", "stats", "summary").
		SetHeader("Accept", "application/json").Timeout(requestTimeout).DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	var summary struct {
		// This time alone is never cached, and so is the node's clock.
		Node struct{ Rlimit struct{ Time time.Time } }
		Pods []struct {
			PodRef struct{ UID types.UID }
			Volume []struct {
				Name       string
				Time       time.Time
				InodesUsed int64
			}
		}
	}
	if err := json.Unmarshal(body, &summary); err != nil {
		return nil, err
	}
	now := summary.Node.Rlimit.Time
	if now.IsZero() {
		return nil, errNoStats
	}
	volumes := map[podVolume]measurement{}
	for _, pod := range summary.Pods {
		for _, volume := range pod.Volume {
			// The folder itself is one inode. Bytes prove nothing: it takes 0 or 4096, and so do empty files.
			if volume.InodesUsed > 0 {
				volumes[podVolume{pod.PodRef.UID, volume.Name}] = measurement{volume.InodesUsed == 1, asked.Add(-now.Sub(volume.Time).Abs())}
			}
		}
	}
	return volumes, nil
}
