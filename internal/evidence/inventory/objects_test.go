package inventory

import (
	"encoding/base64"
	"errors"
	"strings"
	"testing"
)

func TestAServersErrorShowsNoToken(t *testing.T) {
	const token = "eyJhbGciOiJSUzI1NiJ9.eyJpc3MiOiJhIn0.c2lnbmF0dXJl"
	for _, quoted := range []string{token, base64.StdEncoding.EncodeToString([]byte(token))} {
		gap := listGap("things", "things", errors.New("conversion webhook failed for "+quoted))
		if gap.Cause == "" || strings.Contains(gap.Cause, quoted[len(quoted)-12:]) {
			t.Errorf("got %q", gap.Cause)
		}
	}
}
