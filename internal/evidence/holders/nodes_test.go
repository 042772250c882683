package holders

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"issuer-migrate/internal/evidence/probe"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

var errNoAnswer = errors.New("the probe pod did not start")

// unprobed has the probe fail on the scene's node, which is in the given state.
func unprobed(state kube.NodeState, unready string, err error) func(*scene) {
	return func(s *scene) {
		s.Nodes["node"].State, s.Nodes["node"].Unready = state, unready
		*s.reading = probe.Reading{Err: err}
	}
}

func TestWhichNodesGetWhichProbe(t *testing.T) {
	for name, test := range map[string]struct {
		node          Node
		read, sandbox bool
	}{
		"Ready":            {Node{}, true, true},
		"booting":          {Node{State: kube.NodeBooting, Unready: "no status"}, true, true},
		"leaving":          {Node{State: kube.NodeLeaving, Unready: "silent"}, true, true},
		"has lost its CNI": {Node{Unready: "no network", OnlyNetwork: true}, true, false},
		"silent for long":  {Node{Unready: "silent"}, false, false},
		"Windows":          {Node{State: kube.NodeBooting, Windows: true}, false, false},
	} {
		if read, sandbox := test.node.Unfit(probe.Node) == nil, test.node.Unfit(probe.Sandbox) == nil; read != test.read || sandbox != test.sandbox {
			t.Errorf("%s: node probe %t and sandbox probe %t, want %t and %t", name, read, sandbox, test.read, test.sandbox)
		}
	}
}

func TestANodeThatComesOrGoesIsWaitedFor(t *testing.T) {
	cases{
		"booting":                     {unprobed(kube.NodeBooting, "no network", errNoAnswer), outcome{issuer.Holds, issuer.Waiting, "it is booting", false}},
		"leaving":                     {unprobed(kube.NodeLeaving, "silent", errNoAnswer), outcome{issuer.Holds, issuer.Waiting, "it is leaving", false}},
		"settled since it was probed": {unprobed(kube.NodeSettled, "", probe.Temporary(errNoAnswer)), outcome{issuer.Holds, issuer.Waiting, "did not start", false}},
		"NotReady for long":           {unprobed(kube.NodeSettled, "silent", errNoAnswer), outcome{issuer.Unclear, issuer.Unknown, "Repair", false}},
		"a policy refuses the probe":  {unprobed(kube.NodeBooting, "", probe.ErrNotCreated), outcome{issuer.Unclear, issuer.Unknown, "refused", false}},
		"leaving with an old copy": {func(s *scene) {
			s.Nodes["node"].State = kube.NodeLeaving
			s.reading.Copies = []probe.Copy{{Path: "/etc/cni/net.d/kubeconfig", Claims: token(oldIssuer, year)}}
		}, outcome{issuer.Holds, issuer.Waiting, "the node is leaving", false}},
		"gone with its pods": {func(s *scene) { s.Nodes, s.Pods = nil, nil }, outcome{"", issuer.Pass, "", false}},
	}.run(t, "Node")
}

func TestOldPodsOnALeavingNodeKeepTheGateShutWithoutFailing(t *testing.T) {
	system := func(change func(*scene)) func(*scene) {
		return func(s *scene) {
			change(s)
			s.pod.System = true
		}
	}
	silent := unprobed(kube.NodeLeaving, "silent", errNoAnswer)
	cases{
		"silent":               {silent, outcome{issuer.Holds, issuer.Waiting, "is leaving", false}},
		"silent, a system pod": {system(silent), outcome{issuer.Holds, issuer.Waiting, "its node is leaving", false}},
		"silent, with no probes": {system(func(s *scene) {
			silent(s)
			s.NodeProbe, s.Nodes["node"].Reading = false, nil
		}), outcome{issuer.Holds, issuer.Waiting, "its node is leaving", false}},
		"marked for removal, which may never happen": {
			system(func(s *scene) { s.Nodes["node"].State = kube.NodeLeaving }), outcome{issuer.Holds, issuer.Waiting, "is leaving", true},
		},
		"marked for removal, and cleared": {func(s *scene) { s.Nodes["node"].State = kube.NodeLeaving }, outcome{issuer.Likely, issuer.Pass, "no stale token", false}},
		"silent for long":                 {unprobed(kube.NodeSettled, "silent", errNoAnswer), outcome{issuer.Unclear, issuer.Unknown, "did not see", true}},
	}.run(t, "Pod")
}

func TestWaivingAFullNodeOpensTheGateOnlyIfItsPodsClearByTheWindow(t *testing.T) {
	waiver := []issuer.Waiver{{ID: checkNodes, Subject: "node"}}
	for name, test := range map[string]struct {
		change func(*scene)
		open   bool
	}{
		"no stale token was used": {func(*scene) {}, true},
		"a stale token was used":  {func(s *scene) { s.Counters = counters(s.Now, 8, 3) }, false},
		"the counters are unread": {func(s *scene) { s.CountersErr = errNoAnswer }, false},
		"the window is not over":  {func(s *scene) { s.Now = at(time.Minute) }, false},
		"a system pod":            {func(s *scene) { s.pod.System = true }, false},
		"--strict":                {func(s *scene) { s.Strict = true }, false},
	} {
		s := newScene()
		unprobed(kube.NodeSettled, "", fmt.Errorf("%w (OutOfpods)", probe.ErrFull))(s)
		test.change(s)
		checks := Judge(s.Question, s.Facts).Checks
		if !checks.Blocked() {
			t.Errorf("%s: a node that was not read doesn't block: %+v", name, checks)
		}
		if got := checks.Waive(waiver).Open(); got != test.open {
			t.Errorf("%s: with the waiver, open is %t: %+v", name, got, checks)
		}
	}
}
