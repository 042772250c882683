package kube

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
)

const (
	maxResends = 2
	// smallResponse is how much of a response is read ahead, so that the request can be sent again if that breaks off.
	smallResponse = 64 << 10
)

// Interrupted reports whether our own side closed the connection under a request. client-go closes
// every connection when a credential plugin gives a new certificate, as kOps' does every 55 minutes.
func Interrupted(err error) bool {
	// HTTP/2 has errors of its own, with no type, for when a write is the first to notice.
	return errors.Is(err, net.ErrClosed) || errors.Is(err, io.ErrClosedPipe) ||
		err != nil && slices.ContainsFunc([]string{"connection force closed", "conn is closed", "conn could not be established"}, func(text string) bool {
			return strings.Contains(err.Error(), "http2: client "+text)
		})
}

// resendTransport sends an interrupted request again. The server may have carried out the first,
// so our writes name their object, or the version of it that they change.
type resendTransport struct {
	next http.RoundTripper
}

// WrappedRoundTripper lets client-go find the transport underneath.
func (t resendTransport) WrappedRoundTripper() http.RoundTripper {
	return t.next
}

func (t resendTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	for resends := 0; ; resends++ {
		response, err := t.next.RoundTrip(request)
		if err == nil {
			err = readAhead(request, response)
		}
		if err == nil {
			return response, nil
		}
		if !Interrupted(err) || resends == maxResends || !canResend(request) {
			return nil, err
		}
		if request, err = rewound(request); err != nil {
			return nil, err
		}
	}
}

// readAhead returns an error only for an interruption. Any other shows when the caller reads on.
func readAhead(request *http.Request, response *http.Response) error {
	if query := request.URL.Query(); response.StatusCode == http.StatusSwitchingProtocols || query.Has("watch") || query.Has("follow") {
		return nil
	}
	head, err := io.ReadAll(io.LimitReader(response.Body, smallResponse))
	if Interrupted(err) {
		_ = response.Body.Close()
		return err
	}
	response.Body = &resumedBody{bytes.NewReader(head), err, response.Body}
	return nil
}

// resumedBody gives what was read ahead, and then the error that ended that or else the rest.
// An interruption is always net.ErrClosed, which those who read long responses take for [Transient].
type resumedBody struct {
	head *bytes.Reader
	err  error
	io.ReadCloser
}

func (b *resumedBody) Read(p []byte) (int, error) {
	switch {
	case b.head.Len() > 0:
		return b.head.Read(p)
	case b.err != nil:
		return 0, b.err
	}
	n, err := b.ReadCloser.Read(p)
	if Interrupted(err) {
		err = net.ErrClosed
	}
	return n, err
}

func canResend(request *http.Request) bool {
	return request.Body == nil || request.Body == http.NoBody || request.GetBody != nil
}

// rewound returns a copy of a request that has been sent, with its body as new.
func rewound(request *http.Request) (_ *http.Request, err error) {
	request = request.Clone(request.Context())
	if request.GetBody != nil {
		request.Body, err = request.GetBody()
	}
	return request, err
}
