package apiserver

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/pkg/issuer"
)

func mirror(node, ip string) *corev1.Pod {
	return &corev1.Pod{Spec: corev1.PodSpec{NodeName: node}, Status: corev1.PodStatus{HostIP: ip}}
}

func TestInstances(t *testing.T) {
	const a, b = "ip-10-0-0-1.ec2.internal", "i-0b"
	nodes := map[string]*corev1.Node{a: {
		ObjectMeta: metav1.ObjectMeta{Name: a},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "10.0.0.1"}, {Type: corev1.NodeInternalIP, Address: "2001:db8::1"}}},
	}}
	alone, orphaned := []*corev1.Pod{mirror(a, "10.0.0.1")}, []*corev1.Pod{mirror(a, "10.0.0.1"), mirror(b, "10.0.0.2")}
	for name, c := range map[string]struct {
		census
		others string
	}{
		"traces of a known server":          {census{pods: alone, addresses: []string{"2001:db8:0::1"}, hosts: []string{"ip-10-0-0-1"}}, ""},
		"traces of one with no mirror pod":  {census{addresses: []string{"10.0.0.1"}, hosts: []string{"ip-10-0-0-1"}}, ""},
		"a stray address":                   {census{pods: alone, addresses: []string{"10.0.0.1", "10.0.0.2"}}, "10.0.0.2"},
		"a stray lease":                     {census{pods: alone, hosts: []string{"ip-10-0-0-1", b}}, b},
		"both, of one server":               {census{pods: alone, addresses: []string{"10.0.0.2"}, hosts: []string{"ip-10-0-0-1", b}}, "10.0.0.2"},
		"host names unlike node names":      {census{pods: alone, hosts: []string{"x"}}, ""},
		"and one too many of them":          {census{pods: alone, hosts: []string{"x", "y"}}, "y"},
		"an orphan among the endpoints":     {census{pods: orphaned, addresses: []string{"10.0.0.1", "10.0.0.2"}}, b},
		"an orphan with a lease":            {census{pods: orphaned, addresses: []string{"10.0.0.1"}, hosts: []string{b}}, b},
		"an orphan with neither":            {census{pods: orphaned, addresses: []string{"10.0.0.1"}}, b + " (silent)"},
		"an orphan where no server has any": {census{pods: orphaned}, b},
		"an orphan whose address is taken":  {census{pods: []*corev1.Pod{mirror(a, "10.0.0.1"), mirror(b, "10.0.0.1")}}, ""},
	} {
		c.nodes = nodes
		var others []string
		for _, in := range c.instances() {
			if leaving := in.describe().Leaving; leaving != (in.name != a) {
				t.Errorf("%s: %s has Leaving %t", name, in.name, leaving)
			} else if in.silent {
				others = append(others, in.name+" (silent)")
			} else if leaving {
				others = append(others, in.name)
			}
		}
		if got := strings.Join(others, ", "); got != c.others {
			t.Errorf("%s: got %q, want %q", name, got, c.others)
		}
	}
}

func TestMemory(t *testing.T) {
	pod := mirror("b", "10.0.0.2")
	start := time.Unix(0, 0)
	m := newMemory()
	m.answered(&instance{pod: pod}, true)
	traces := census{at: start, addresses: []string{"10.0.0.2"}}

	found := m.instances(traces)
	if len(found) != 1 || found[0].pod != pod {
		t.Fatalf("a server that has lost its mirror pod can't be asked: %+v", found)
	}
	if !m.unanswered(found[0], start) || len(m.instances(traces)) > 0 {
		t.Fatal("it no longer answers at its address, but isn't dead")
	}
	traces.at = start.Add(leaseLife + time.Second)
	if found = m.instances(traces); len(found) != 1 || m.unanswered(found[0], traces.at) {
		t.Fatal("it stays among the endpoints, but is still taken for dead")
	}

	m.answered(&instance{pod: pod}, false)
	if m.unanswered(&instance{pod: pod}, start) {
		t.Error("silence proves nothing of a server that only answered through its kubelet")
	}
}

func TestAMachineThatInheritsANodeHasAnotherID(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{UID: "u"}}
	in := instance{node: node}
	node.Status.NodeInfo.SystemUUID = "one"
	first := in.id()
	if node.Status.NodeInfo.SystemUUID = "two"; in.id() == first {
		t.Errorf("both are %s", first)
	}
}

func TestParseFlags(t *testing.T) {
	want := flags{issuers: issuer.Issuers{"https://a?x=1", "https://b"}, audiences: []string{"one", "two"}, port: 443}
	want.settings = Settings{LongestWatch: 20 * time.Minute, AuditLog: "/var/log/audit.log"}
	words := []string{"--service-account-issuer=https://a?x=1", "--api-audiences=one,two", "--service-account-issuer", "https://b", "--secure-port=443",
		"--min-request-timeout=600", "--audit-log-path=/var/log/audit.log"}
	for _, container := range []corev1.Container{
		{Command: []string{"/go-runner"}, Args: append([]string{"--log-file=x", "/usr/local/bin/kube-apiserver"}, words...)},
		{Command: append([]string{"kube-apiserver"}, words...)},
		{Command: []string{"/bin/sh", "-c", "exec kube-apiserver " + strings.Join(words, " ") + " 2>&1"}},
	} {
		container.Name = "kube-apiserver"
		sidecar := corev1.Container{Name: "healthcheck", Args: []string{"--secure-port=1"}}
		if got := parseFlags(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{sidecar, container}}}); !reflect.DeepEqual(got, want) {
			t.Errorf("%v: got %+v", container.Command, got)
		}
	}
}

func TestReadAnswers(t *testing.T) {
	const refused, known = "invalid bearer token", "[invalid bearer token, go-jose/go-jose: " + badSignature + "]"
	for name, c := range map[string]struct {
		signer, other, control string
		want                   issuer.Issuers
	}{
		"accepted":                      {known, known, refused, issuer.Issuers{"signer", "other"}},
		"refused":                       {known, refused, refused, issuer.Issuers{"signer"}},
		"an OIDC authenticator's":       {known, "oidc: failed to verify signature", refused, issuer.Issuers{"signer"}},
		"a webhook chimes in":           {known + " at 1", known + " at 2", refused + " at 3", issuer.Issuers{"signer", "other"}},
		"other words, accepted":         {"no key fits", "no key fits", refused, issuer.Issuers{"signer", "other"}},
		"other words, refused":          {"no key fits", refused, refused, issuer.Issuers{"signer"}},
		"the same answer to everything": {refused, refused, refused, nil},
		"a complaint about everything":  {known, known, known, nil},
	} {
		got, err := readAnswers(issuer.Issuers{"signer", "other"}, map[string]string{"signer": c.signer, "other": c.other, controlIssuer: c.control})
		if !slices.Equal(got, c.want) || (err != nil) != (c.want == nil) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestAMissingMetricIsNotAFlatOne(t *testing.T) {
	text := fmt.Sprintf("%[1]s{result=\"error\"} 3\n%[1]s{result=\"success\"} 1e+03\n%[2]s 1.5e+09\n", metricAttempts, metricStarted)
	if _, err := parseCounters(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), metricStale) {
		t.Errorf("got %v", err)
	}
	got, err := parseCounters(strings.NewReader(text + metricStale + " 7\n"))
	if err != nil || got.Attempts != 1003 || got.Errors != 3 || got.Stale != 7 || got.Started.Unix() != 1.5e9 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAServerThatARollHasTaintedCountsAsCordoned(t *testing.T) {
	for key, want := range map[string]bool{"kops.k8s.io/scheduled-for-update": true, "node-role.kubernetes.io/control-plane": false} {
		in := instance{node: &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: key}}}}}
		if got := in.describe().Cordoned; got != want {
			t.Errorf("with the taint %s, cordoned is %t", key, got)
		}
	}
}
