package apiserver

import (
	"context"
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"

	"issuer-migrate/internal/kube"
)

// LogFolder is the folder of its machine that a kubelet serves.
const LogFolder = "/var/log"

// maxSilence is how long a kubelet may send nothing. A whole file may take much longer.
const maxSilence = 30 * time.Second

var errSilent = errors.New("its kubelet stopped answering")

// NodeLogs reads the files below LogFolder on one node, through nodes/proxy.
type NodeLogs struct {
	HTTP *http.Client
	// Base is the URL of /api/v1/nodes/NODE/proxy/logs.
	Base *url.URL
}

var listedName = regexp.MustCompile(`<a href="[^"]*">([^<]+)</a>`)

// List returns the names in a folder.
func (n NodeLogs) List(ctx context.Context, folder string) ([]string, error) {
	response, err := n.get(ctx, strings.TrimSuffix(folder, "/")+"/", "")
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	page, err := io.ReadAll(io.LimitReader(response.Body, 16*maxDocument))
	var names []string
	for _, match := range listedName.FindAllSubmatch(page, -1) {
		names = append(names, html.UnescapeString(string(match[1])))
	}
	if err == nil && len(names) == 0 {
		err = fmt.Errorf("its kubelet lists nothing in %s", folder)
	}
	return names, err
}

// Open returns up to length bytes of a file from an offset on, or all with a
// length of 0, and the size of the whole file. At or past its end there are none.
func (n NodeLogs) Open(ctx context.Context, name string, offset, length int64) (io.ReadCloser, int64, error) {
	span := fmt.Sprintf("bytes=%d-", offset)
	if length > 0 {
		span += strconv.FormatInt(offset+length-1, 10)
	}
	response, err := n.get(ctx, name, span)
	if err != nil {
		return nil, 0, err
	}
	size, _ := strconv.ParseInt(path.Base(response.Header.Get("Content-Range")), 10, 64) // 0 for an empty file, which has no range
	switch {
	case response.StatusCode == http.StatusRequestedRangeNotSatisfiable:
		return http.NoBody, size, response.Body.Close()
	case response.StatusCode == http.StatusOK && offset > 0:
		_ = response.Body.Close()
		return nil, 0, errors.New("something on the way to its kubelet ignores byte ranges")
	}
	return response.Body, size, nil
}

func (n NodeLogs) get(ctx context.Context, name, span string) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	body := &watchedBody{ctx: ctx, cancel: cancel, timer: time.AfterFunc(maxSilence, func() { cancel(errSilent) })}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, n.Base.JoinPath(strings.TrimPrefix(name, LogFolder)).String(), nil)
	if err != nil {
		body.stop()
		return nil, err
	}
	if span != "" {
		request.Header.Set("Range", span)
	}
	response, err := n.HTTP.Do(request)
	if err != nil {
		defer body.stop()
		return nil, body.cause(err)
	}
	body.ReadCloser, response.Body = response.Body, body
	switch response.StatusCode {
	case http.StatusOK, http.StatusPartialContent, http.StatusRequestedRangeNotSatisfiable:
		return response, nil
	}
	_ = body.Close()
	return nil, kube.ResponseError("nodes/proxy, for "+name+",", response.StatusCode)
}

// watchedBody ends its request when nothing has come for maxSilence.
type watchedBody struct {
	io.ReadCloser
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.timer.Reset(maxSilence)
	n, err := b.ReadCloser.Read(p)
	return n, b.cause(err)
}

func (b *watchedBody) cause(err error) error {
	if err != nil && errors.Is(context.Cause(b.ctx), errSilent) {
		return errSilent
	}
	return err
}

func (b *watchedBody) Close() error {
	defer b.stop()
	return b.ReadCloser.Close()
}

func (b *watchedBody) stop() {
	b.timer.Stop()
	b.cancel(nil)
}
