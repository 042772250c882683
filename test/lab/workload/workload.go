// Package workload is what the programs in the lab's pods share: calling the API with a token,
// and reporting each outcome to the lab, where the counts outlive the pods.
// It uses only the standard library, which keeps their images small.
package workload

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// Where a pod finds its credentials, and the lab.
const (
	TokenFile = "/var/run/secrets/kubernetes.io/serviceaccount/token"
	CAFile    = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"
	LabURL    = "http://172.20.0.1:8080"
)

// Outcome is what became of a request.
type Outcome string

// The outcomes.
const (
	Accepted Outcome = "accepted"
	Rejected Outcome = "rejected"
	Failed   Outcome = "failed" // no verdict on the token
)

// Report adds an outcome to a workload's count. It keeps trying, because a lost rejection would make a test pass.
func Report(name string, outcome Outcome) {
	for {
		response, err := http.Post(LabURL+"/report/"+url.PathEscape(name)+"/"+string(outcome), "", nil)
		if err == nil {
			_ = response.Body.Close()
			return
		}
		log.Printf("reporting to the lab: %v", err)
		time.Sleep(100 * time.Millisecond)
	}
}

// API calls the Kubernetes API, and counts the outcomes under Name.
type API struct {
	Name, Server string
	CA           []byte
	// Client makes a new connection for each request, so that every API server gets its share.
	Client *http.Client
}

// New returns an API for a server and its CA in PEM.
func New(name, server string, ca []byte) *API {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	return &API{Name: name, Server: server, CA: ca, Client: &http.Client{
		Timeout: 5 * time.Second,
		Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{
			RootCAs: roots, CurvePreferences: []tls.CurveID{tls.X25519}, // the cheapest handshake
		}},
	}}
}

// InCluster returns an API set up as client-go's in-cluster configuration is.
func InCluster(name string) (*API, error) {
	ca, err := os.ReadFile(CAFile)
	host := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	return New(name, "https://"+host, ca), err
}

// Ping makes a request that any account may make.
func (a *API) Ping(token string) Outcome {
	outcome, _ := a.Do(http.MethodGet, "/api", token, nil)
	return outcome
}

// Do makes a request and reports its outcome. It returns the body of a successful answer, or nil.
func (a *API) Do(method, path, token string, body []byte) (Outcome, []byte) {
	status, answer, err := a.do(method, path, token, body)
	outcome := Accepted
	switch {
	case status == http.StatusUnauthorized:
		outcome, err = Rejected, errors.New(http.StatusText(status))
	case err != nil:
		outcome = Failed
	case status >= http.StatusInternalServerError, status == http.StatusTooManyRequests:
		outcome, err = Failed, fmt.Errorf("status %d", status)
	case status >= http.StatusMultipleChoices:
		err = fmt.Errorf("status %d", status)
	}
	Report(a.Name, outcome)
	if err != nil {
		log.Printf("%s %s: %v", method, path, err)
		return outcome, nil
	}
	return outcome, answer
}

func (a *API) do(method, path, token string, body []byte) (int, []byte, error) {
	request, err := http.NewRequest(method, a.Server+path, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", a.Name)
	response, err := a.Client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	return response.StatusCode, answer, err
}

// Every calls step at once and then at the interval, until it fails or the pod is told to stop.
// A step that has begun is finished, so its outcome is reported.
func Every(interval time.Duration, step func() error) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		if err := step(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
	return nil
}

// ReadToken returns the token in a file.
func ReadToken(path string) (string, error) {
	token, err := os.ReadFile(path)
	return string(bytes.TrimSpace(token)), err
}
