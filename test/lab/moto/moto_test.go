package moto

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"
)

func TestAnOpenPortIsNoAnswer(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()

	s := &Server{URL: "http://" + listener.Addr().String()}
	if err := s.await(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("await gives %v, though nothing answered", err)
	}
}
