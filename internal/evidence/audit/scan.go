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
	// maxNesting bounds how often JSON may be wrapped in JSON.
	maxNesting = 8
)

var errNoEvents = errors.New("it has no audit events. They must be JSON in UTF-8, as the API server writes them, alone or inside a shipper's record")

// cursor is how far a file has been read, and what was found up to there.
type cursor struct {
	offset                          int64
	lines, events, damaged, firstAt int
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
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 256<<10), maxLine)
	lines.Split(func(data []byte, atEnd bool) (int, []byte, error) {
		advance, _, err := bufio.ScanLines(data, atEnd)
		if advance == 0 {
			return 0, nil, err
		}
		return advance, data[:advance], nil
	})
	for lines.Scan() {
		if c.lines%1024 == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		raw := lines.Bytes()
		ended := raw[len(raw)-1] == '\n'
		if line := bytes.TrimSpace(raw); len(line) > 0 {
			events, ok := eventsIn(line, ended)
			if !ok && !ended {
				break
			}
			if err := c.count(events, ok, take); err != nil {
				return err
			}
		}
		c.lines++
		c.offset += int64(len(raw))
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than %d MiB", c.lines+1, maxLine>>20)
	}
	return lines.Err()
}

func (c *cursor) count(events []*event, understood bool, take func(*event) error) error {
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
		case err != nil:
			return fmt.Errorf("it is not valid JSON after byte %d", documents.InputOffset())
		}
		events, ok := unwrap(document, 0)
		if err := c.count(events, ok && len(events) > 0, take); err != nil {
			return err
		}
		c.lines += bytes.Count(document, []byte("\n")) + 1
	}
	return ctx.Err()
}

// eventsIn returns the events of a line, and whether all of it was understood.
func eventsIn(line []byte, ended bool) ([]*event, bool) {
	if e, ok := skim(line); ok && ended {
		return []*event{e}, true
	}
	if bytes.HasPrefix(line, eventStart) {
		e, ok := parseEvent(line)
		if !ok {
			return nil, false
		}
		return []*event{e}, true
	}
	events, ok := unwrap(withoutPrefix(line), 0)
	return events, ok && len(events) > 0
}

// withoutPrefix cuts what shippers and container runtimes put in front, such as a time stamp.
// A prefix with a quote in it is the rest of a line that was torn.
func withoutPrefix(line []byte) []byte {
	start := bytes.IndexByte(line, '{')
	if start < 0 || bytes.ContainsRune(line[:start], '"') || jsontext.Value(line).IsValid(lenient) {
		return line
	}
	return line[start:]
}

var idKey = []byte("auditID")

// unwrap finds the events in a JSON value: itself, its members, or the JSON in a string.
// It reports false if something in it has an audit id and is no event.
func unwrap(value []byte, depth int) (events []*event, understood bool) {
	if !bytes.Contains(value, idKey) {
		return nil, true
	}
	if depth > maxNesting || !jsontext.Value(value).IsValid(lenient) {
		return nil, false
	}
	if e, ok := parseEvent(value); ok {
		return []*event{e}, true
	}
	members := jsontext.NewDecoder(bytes.NewBuffer(value), lenient)
	opening, _ := members.ReadToken() // the value is valid
	if opening.Kind() == '"' {
		return unwrap(withoutPrefix(bytes.TrimSpace([]byte(opening.String()))), depth+1)
	}
	understood = true
	for members.PeekKind() != '}' && members.PeekKind() != ']' {
		// The key auditID itself gets here only in what is no event, and is not valid JSON.
		member, err := members.ReadValue()
		if err != nil {
			return events, false
		}
		found, ok := unwrap(member, depth+1)
		events, understood = append(events, found...), understood && ok
	}
	return events, understood
}
