package holders

import (
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// The default refresh replaces the holders that are marked System.
func TestNodeLocalDNSWaitsAsAnApplicationDoes(t *testing.T) {
	s := newScene()
	s.pod.System, s.pod.Workload, s.Now = true, "DaemonSet/node-local-dns", at(time.Minute)
	answer := Judge(s.Question, s.Facts)
	if h := answer.Holders[0]; h.System || len(h.Replace) != 1 || worst(answer.Checks) != issuer.Waiting {
		t.Errorf("got %+v, %+v", h, answer.Checks)
	}
}

func TestEvictionWarnings(t *testing.T) {
	closed := kube.Risk{ID: "refresh.budget", Problem: "is behind a closed budget", Remedy: "Loosen it."}
	second := func(s *scene) {
		pod := *s.pod
		pod.Name, pod.UID = "web-1", "other"
		s.Pods = append(s.Pods, &pod)
	}
	for name, test := range map[string]struct {
		change func(*scene)
		want   []string
	}{
		"lone replica":        {func(*scene) {}, []string{"only replica"}},
		"two replicas":        {second, nil},
		"DaemonSet":           {func(s *scene) { s.pod.Workload = "DaemonSet/web" }, nil},
		"once for a workload": {func(s *scene) { s.pod.Risks = []kube.Risk{closed}; second(s) }, []string{"closed budget"}},
		"never evicted":       {func(s *scene) { s.pod.Obstacle = &kube.Obstacle{Cause: "it is bare", Remedy: "Delete it."} }, []string{"it is bare"}},
		"needs no eviction":   {func(s *scene) { s.SwitchTime = switched }, nil},
	} {
		s := newScene()
		s.SwitchTime = time.Time{}
		test.change(s)
		got := slices.DeleteFunc(Judge(s.Question, s.Facts).Checks, func(c issuer.Check) bool { return !strings.HasPrefix(c.ID, "refresh.") })
		if !slices.EqualFunc(got, test.want, func(c issuer.Check, text string) bool {
			return c.Result == issuer.Warn && c.Owner == "shop/web" && strings.Contains(c.Message, text)
		}) {
			t.Errorf("%s: got %+v, want %q", name, got, test.want)
		}
	}
}
