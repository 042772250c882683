package claims

import (
	"bytes"
	"compress/gzip"
	"errors"
	"slices"
	"strings"
	"testing"
)

func pack(t *testing.T, text string) string {
	t.Helper()
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	if _, err := w.Write([]byte(text)); errors.Join(err, w.Close()) != nil {
		t.Fatal(err)
	}
	return packed.String()
}

func TestFindPacked(t *testing.T) {
	blank := func(n int) string { return strings.Repeat(" ", n) }
	whole := pack(t, bound+blank(2*window))
	for name, test := range map[string]struct{ value, problem string }{
		"plain":                    {bound, ""},
		"gzip":                     {pack(t, blank(99)+bound), ""},
		"gzip in base64":           {wrap(whole), ""},
		"base64 in gzip":           {pack(t, wrap(bound)), ""},
		"across two windows":       {pack(t, blank(2*window-len(bound)/2)+bound), ""},
		"cut short":                {whole[:len(whole)-20], "can't be unpacked"},
		"only looks packed":        {"H4sI " + bound, "can't be unpacked"},
		"unpacks beyond the bound": {whole + strings.Repeat(pack(t, blank(1<<20)), 1000), "more than 64 MiB"},
	} {
		got, err := FindPacked([]byte(test.value))
		if !slices.Equal(got, []Claims{boundClaims}) || (err == nil) != (test.problem == "") || err != nil && !strings.Contains(err.Error(), test.problem) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
