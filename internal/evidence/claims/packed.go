package claims

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"

	"github.com/go-jose/go-jose/v4"
)

const (
	// maxUnpacked is several times the largest Helm release that fits into a Secret.
	maxUnpacked = 64 << 20
	// Unpacked data is searched in windows, which overlap by more than a token has.
	window  = 512 << 10
	overlap = 32 << 10
)

// ErrTooLarge is returned for a value that is not unpacked to its end.
var ErrTooLarge = fmt.Errorf("it unpacks to more than %d MiB", maxUnpacked>>20)

// How gzip starts, as it is and in base64.
var gzipStart, wrappedGzipStart = []byte("\x1f\x8b\x08"), []byte("H4sI")

// FindPacked is Find for a value that may be gzipped, or be gzipped and then in
// base64 as Helm's releases are. With an error it returns what it found before.
func FindPacked(value []byte, keys ...jose.JSONWebKey) ([]Claims, error) {
	var packed io.Reader = bytes.NewReader(value)
	switch {
	case bytes.HasPrefix(value, wrappedGzipStart):
		packed = base64.NewDecoder(base64.StdEncoding, packed)
	case !bytes.HasPrefix(value, gzipStart):
		return Find(value, keys...), nil
	}
	found := set{keys: keys}
	found.search(value) // it may only look packed
	err := found.searchGzip(packed)
	if err != nil && !errors.Is(err, ErrTooLarge) {
		err = fmt.Errorf("it can't be unpacked: %w", err)
	}
	return found.claims, err
}

func (s *set) searchGzip(packed io.Reader) error {
	unpacked, err := gzip.NewReader(packed)
	if err != nil {
		return err
	}
	var text bytes.Buffer
	for total := int64(0); total <= maxUnpacked; {
		n, err := text.ReadFrom(io.LimitReader(unpacked, window))
		s.search(text.Bytes())
		if err != nil || n < window {
			return err
		}
		total += n
		text.Next(text.Len() - overlap)
	}
	return ErrTooLarge
}
