package audit

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
)

const (
	// maxLine leaves room for an event that carries a large list as its response.
	maxLine = 64 << 20
	// A file is given up after this many lines or bytes in a row without an event.
	maxIdleLines = 100_000
	maxIdleBytes = 2 * maxLine
)

var errNoEvents = errors.New("it has no audit events. They must be JSON, as the API server writes them, alone or inside a shipper's record")

// cursor is how far a file has been read, and what was found up to there.
type cursor struct {
	offset                          int64
	lines, events, damaged, firstAt int
	// idleLines and idleBytes have been read since the last event.
	idleLines, idleBytes int
	// unfinished is true if the last scan stopped before a line without its end.
	unfinished bool
}

// problem says why what was read is not complete.
func (c *cursor) problem() error {
	switch {
	case c.damaged == 0:
		return nil
	case c.events == 0:
		return errNoEvents
	}
	return fmt.Errorf("line %d is not an audit event (%d such lines in all)", c.firstAt, c.damaged)
}

// scan reads lines from the cursor on, and moves it past each that it has taken.
// A last line without its end that doesn't parse is still being written, and is left for the next time.
func (c *cursor) scan(ctx context.Context, r io.Reader, take func(*event) error) error {
	c.unfinished = false
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 256<<10), maxLine)
	lines.Split(wholeLines())
	for lines.Scan() {
		if c.lines%1024 == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		raw := lines.Bytes()
		ended := raw[len(raw)-1] == '\n'
		events, ok := []*event(nil), true
		if line := bytes.TrimSpace(raw); len(line) > 0 {
			events, ok = eventsIn(line, ended)
		}
		if c.unfinished = !ok && !ended; c.unfinished {
			break
		}
		if err := c.count(events, ok, len(raw), take); err != nil {
			return err
		}
		c.lines++
		c.offset += int64(len(raw))
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than %d MiB", c.lines+1, maxLine>>20)
	}
	return lines.Err()
}

// wholeLines splits into lines with their ends. Unlike bufio.ScanLines it looks at each
// byte once, however small the pieces in which a long line arrives.
func wholeLines() bufio.SplitFunc {
	searched := 0
	return func(data []byte, atEnd bool) (int, []byte, error) {
		end := len(data)
		if i := bytes.IndexByte(data[searched:], '\n'); i >= 0 {
			end = searched + i + 1
		} else if !atEnd || end == 0 {
			searched = end
			return 0, nil, nil
		}
		searched = 0
		return end, data[:end], nil
	}
}

func (c *cursor) count(events []*event, understood bool, size int, take func(*event) error) error {
	if len(events) > 0 {
		c.idleLines, c.idleBytes = 0, 0
	} else if c.idleLines, c.idleBytes = c.idleLines+1, c.idleBytes+size; c.idleLines > maxIdleLines || c.idleBytes > maxIdleBytes {
		return fmt.Errorf("it has %d lines or %d MiB in a row without an audit event. Check that this is the right file", maxIdleLines, maxIdleBytes>>20)
	}
	if !understood {
		if c.damaged++; c.damaged == 1 {
			c.firstAt = c.lines + 1
		}
	}
	for _, e := range events {
		if err := take(e); err != nil {
			return err
		}
		c.events++
	}
	return nil
}

// scanDocuments reads indented JSON, as `aws logs` and jq print it.
func (c *cursor) scanDocuments(ctx context.Context, r io.Reader, take func(*event) error) error {
	limited := &io.LimitedReader{R: r}
	documents := jsontext.NewDecoder(limited, lenient)
	for ctx.Err() == nil {
		limited.N = maxLine
		document, err := documents.ReadValue()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && limited.N == 0:
			return fmt.Errorf("it has a JSON document of over %d MiB: put each event on a line of its own, as `jq -c '.events[]'` does", maxLine>>20)
		case errors.Is(err, errBomb):
			return errBomb
		case err != nil:
			return fmt.Errorf("it is not valid JSON after byte %d", documents.InputOffset())
		}
		events, ok := eventsOf(document)
		if err := c.count(events, ok, len(document), take); err != nil {
			return err
		}
		c.lines += bytes.Count(document, []byte("\n")) + 1
	}
	return ctx.Err()
}
