package kops

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhenADrainIsStopped(t *testing.T) {
	const waits, terminates, fails = "waits", "terminates", "fails"
	unready := &corev1.Pod{}
	ready := &corev1.Pod{Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}}
	terminating := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: &metav1.Time{}, DeletionGracePeriodSeconds: new(int64(60))}}
	for _, tc := range []struct {
		name    string
		repair  bool
		rollArg string
		pods    []*corev1.Pod
		after   time.Duration
		want    string
	}{
		{"nothing is left", true, "", nil, time.Hour, waits},
		{"an eviction is under way", true, "", []*corev1.Pod{unready}, time.Second, waits},
		{"an unready pod", true, "", []*corev1.Pod{unready}, drainSlack, terminates},
		{"a pod in its grace period", true, "", []*corev1.Pod{unready, terminating}, time.Minute, waits},
		{"a pod that can't terminate", true, "", []*corev1.Pod{unready, terminating}, time.Minute + drainSlack, terminates},
		{"a ready pod", true, "", []*corev1.Pod{ready, unready}, 4 * time.Minute, waits},
		{"a ready pod, at the time-out", true, "", []*corev1.Pod{ready, unready}, 6 * time.Minute, fails},
		{"a longer time-out", true, "--drain-timeout=1h", []*corev1.Pod{ready}, 6 * time.Minute, waits},
		{"leave to go on, before the time-out", true, "--fail-on-drain-error=false", []*corev1.Pod{ready}, time.Minute, waits},
		{"leave to go on", true, "--fail-on-drain-error=false", []*corev1.Pod{ready}, 6 * time.Minute, terminates},
		{"no repair", false, "", []*corev1.Pod{unready}, 4 * time.Minute, waits},
		{"no repair, at the time-out", false, "--fail-on-drain-error", []*corev1.Pod{unready}, 6 * time.Minute, fails},
	} {
		d := (&CLI{RollArgs: []string{tc.rollArg}}).newDrain("node", 5*time.Minute)
		d.repair = tc.repair
		var start time.Time
		err := errors.Join(d.judge(tc.pods, start, start), d.judge(tc.pods, start, start.Add(tc.after)))
		got := waits
		if _, ok := errors.AsType[*leftBehind](err); ok {
			got = terminates
		} else if err != nil {
			got = fails
		}
		if got != tc.want {
			t.Errorf("%s: it %s (%v), want: it %s", tc.name, got, err, tc.want)
		}
	}
}
