package apiserver

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// memory is what earlier surveys tell about servers that have since lost their
// Node. A server's lease and endpoint outlast it by up to half a minute; one
// that used to answer at its own address can be proven dead sooner, by asking there.
type memory struct {
	// direct has the mirror pods of the servers that last answered directly.
	direct map[types.UID]*corev1.Pod
	// dead has when the server of a mirror pod was found dead, by the cluster's clock.
	dead map[types.UID]time.Time
}

func newMemory() memory {
	return memory{direct: map[types.UID]*corev1.Pod{}, dead: map[types.UID]time.Time{}}
}

// instances returns those of the census, less the dead. A server that answered
// directly is asked again even when its mirror pod has gone too.
func (m memory) instances(c census) []*instance {
	listed := slices.Clone(c.pods)
	for uid, pod := range m.direct {
		node := pod.Spec.NodeName
		if c.nodes[node] == nil && !slices.ContainsFunc(listed, func(p *corev1.Pod) bool { return p.Spec.NodeName == node }) {
			c.pods = append(c.pods, pod)
		} else if !slices.ContainsFunc(listed, func(p *corev1.Pod) bool { return p.UID == uid }) {
			delete(m.direct, uid) // its name has a new Node or mirror pod
		}
	}
	return slices.DeleteFunc(c.instances(), func(in *instance) bool {
		if in.pod == nil {
			return false
		}
		since, dead := m.dead[in.pod.UID]
		if !dead {
			return false
		}
		traceless := in.address == "" && in.host == ""
		if in.node != nil || (!traceless && c.at.Sub(since) > leaseLife) {
			// Its signs of life go on, so it was only out of our reach.
			delete(m.dead, in.pod.UID)
			delete(m.direct, in.pod.UID)
			return false
		}
		return true
	})
}

func (m memory) answered(in *instance, directly bool) {
	if directly {
		m.direct[in.pod.UID] = in.pod
	} else {
		delete(m.direct, in.pod.UID)
	}
}

// unanswered reports whether its silence proves the server dead.
func (m memory) unanswered(in *instance, at time.Time) bool {
	if in.node != nil || (!in.silent && m.direct[in.pod.UID] == nil) {
		return false
	}
	m.dead[in.pod.UID] = at
	return true
}
