// Package kube holds what several packages need to know about Kubernetes: how
// to read long lists from slow or busy servers, what a pod is to the cluster,
// and whether it would come back.
package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/tools/pager"

	"issuer-migrate/internal/sleep"
)

const (
	// An API server spends time on each page in proportion to the whole list, so
	// a list of more than fewPages gets larger ones, up to maxPageSize.
	pageSize    = 500
	fewPages    = 60
	maxPageSize = 2500

	// pageTimeout is under the minute after which an API server ends a request.
	pageTimeout = 45 * time.Second
	// A page that failed is asked for again at a fraction of its size, up to
	// maxRetries times. One that came quickly is followed by a larger one.
	shrinkFactor = 8
	growthFactor = 4
	maxRetries   = 5
	firstDelay   = 100 * time.Millisecond
)

// Collect reads a list page by page, and returns what keep makes of the items
// for which it returns true. list is the List method of a typed or metadata
// client; options.Limit, if set, is the largest page. The next page is fetched
// while keep sees the current one, and no other is in memory unless keep's
// result points into its item.
//
// Pages get smaller if they don't arrive in time. A list that outlasts etcd's
// history, some five minutes, goes on in the present: it has every object that
// existed throughout, once.
func Collect[L runtime.Object, T, R any](ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error), options metav1.ListOptions, keep func(*T) (R, bool)) ([]R, error) {
	reader := &pageReader{
		list: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return list(ctx, options)
		},
		limit: options.Limit, ceiling: options.Limit, timeout: pageTimeout,
	}
	if options.Limit == 0 {
		reader.limit, reader.ceiling, reader.followsLength = pageSize, pageSize, true
	}
	var kept []R
	err := reader.each(ctx, options, func(object runtime.Object) error {
		item, ok := any(object).(*T)
		if !ok {
			return fmt.Errorf("the list holds a %T, not a %T", object, item)
		}
		if result, ok := keep(item); ok {
			kept = append(kept, result)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return kept, nil
}

// All is the keep function for short lists that are wanted whole.
func All[T any](item *T) (*T, bool) {
	return item, true
}

// pageReader fetches the pages of one list, and fits their size to the link.
type pageReader struct {
	list    pager.ListPageFunc
	timeout time.Duration
	// limit is the size of the next page, and at most ceiling.
	limit, ceiling int64
	// followsLength lets the ceiling rise for a long list.
	followsLength bool
	// lastBytes, if set, returns the bytes of the last page.
	lastBytes func() int
}

// each visits the items of one page while it fetches the next, and never fetches a third.
func (r *pageReader) each(ctx context.Context, options metav1.ListOptions, visit func(runtime.Object) error) error {
	pages := pager.ListPager{PageFn: r.read, PageBufferSize: 0}
	return pages.EachListItem(ctx, options, visit)
}

// read asks again when the server sheds load or goes away, as one does in every roll.
func (r *pageReader) read(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	for retries := 0; ; retries++ {
		options.Limit = r.limit
		began := time.Now()
		pageCtx, cancel := context.WithTimeout(ctx, r.timeout)
		page, err := r.list(pageCtx, options)
		cancel()
		switch {
		case err == nil:
			return page, r.resize(page, time.Since(began))
		case ctx.Err() != nil || retries == maxRetries:
			return nil, err
		case resumeToken(err) != "":
			options.Continue = resumeToken(err)
		case r.limit > 1 && (errors.Is(err, errPageTooLarge) || isSlow(err)):
			r.limit = max(1, r.limit/shrinkFactor)
		case Transient(err):
			delay := firstDelay << retries
			if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
				delay = max(delay, time.Duration(seconds)*time.Second)
			}
			if sleep.For(ctx, delay) != nil {
				return nil, err
			}
		default:
			return nil, err
		}
	}
}

// resize sets the size of the next page from the one that has just arrived.
func (r *pageReader) resize(page runtime.Object, took time.Duration) error {
	list, err := meta.ListAccessor(page)
	if err != nil {
		return err
	}
	if left := list.GetRemainingItemCount(); r.followsLength && left != nil {
		r.ceiling = max(r.ceiling, min(*left/fewPages, maxPageSize))
	}
	next := r.limit
	if 2*growthFactor*took < r.timeout {
		next *= growthFactor
	}
	if r.lastBytes != nil {
		next = min(next, r.limit*pageBytes/int64(r.lastBytes()))
	}
	r.limit = max(1, min(next, r.ceiling))
	return nil
}

// resumeToken returns the continue token that a server offers in place of an expired one.
func resumeToken(err error) string {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsResourceExpired(err) {
		return status.ErrStatus.Continue
	}
	return ""
}

// isSlow reports whether a request ran out of time, ours or the server's.
func isSlow(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || utilnet.IsTimeout(err) || apierrors.IsTimeout(err)
}

// Transient reports whether the same request may well succeed in a moment.
func Transient(err error) bool {
	return err != nil && (apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err) ||
		apierrors.IsServerTimeout(err) || apierrors.IsTimeout(err) || apierrors.IsInternalError(err) ||
		utilnet.IsConnectionReset(err) || utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err))
}
