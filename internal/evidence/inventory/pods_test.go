package inventory

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"issuer-migrate/internal/kube"
)

func encode(t testing.TB, mediaType string, object runtime.Object) []byte {
	t.Helper()
	info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)
	data, err := runtime.Encode(scheme.Codecs.EncoderForVersion(info.Serializer, corev1.SchemeGroupVersion), object)
	if err != nil {
		t.Error(err)
	}
	return data
}

func podPage(next string, names ...string) *corev1.PodList {
	page := &corev1.PodList{ListMeta: metav1.ListMeta{Continue: next}}
	for _, name := range names {
		page.Items = append(page.Items, corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	return page
}

// The server lets a continue token expire and sheds load, and the list still comes out whole and once.
func TestPodsGoOnAfterAnExpiry(t *testing.T) {
	expired := apierrors.NewResourceExpired("too old").ErrStatus
	expired.Continue = "y"
	for _, mediaType := range []string{runtime.ContentTypeProtobuf, runtime.ContentTypeJSON} {
		answers := []runtime.Object{
			podPage("x", "a"), &expired, &apierrors.NewTooManyRequests("busy", 0).ErrStatus, podPage("", "b"),
		}
		var asked []string
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			answer := answers[len(asked)]
			asked = append(asked, r.URL.Query().Get("continue"))
			w.Header().Set("Content-Type", mediaType)
			if status, ok := answer.(*metav1.Status); ok {
				w.WriteHeader(int(status.Code))
			}
			_, _ = w.Write(encode(t, mediaType, answer))
		}))
		pods, err := Pods(t.Context(), kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL}), &kube.Inventory{}, nil, nil)
		server.Close()
		if err != nil || len(pods.Running) != 2 || pods.Running[0].Name != "a" || pods.Running[1].Name != "b" {
			t.Errorf("%s: got %v, %v", mediaType, pods, err)
		}
		if got, want := strings.Join(asked, " "), " x y y"; got != want {
			t.Errorf("%s: asked for %s, want %s", mediaType, got, want)
		}
	}
}

// An answer that isn't understood must never pass for a cluster without pods.
func TestPodsRefuseOtherAnswers(t *testing.T) {
	whole := encode(t, runtime.ContentTypeProtobuf, podPage("", "a", "b"))
	for _, body := range []string{"", "{}", "<html>log in</html>", "k8s\x00", string(whole[:len(whole)/2])} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, body) }))
		if pods, err := Pods(t.Context(), kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL}), &kube.Inventory{}, nil, nil); err == nil {
			t.Errorf("%q: got %v", body, pods)
		}
		server.Close()
	}
}

func TestBorn(t *testing.T) {
	created := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	for _, test := range []struct{ scheduled, started, want time.Duration }{
		{time.Second, time.Second, 0},
		{time.Hour, time.Hour, time.Hour - clockSkew},
		{time.Hour, time.Second, 0}, // the condition was written again long after the pod started
	} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(created)}, Status: corev1.PodStatus{
			StartTime: new(metav1.NewTime(created.Add(test.started))),
			Conditions: []corev1.PodCondition{
				{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(created.Add(test.scheduled))},
			},
		}}
		if got := born(pod).Sub(created); got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestCovers(t *testing.T) {
	covering := []string{"dir/token", "dir", "dir/", "./dir", ".", "..data", "..data/dir/token"}
	for _, subPath := range append([]string{"ca.crt", "di", "dir/tok"}, covering...) {
		if got := covers(subPath, "dir/token"); got != slices.Contains(covering, subPath) {
			t.Errorf("%s: got %t", subPath, got)
		}
	}
}
