package cluster

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/testcluster"
)

// staleToken returns a default token of the pod that was issued two hours ago.
func (s site) staleToken(t *testing.T, pod *corev1.Pod) string {
	t.Helper()
	account, err := s.Client.CoreV1().ServiceAccounts(pod.Namespace).Get(t.Context(), "default", metav1.GetOptions{})
	made(t)(nil, err)
	issued := time.Now().Add(-2 * time.Hour).Unix()
	return s.Sign(t, map[string]any{
		"iss": testcluster.Old, "aud": testcluster.Audience, "sub": "system:serviceaccount:" + pod.Namespace + ":default",
		"iat": issued, "nbf": issued, "exp": issued + 365*24*3600,
		"kubernetes.io": map[string]any{
			"namespace": pod.Namespace, "warnafter": issued + 3607,
			"pod":            map[string]any{"name": pod.Name, "uid": pod.UID},
			"serviceaccount": map[string]any{"name": "default", "uid": account.UID},
		},
	})
}

func (s site) testAuditLog(t *testing.T) {
	const ns = "audited"
	before := s.mint(t, ns, "before")
	reader := s.AddPod(t, testcluster.Pod(ns, "reads-once", "worker"))
	s.AddPod(t, testcluster.Pod(ns, "quiet", "worker"))
	search := switchedAt(nextSecond())
	search.AuditLogs = []string{s.auditLog}
	s.call(t, before, "deploy-script/1.0")
	s.call(t, s.mint(t, ns, "after"), "deploy-script/1.0")
	s.call(t, s.staleToken(t, reader), "old-client/0.1")

	evidence := s.holders(t, search)
	wantHolders(t, evidence, ns, "Caller/before holds fail", "Pod/reads-once holds fail", "Pod/quiet holds waiting")
	if text := fmt.Sprint(evidence.Checks); !strings.Contains(text, `"deploy-script/1.0" called from 127.0.0.`) {
		t.Errorf("the caller is not named: %s", text)
	}
}

// backdate makes a pod a day old, which takes writing to etcd.
func (s site) backdate(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	pod.CreationTimestamp, pod.ResourceVersion = metav1.NewTime(time.Now().Add(-24*time.Hour)), ""
	pod.APIVersion, pod.Kind = "v1", "Pod"
	value, err := json.Marshal(pod)
	made(t)(nil, err)
	put, err := json.Marshal(map[string][]byte{"key": []byte("/registry/pods/" + pod.Namespace + "/" + pod.Name), "value": value})
	made(t)(nil, err)
	response, err := http.Post(s.Etcd+"/v3/kv/put", "application/json", bytes.NewReader(put))
	made(t)(nil, err)
	made(t)(nil, response.Body.Close())
}

func (s site) testStaleCounter(t *testing.T) {
	pod := s.AddPod(t, testcluster.Pod("stale", "old", "worker"))
	s.backdate(t, pod)
	search := switchedAt(time.Now().Add(-2 * time.Hour))
	look := func(window time.Duration, want string) Evidence {
		t.Helper()
		search.Window = window
		evidence := s.holders(t, search)
		wantHolders(t, evidence, "stale", "Pod/old "+want)
		search.Stale = evidence.Stale
		return evidence
	}
	look(time.Second, "unknown unknown") // there is no server to ask

	var err error
	search.Servers, err = s.verify.Servers(t.Context())
	made(t)(nil, err)
	look(time.Hour, "holds waiting")
	nextSecond()
	nextSecond()
	look(time.Second, "likely")
	s.call(t, s.staleToken(t, pod), "old-client/0.1")
	// It waits, as the other tests have left pods that need replacing anyway.
	if checks := look(time.Second, "holds waiting").Checks; !strings.Contains(fmt.Sprint(checks), "the stale-token counter rose by 1 ") {
		t.Errorf("the rise is not reported: %+v", checks)
	}
	look(time.Hour, "holds waiting")
}
