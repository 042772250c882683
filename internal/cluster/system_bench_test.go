package cluster_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"issuer-migrate/internal/testcluster"
)

// BenchmarkBaseline measures the client's side of the look at the system pods,
// which System shares: its server only replays pages. One pod in five is a system pod.
func BenchmarkBaseline(b *testing.B) {
	const pageSize = 500
	for _, pods := range []int{3000, 30000} {
		b.Run(strconv.Itoa(pods), func(b *testing.B) {
			codec := scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), corev1.SchemeGroupVersion)
			answers := map[string][]byte{}
			answer := func(key string, object runtime.Object) {
				data, err := runtime.Encode(codec, object)
				noError(b, err)
				answers[key] = data
			}
			answer("/api/v1/nodes", &corev1.NodeList{Items: []corev1.Node{*testcluster.Node("worker")}})
			for first, token := 0, ""; first < pods; first += pageSize {
				page := &corev1.PodList{}
				for i := first; i < first+pageSize; i++ {
					pod := testcluster.Pod("shop", fmt.Sprint("pod-", i), "worker")
					if i%5 == 0 {
						pod.Namespace = metav1.NamespaceSystem
					}
					pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Name: fmt.Sprint("agent-", i%30), Controller: new(true)}}
					testcluster.MarkReady(pod)
					page.Items = append(page.Items, *pod)
				}
				if first+pageSize < pods {
					page.Continue = token + "+"
				}
				answer("/api/v1/pods"+token, page)
				token = page.Continue
			}
			var requests atomic.Int64
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				requests.Add(1)
				w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
				_, _ = w.Write(answers[r.URL.Path+r.FormValue("continue")]) // logs are empty
			}))
			defer server.Close()
			b.ReportAllocs()
			for b.Loop() {
				_, err := connectTo(b, &rest.Config{Host: server.URL}).Baseline(b.Context(), nil)
				noError(b, err)
			}
			b.ReportMetric(float64(requests.Load())/float64(b.N), "requests/op")
		})
	}
}
