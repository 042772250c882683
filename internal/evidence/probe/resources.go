package probe

import (
	"context"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// resources returns what a probe asks for in the runner's namespace.
func (r Runner) resources(ctx context.Context) corev1.ResourceRequirements {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	ranges, err := r.Client.CoreV1().LimitRanges(r.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return smallestFit(nil) // if there is a LimitRange that objects, its refusal says why
	}
	return smallestFit(ranges.Items)
}

// smallestFit returns the smallest requests that the LimitRanges allow, since a
// busy node refuses a pod whose requests it can't meet. Zeros are spelled out, so
// that no default replaces them. CPU and memory always have a request and a limit,
// because a quota on either refuses a pod without.
func smallestFit(ranges []corev1.LimitRange) corev1.ResourceRequirements {
	fit := corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	for _, want := range []struct {
		name  corev1.ResourceName
		limit int64
		scale resource.Scale
	}{
		{corev1.ResourceCPU, 250, resource.Milli},
		{corev1.ResourceMemory, 64 << 20, 0},
		{corev1.ResourceEphemeralStorage, 64 << 20, 0},
	} {
		b := boundsOf(ranges, want.name, want.scale)
		if want.name == corev1.ResourceEphemeralStorage && !b.mentioned {
			continue
		}
		limit, request := max(min(want.limit, b.most), b.least), b.least
		if b.ratio > 0 {
			// Rounded up past the exact share, which admission's floating point may refuse.
			request = max(request, min(limit, limit*1000/b.ratio+1))
		}
		fit.Requests[want.name] = *resource.NewScaledQuantity(request, want.scale)
		fit.Limits[want.name] = *resource.NewScaledQuantity(limit, want.scale)
	}
	return fit
}

// bounds is what all of a namespace's LimitRanges together allow of one resource.
type bounds struct {
	least, most int64
	// ratio is the highest limit per request, in thousandths. Zero means any.
	ratio     int64
	mentioned bool
}

func boundsOf(ranges []corev1.LimitRange, name corev1.ResourceName, scale resource.Scale) bounds {
	b := bounds{most: math.MaxInt64}
	for i := range ranges {
		for _, item := range ranges[i].Spec.Limits {
			// A probe has one container, so the bounds of a pod are that container's.
			if item.Type != corev1.LimitTypeContainer && item.Type != corev1.LimitTypePod {
				continue
			}
			if q, ok := item.Min[name]; ok {
				b.least, b.mentioned = max(b.least, q.ScaledValue(scale)), true
			}
			if q, ok := item.Max[name]; ok {
				b.most, b.mentioned = min(b.most, q.ScaledValue(scale)), true
			}
			if q, ok := item.MaxLimitRequestRatio[name]; ok && (b.ratio == 0 || q.MilliValue() < b.ratio) {
				b.ratio, b.mentioned = q.MilliValue(), true
			}
			if _, ok := item.DefaultRequest[name]; ok {
				b.mentioned = true
			}
		}
	}
	return b
}
