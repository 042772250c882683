package kube

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
)

// breaksOnce answers with the request's body, but the first time only as first does.
type breaksOnce struct {
	first func() (io.Reader, error)
	sent  int
}

func (b *breaksOnce) RoundTrip(request *http.Request) (response *http.Response, err error) {
	sent, err := io.ReadAll(request.Body)
	var body io.Reader = strings.NewReader(string(sent))
	if b.sent++; b.sent == 1 {
		body, err = b.first()
	}
	if err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(body)}, nil
}

func TestOnlyAnInterruptedRequestIsSentAgain(t *testing.T) {
	forced, other := errors.New("http2: client connection force closed via ClientConn.Close"), errors.New("another cause")
	after := func(size int, err error) func() (io.Reader, error) {
		return func() (io.Reader, error) {
			return io.MultiReader(strings.NewReader(strings.Repeat("x", size)), iotest.ErrReader(err)), nil
		}
	}
	for name, test := range map[string]struct {
		first func() (io.Reader, error)
		want  error
	}{
		"before the response": {func() (io.Reader, error) { return nil, &net.OpError{Op: "read", Err: net.ErrClosed} }, nil},
		"in a small response": {after(10, forced), nil},
		"in a long response":  {after(2*smallResponse, forced), net.ErrClosed},
		"refused":             {func() (io.Reader, error) { return nil, other }, other},
		"cut by the server":   {after(10, other), other},
	} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://127.0.0.1/", strings.NewReader("sent"))
		if err != nil {
			t.Fatal(err)
		}
		var body []byte
		response, err := RetryThrottled(&breaksOnce{first: test.first}).RoundTrip(request)
		if err == nil {
			body, err = io.ReadAll(response.Body)
			_ = response.Body.Close()
		}
		if !errors.Is(err, test.want) || err == nil && string(body) != "sent" {
			t.Errorf("%s: got %d bytes and %v, want %v", name, len(body), err, test.want)
		}
	}
	if !Transient(net.ErrClosed) {
		t.Error("a list that is interrupted would not be asked for again")
	}
}
