package main

import (
	"crypto/x509"
	"os"
	"os/exec"
	"testing"
)

// The image holds nothing but the program, and the watch fetches https URLs from it.
func TestItTrustsTheUsualAuthoritiesOnAMachineWithNone(t *testing.T) {
	if os.Getenv("SSL_CERT_FILE") == os.DevNull {
		if roots, err := x509.SystemCertPool(); err != nil || roots.Equal(x509.NewCertPool()) {
			t.Errorf("no authority is trusted: %v", err)
		}
		return
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	again := exec.CommandContext(t.Context(), self, "-test.run=^"+t.Name()+"$")
	again.Env = append(os.Environ(), "SSL_CERT_FILE="+os.DevNull, "SSL_CERT_DIR="+t.TempDir())
	if out, err := again.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
