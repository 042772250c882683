package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"issuer-migrate/internal/sleep"
)

// pages serves three pages of one pod each, failing as told at each request in turn.
func pages(failures ...error) func(context.Context, metav1.ListOptions) (*corev1.PodList, error) {
	return func(_ context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
		if options.Limit == 0 {
			return nil, errors.New("an unpaged list")
		}
		if len(failures) > 0 {
			err := failures[0]
			if failures = failures[1:]; err != nil {
				return nil, err
			}
		}
		n := len(options.Continue)
		list := &corev1.PodList{Items: []corev1.Pod{{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(n)}}}}
		if n < 2 {
			list.Continue = options.Continue + "+"
		}
		return list, nil
	}
}

func TestCollect(t *testing.T) {
	busy := apierrors.NewTooManyRequests("busy", 0)
	for name, c := range map[string]struct {
		failures []error
		ok       bool
	}{
		"plain":                  {nil, true},
		"sheds load":             {[]error{nil, busy, busy}, true},
		"sheds load for ever":    {slices.Repeat([]error{busy}, maxRetries+1), false},
		"expires with no way on": {[]error{nil, apierrors.NewResourceExpired("too old")}, false},
		"is refused half way":    {[]error{nil, apierrors.NewUnauthorized("expired")}, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			got, err := Collect(t.Context(), pages(c.failures...), metav1.ListOptions{}, func(pod *corev1.Pod) (string, bool) { return pod.Name, pod.Name != "1" })
			if (err == nil) != c.ok || (c.ok && !slices.Equal(got, []string{"0", "2"})) || (!c.ok && got != nil) {
				t.Errorf("%s: got %v, %v", name, got, err)
			}
		})
	}
}

func TestPagesGrowWithTheList(t *testing.T) {
	for _, c := range []struct{ asked, left, want int64 }{
		{0, 3_000, pageSize},
		{0, 60_000, 1000},
		{0, 1_000_000, maxPageSize},
		{200, 1_000_000, 200},
	} {
		var last int64
		_, err := Collect(t.Context(), func(ctx context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
			list, err := pages()(ctx, options)
			last, list.RemainingItemCount = options.Limit, &c.left
			return list, err
		}, metav1.ListOptions{Limit: c.asked}, All[corev1.Pod])
		if err != nil || last != c.want {
			t.Errorf("%+v: the last page had %d (%v)", c, last, err)
		}
	}
}

func TestPagesFitTheLink(t *testing.T) {
	const total = 1000
	for name, c := range map[string]struct {
		perPage, perItem time.Duration
		maxRequests      int
		ok               bool
	}{
		"a slow link":   {0, time.Second, 150, true},
		"a slow server": {20 * time.Second, 0, 2, true},
		"no answer":     {time.Hour, 0, 4, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			requests := 0
			got, err := Collect(t.Context(), func(ctx context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
				requests++
				first, _ := strconv.Atoi(options.Continue)
				list := &corev1.PodList{Items: make([]corev1.Pod, min(int(options.Limit), total-first))}
				if next := first + len(list.Items); next < total {
					list.Continue = strconv.Itoa(next)
				}
				return list, sleep.For(ctx, c.perPage+time.Duration(len(list.Items))*c.perItem)
			}, metav1.ListOptions{}, All[corev1.Pod])
			if (err == nil) != c.ok || (c.ok && len(got) != total) || requests > c.maxRequests {
				t.Errorf("%s: got %d pods in %d requests (%v)", name, len(got), requests, err)
			}
		})
	}
}

// Small Secrets come first, so pages are at their largest when the large ones begin.
// The first continue token expires.
func TestLargeObjectsComeInBoundedPages(t *testing.T) {
	const small, large = 40, 20
	megabyte := make([]byte, 1e6)
	var split atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		token, resumed := strings.CutPrefix(r.FormValue("continue"), "resume")
		first, _ := strconv.Atoi(token)
		if first == firstPage && !resumed {
			expired := apierrors.NewResourceExpired("too old").ErrStatus
			expired.Kind, expired.APIVersion, expired.Continue = "Status", "v1", "resume"+token
			w.WriteHeader(http.StatusGone)
			_ = json.NewEncoder(w).Encode(expired)
			return
		}
		limit, _ := strconv.Atoi(r.FormValue("limit"))
		list := corev1.SecretList{TypeMeta: metav1.TypeMeta{Kind: "SecretList", APIVersion: "v1"}}
		end := min(first+limit, small+large)
		for i := first; i < end; i++ {
			secret := corev1.Secret{ObjectMeta: metav1.ObjectMeta{Generation: int64(i)}}
			if i >= small {
				secret.Data = map[string][]byte{"blob": megabyte}
			}
			list.Items = append(list.Items, secret)
		}
		if end < small+large {
			list.Continue = strconv.Itoa(end)
		}
		if first > small {
			split.Store(true)
		}
		_ = json.NewEncoder(w).Encode(list)
	}))
	defer server.Close()
	client := kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL, QPS: -1}).CoreV1().RESTClient()
	var got []int64
	err := List{Path: "/api/v1/secrets", Large: true}.Each(t.Context(), client, func(item Encoded) error {
		var secret corev1.Secret
		err := item.Decode(&secret)
		got = append(got, secret.Generation)
		return err
	})
	if err != nil || len(got) != small+large || !slices.IsSorted(got) || len(slices.Compact(got)) != small+large {
		t.Fatalf("got %v, %v", got, err)
	}
	if !split.Load() {
		t.Errorf("all %d large Secrets were taken in one page", large)
	}
}

// splitProtobuf agrees with the generated decoder on whatever that accepts.
func FuzzSplitProtobuf(f *testing.F) {
	seed, _ := (&corev1.PodList{ListMeta: metav1.ListMeta{Continue: "next"}, Items: make([]corev1.Pod, 2)}).Marshal()
	f.Add(seed)
	f.Fuzz(func(t *testing.T, list []byte) {
		envelope, _ := (&runtime.Unknown{Raw: list}).Marshal()
		page, err := splitProtobuf(envelope)
		var want corev1.PodList
		if err == nil && want.Unmarshal(list) == nil && (len(page.Items) != len(want.Items) || page.Continue != want.Continue) {
			t.Errorf("got %d items and %q, want %d and %q", len(page.Items), page.Continue, len(want.Items), want.Continue)
		}
	})
}

func TestOnlyASlowLinkGetsCompressedPages(t *testing.T) {
	for _, c := range []struct {
		received int
		took     time.Duration
		want     string
	}{
		{0, 0, "identity"},
		{100, time.Second, "identity"}, // too little to tell
		{4 << 20, time.Second, "gzip"},
		{400 << 20, time.Second, "identity"},
	} {
		var got atomic.Value
		server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { got.Store(r.Header.Get("Accept-Encoding")) }))
		client := kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL}).CoreV1().RESTClient()
		_, _ = (&fetcher{client: client, received: c.received, took: c.took}).fetch(t.Context(), metav1.ListOptions{})
		server.Close()
		if got.Load() != c.want {
			t.Errorf("%+v: asked for %v", c, got.Load())
		}
	}
}

func TestWithoutManagedFieldsKeepsAllElse(t *testing.T) {
	want := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web", Finalizers: []string{"last"}}, Spec: corev1.PodSpec{NodeName: "node"}}
	for _, entries := range []int{0, 3} {
		sent := want
		sent.ManagedFields = slices.Repeat([]metav1.ManagedFieldsEntry{{Manager: strings.Repeat("m", 200)}}, entries)
		raw, _ := sent.Marshal()
		var got corev1.Pod
		if err := (Encoded{Raw: raw}).WithoutManagedFields(&bytes.Buffer{}).Decode(&got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("with %d entries: got %+v, %v", entries, got, err)
		}
	}
}
