package awsfront

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

// issuerDouble answers every request with its status and text.
type issuerDouble struct {
	status int
	text   string
}

func (i *issuerDouble) RoundTrip(*http.Request) (*http.Response, error) {
	answer := httptest.NewRecorder()
	reply(answer, i.status, "application/json", i.text)
	return answer.Result(), nil
}

func TestSTSKeepsKeysForTheSetTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		issuer := &issuerDouble{}
		client := New(Config{Client: &http.Client{Transport: issuer}, KeyCache: time.Minute}).config.Client
		for i, step := range []struct {
			after  time.Duration
			served issuerDouble
			want   string
		}{
			{0, issuerDouble{http.StatusForbidden, "denied"}, "denied"},
			{0, issuerDouble{http.StatusOK, "old"}, "old"},
			{59 * time.Second, issuerDouble{http.StatusOK, "new"}, "old"},
			{time.Second, issuerDouble{http.StatusOK, "new"}, "new"},
		} {
			time.Sleep(step.after)
			*issuer = step.served
			response, err := client.Get("https://issuer.example/jwks")
			if err != nil {
				t.Fatal(err)
			}
			got, err := io.ReadAll(response.Body)
			_ = response.Body.Close()
			if err != nil || string(got) != step.want {
				t.Errorf("step %d: got %q and %v, want %q", i, got, err, step.want)
			}
		}
	})
}
