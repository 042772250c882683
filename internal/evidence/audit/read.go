package audit

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"issuer-migrate/internal/evidence/claims"
)

// maxLine leaves room for an event that carries a large list as its response.
const maxLine = 64 << 20

// Read streams files of JSON lines, plain or gzipped, in any order. With an
// error it also returns what it could read: that much is true, but not complete.
func Read(ctx context.Context, paths []string) (Log, error) {
	t := newTally()
	var errs []error
	for _, path := range paths {
		if err := t.readFile(ctx, path); err != nil {
			errs = append(errs, fmt.Errorf("audit log %s: %w", path, err))
		}
	}
	return t.log(), errors.Join(errs...)
}

func (t *tally) readFile(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return errors.Unwrap(err) // the caller names the file
	}
	defer func() { _ = file.Close() }()
	return t.read(ctx, file)
}

func (t *tally) read(ctx context.Context, r io.Reader) error {
	buffered := bufio.NewReader(r)
	r = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return err
		}
		r = unzipped
	}
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 64<<10), maxLine)
	var number, events, damaged, firstDamaged int
	for lines.Scan() {
		if number++; number%1024 == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(line) == 0 {
			continue
		}
		e, ok := decode(line)
		if !ok {
			if damaged++; damaged == 1 {
				firstDamaged = number
			}
			continue
		}
		events++
		if err := t.add(&e); err != nil {
			return err
		}
	}
	switch {
	case lines.Err() != nil:
		return fmt.Errorf("after line %d: %w", number, lines.Err())
	case damaged == 0:
		return nil
	case events == 0:
		return errors.New("it has no audit events: pass the API server's own log, one JSON event to a line")
	case firstDamaged == number:
		return nil // the last line of a log that is still being written
	}
	return fmt.Errorf("line %d is not an audit event (%d such lines in all)", firstDamaged, damaged)
}

// decode reports whether the line is an event. It leaves the event empty, and
// saves the cost of decoding, if no service account can be involved.
func decode(line []byte) (e event, ok bool) {
	if !bytes.Contains(line, []byte(claims.UserPrefix)) && !bytes.Contains(line, []byte("issued-credential-id")) {
		return e, line[0] == '{' && bytes.Contains(line, []byte(`"auditID"`))
	}
	err := json.Unmarshal(line, &e)
	return e, err == nil && e.AuditID != "" && !e.Received.IsZero()
}
