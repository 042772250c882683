package apiserver

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

// dialPod connects to a port of a pod through its portforward subresource at
// target. Unlike client-go's forwarder it opens no local port for others to use.
func dialPod(ctx context.Context, config *rest.Config, target *url.URL, port int) (net.Conn, error) {
	type result struct {
		conn net.Conn
		err  error
	}
	// The upgrade doesn't watch the context once it has connected.
	results := make(chan result)
	go func() {
		conn, err := openTunnel(ctx, config, target, port)
		select {
		case results <- result{conn, err}:
		case <-ctx.Done():
			if err == nil {
				_ = conn.Close()
			}
		}
	}()
	select {
	case r := <-results:
		return r.conn, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func openTunnel(ctx context.Context, config *rest.Config, target *url.URL, port int) (net.Conn, error) {
	session, err := upgrade(ctx, config, target)
	if err != nil {
		return nil, err
	}
	conn, err := openStreams(session, port)
	if err != nil {
		_ = session.Close()
	}
	return conn, err
}

// upgrade does as kubectl does. It tries a WebSocket, which most proxies pass on, and then SPDY, which servers before 1.31 need.
func upgrade(ctx context.Context, config *rest.Config, target *url.URL) (httpstream.Connection, error) {
	websocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(target, config)
	if err != nil {
		return nil, err
	}
	session, _, err := websocket.Dial(portforward.PortForwardProtocolV1Name)
	if !httpstream.IsUpgradeFailure(err) && !httpstream.IsHTTPSProxyError(err) {
		return session, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), nil)
	if err != nil {
		return nil, err
	}
	session, _, err = spdy.NegotiateStreaming(upgrader, &http.Client{Transport: transport}, request, portforward.PortForwardProtocolV1Name)
	return session, err
}

// openStreams puts a pipe in front of the data stream, which gives it deadlines.
func openStreams(session httpstream.Connection, port int) (net.Conn, error) {
	open := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, strconv.Itoa(port))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		stream, err := session.CreateStream(headers)
		if err != nil {
			return nil, fmt.Errorf("opening the %s stream: %w", kind, err)
		}
		return stream, nil
	}
	failure, err := open(corev1.StreamTypeError)
	if err != nil {
		return nil, err
	}
	_ = failure.Close() // only our direction, which carries nothing
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return nil, err
	}
	// However a copy ends, the user of the connection sees it closed.
	near, far := net.Pipe()
	go func() {
		_, _ = io.Copy(data, far)
		_ = data.Reset()
		_ = session.Close()
	}()
	go func() {
		_, _ = io.Copy(far, data)
		_ = far.Close()
	}()
	go func() {
		// kubelet writes here when nothing listens at the port, or no longer.
		if n, _ := io.Copy(io.Discard, failure); n > 0 {
			_ = far.Close()
		}
	}()
	return near, nil
}
