package oidc

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3control"
	"github.com/go-jose/go-jose/v4"

	"issuer-migrate/pkg/issuer"
)

// These tests need no AWS. Those that do are in test/aws.

func testSite(t *testing.T) Site {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	store := issuer.Store{Bucket: "acme-oidc", Prefix: "prod", Region: "eu-west-1"}
	return Site{Issuer: store.URL(false), Store: store, Cluster: "prod.example.com", Keys: jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key, KeyID: "1", Algorithm: "ES256"}}}}
}

func TestFilesHoldNoPrivateKeyAndKeepTextAsText(t *testing.T) {
	s := testSite(t)
	s.Audiences = []string{"a\"${b}%{c}\\\n"}
	files, err := Files(s)
	if err != nil {
		t.Fatal(err)
	}
	if keys := string(files[issuer.KeysPath]); strings.Contains(keys, `"d"`) || !strings.Contains(keys, `"x"`) {
		t.Errorf("keys: %s", keys)
	}
	for _, want := range []string{`["amazonaws.com", "a\"$${b}%%{c}\\\u000a", "sts.amazonaws.com"]`, "= var.existing_bucket_policies"} {
		if !strings.Contains(string(files["main.tf"]), want) {
			t.Errorf("no %s in\n%s", want, files["main.tf"])
		}
	}
	if strings.Contains(string(files["main.tf"]), "aws_s3_bucket_public_access_block") {
		t.Error("the Terraform loosens Block Public Access without consent")
	}

	s.Issuer, s.CreateBucket = "https://oidc.example.com", true
	files, err = Files(s)
	if err != nil || files[policyFile] != nil || strings.Contains(string(files["main.tf"]), "policy") {
		t.Errorf("behind a CDN: %v\n%s", err, files["main.tf"])
	}
}

func TestFilesRefuseBadSites(t *testing.T) {
	for want, change := range map[string]func(*Site){
		"discovery bucket": func(s *Site) { s.Store.Bucket = "a.b.c" },
		`"a/../b"`:         func(s *Site) { s.Store.Prefix = "a/../b" },
		`"${aws:userid}"`:  func(s *Site) { s.Store.Prefix = "${aws:userid}" },
		"--bucket-region":  func(s *Site) { s.Store.Region = "" },
		":8443":            func(s *Site) { s.Issuer = "https://oidc.example.com:8443" },
		"trailing slash":   func(s *Site) { s.Issuer += "/" },
		"no signing key":   func(s *Site) { s.Keys.Keys = nil },
		"no public half":   func(s *Site) { s.Keys.Keys[0].Key = []byte("secret") },
		"private keys":     func(s *Site) { s.StateStores = []string{"gs://acme-oidc", "s3://acme-oidc/other"} },
	} {
		s := testSite(t)
		change(&s)
		if _, err := Files(s); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %s, got %v", want, err)
		}
	}
}

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestServedHasTheLimitsOfSTS(t *testing.T) {
	s := testSite(t)
	documents, err := s.documents()
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		delay    time.Duration // of each document
		redirect bool
		want     issuer.Result
	}{
		"in time":    {delay: 2400 * time.Millisecond, want: issuer.Pass},
		"too slow":   {delay: 2600 * time.Millisecond, want: issuer.Unknown},
		"redirected": {redirect: true, want: issuer.Fail},
	} {
		synctest.Test(t, func(t *testing.T) {
			client := New(aws.Config{HTTPClient: &http.Client{Transport: transport(func(r *http.Request) (*http.Response, error) {
				time.Sleep(c.delay)
				w := httptest.NewRecorder()
				if c.redirect && r.URL.RawQuery == "" {
					http.Redirect(w, r, r.URL.String()+"?moved", http.StatusFound)
				}
				_, _ = w.Write(documents[strings.TrimPrefix(r.URL.Path, "/prod/")])
				response := w.Result()
				response.Request = r
				return response, r.Context().Err()
			})}}, Options{}).Prover
			if got := client.Served(t.Context(), s.Issuer, s.Keys)[0]; got.Result != c.want {
				t.Errorf("%s: %+v", name, got)
			}
		})
	}
}

func TestS3ControlEndpoints(t *testing.T) {
	for _, c := range []struct {
		endpoint *string
		want     string
	}{
		{nil, "https://123456789012.s3-control.eu-west-1.amazonaws.com"},
		{aws.String("https://control.example.com"), "https://123456789012.control.example.com"},
		{aws.String("http://localhost:4566"), "http://localhost:4566"},
	} {
		got, err := controlEndpoints{}.ResolveEndpoint(t.Context(), s3control.EndpointParameters{
			Region: aws.String("eu-west-1"), AccountId: aws.String("123456789012"), RequiresAccountId: aws.Bool(true), Endpoint: c.endpoint,
		})
		if err != nil || got.URI.String() != c.want {
			t.Errorf("got %s, %v; want %s", got.URI.String(), err, c.want)
		}
	}
}
