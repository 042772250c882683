// Package moto runs the AWS emulator moto on a loopback port, with the corrections that kOps needs.
package moto

import (
	"context"
	_ "embed" // for the corrections
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"issuer-migrate/internal/testcluster/port"
)

//go:embed sitecustomize.py
var corrections []byte

// Server is a running moto.
type Server struct {
	// URL is the endpoint of every AWS service.
	URL string

	process *os.Process
	exited  chan struct{}
}

// Start runs moto_server from PATH and waits until it answers. The context bounds only that wait.
// The request log goes to log, which may be nil.
func Start(ctx context.Context, log io.Writer) (*Server, error) {
	program, err := exec.LookPath("moto_server")
	if err != nil {
		return nil, errors.New("moto_server is not on PATH: run `make tools`, and run the tests through make")
	}
	dir, err := os.MkdirTemp("", "moto-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := os.WriteFile(filepath.Join(dir, "sitecustomize.py"), corrections, 0o600); err != nil {
		return nil, err
	}
	const host = "127.0.0.1"
	number, release, err := port.Reserve(host)
	if err != nil {
		return nil, err
	}
	defer release() // once it answers, the port is its own

	cmd := exec.Command(program, "--host", host, "--port", strconv.Itoa(number))
	cmd.Env = append(os.Environ(), "PYTHONPATH="+dir, "AWS_EC2_METADATA_DISABLED=true")
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting moto: %w", err)
	}
	s := &Server{URL: fmt.Sprintf("http://%s:%d", host, number), process: cmd.Process, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // it only ends by being killed
		close(s.exited)
	}()
	if err := s.await(ctx); err != nil {
		s.Stop()
		return nil, err
	}
	return s, nil
}

// Stop ends the server and waits for it.
func (s *Server) Stop() {
	_ = s.process.Kill()
	<-s.exited
}

// await waits for an answer, which shows that Python has read the corrections.
func (s *Server) await(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.URL+"/moto-api/config", nil)
	if err != nil {
		return err
	}
	for {
		if response, err := http.DefaultClient.Do(request); err == nil {
			return response.Body.Close()
		}
		select {
		case <-s.exited:
			return errors.New("moto_server exited before it answered: see its log")
		case <-ctx.Done():
			return fmt.Errorf("waiting for moto to answer at %s: %w", s.URL, ctx.Err())
		case <-time.After(50 * time.Millisecond):
		}
	}
}
