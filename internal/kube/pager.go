// Package kube holds what several packages need to know about Kubernetes: how
// to read long lists, what a pod is to the cluster, and whether it would come back.
package kube

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

const (
	// An API server spends time on each page in proportion to the whole list, so
	// a list of more than fewPages gets larger ones, up to maxPageSize.
	pageSize    = 500
	fewPages    = 60
	maxPageSize = 2500
	pageTimeout = time.Minute
	// maxRestarts bounds how often a list starts over, and maxRetries how often one page is asked for again.
	maxRestarts = 3
	maxRetries  = 5
	firstDelay  = 100 * time.Millisecond
)

// Collect reads a list page by page, and returns what keep makes of the items
// for which it returns true. list is the List method of a typed or metadata
// client; options.Limit, if set, is the page size. The next page is fetched
// while keep sees the current one, and no other is in memory unless keep's
// result points into its item.
//
// If the continue token expires the list starts over, so that the result is
// one consistent snapshot. keep then sees items again and must not accumulate
// anything by itself. (client-go's pager would fall back to an unpaged list.)
func Collect[L runtime.Object, T, R any](ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error), options metav1.ListOptions, keep func(*T) (R, bool)) ([]R, error) {
	for restarts := 0; ; restarts++ {
		var kept []R
		err := eachPage(ctx, list, options, func(page L) error {
			return meta.EachListItem(page, func(object runtime.Object) error {
				item, ok := any(object).(*T)
				if !ok {
					return fmt.Errorf("the list holds a %T, not a %T", object, item)
				}
				if result, ok := keep(item); ok {
					kept = append(kept, result)
				}
				return nil
			})
		})
		switch {
		case err == nil:
			return kept, nil
		case !apierrors.IsResourceExpired(err) || restarts == maxRestarts:
			return nil, err
		}
	}
}

// All is the keep function for short lists that are wanted whole.
func All[T any](item *T) (*T, bool) {
	return item, true
}

func eachPage[L runtime.Object](ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error), options metav1.ListOptions, visit func(L) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type answer struct {
		page L
		err  error
	}
	fetch := func(options metav1.ListOptions) <-chan answer {
		answers := make(chan answer, 1)
		go func() {
			page, err := fetchPage(ctx, list, options)
			answers <- answer{page, err}
		}()
		return answers
	}
	grows := options.Limit == 0
	if grows {
		options.Limit = pageSize
	}
	for next := fetch(options); next != nil; {
		current := <-next
		if current.err != nil {
			return current.err
		}
		listMeta, err := meta.ListAccessor(current.page)
		if err != nil {
			return err
		}
		if left := listMeta.GetRemainingItemCount(); grows && left != nil {
			options.Limit = max(options.Limit, min(*left/fewPages, maxPageSize))
		}
		next = nil
		if options.Continue = listMeta.GetContinue(); options.Continue != "" {
			next = fetch(options)
		}
		if err := visit(current.page); err != nil {
			return err
		}
	}
	return nil
}

// fetchPage asks again when the server sheds load or goes away, as one does in every roll.
func fetchPage[L any](ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error), options metav1.ListOptions) (L, error) {
	for retries := 0; ; retries++ {
		pageCtx, cancel := context.WithTimeout(ctx, pageTimeout)
		page, err := list(pageCtx, options)
		cancel()
		if !Transient(err) || retries == maxRetries {
			return page, err
		}
		delay := firstDelay << retries
		if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
			delay = time.Duration(seconds) * time.Second
		}
		if err := Sleep(ctx, delay); err != nil {
			return page, err
		}
	}
}

// Transient reports whether the same request may well succeed in a moment.
func Transient(err error) bool {
	return err != nil && (apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err) ||
		apierrors.IsServerTimeout(err) || apierrors.IsTimeout(err) || apierrors.IsInternalError(err) ||
		utilnet.IsConnectionReset(err) || utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err))
}

// Sleep waits for d, or returns the context's error if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-timer.C:
		return nil
	}
}
