package audit

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"io"
	"regexp"
	"slices"
)

// maxNesting bounds how often JSON may be wrapped in JSON.
const maxNesting = 12

var (
	idKey       = []byte("auditID")
	receivedKey = []byte("requestReceivedTimestamp")
	// chatter matches the start of what stands between events: the API server's own
	// lines, where the audit log goes to standard output, and CloudWatch's test record.
	chatter = regexp.MustCompile(`\b[IWEF]\d{4} \d\d:\d\d:\d\d\.\d+ +\d+ [\w.-]+:\d+\]|\bTrace\[\d+\]:|\bFlag --[\w-]+ has been deprecated|^\{"ts":[\d.]+,"caller":|^\{"messageType":"CONTROL_MESSAGE"`)
)

// isChatter reports whether a text is known not to be an event, nor a piece of one.
func isChatter(text []byte) bool {
	return chatter.Match(text[:min(len(text), headSize)]) && !bytes.Contains(text, receivedKey) && !bytes.Contains(text, eventStart)
}

// eventsIn returns the events of a line, and whether all of it was understood.
func eventsIn(line []byte, ended bool) ([]*event, bool) {
	if e, ok := skim(line); ok && ended {
		return []*event{e}, true
	}
	if bytes.HasPrefix(line, eventStart) {
		if e, ok := parseShipped(line); ok {
			return []*event{e}, true
		}
	}
	if line[0] != '{' && isChatter(line) {
		return nil, true
	}
	return unwrapEach(withoutPrefix(line), eventsOf)
}

// eventsOf returns the events in one record of a shipper. One that has none is not understood.
func eventsOf(record []byte) ([]*event, bool) {
	if isChatter(record) {
		return nil, true
	}
	events, ok := unwrap(record, 0)
	// The shipper may have moved the annotations out of the event.
	markLost := bytes.Contains(record, []byte(staleWords)) && !slices.ContainsFunc(events, func(e *event) bool { return e.Annotations.Stale != "" })
	return events, ok && len(events) > 0 && !markLost
}

// withoutPrefix cuts what shippers and container runtimes put in front, such as a time stamp.
// A prefix with a quote in it is the rest of a line that was torn.
func withoutPrefix(line []byte) []byte {
	start := bytes.IndexByte(line, '{')
	if start <= 0 || bytes.ContainsRune(line[:start], '"') || jsontext.Value(line).IsValid(lenient) {
		return line
	}
	return line[start:]
}

// unwrapEach reads JSON values that follow one another, as Firehose joins them.
func unwrapEach(text []byte, read func(value []byte) ([]*event, bool)) (events []*event, understood bool) {
	for values := jsontext.NewDecoder(bytes.NewBuffer(text), lenient); ; {
		value, err := values.ReadValue()
		if err != nil {
			return events, errors.Is(err, io.EOF)
		}
		found, ok := read(value)
		if events = append(events, found...); !ok {
			return events, false
		}
	}
}

// unwrap finds the events in a valid JSON value: itself, its members, or the JSON in a string.
// It reports false if something in it has an audit id and is no event.
func unwrap(value []byte, depth int) (events []*event, understood bool) {
	if !bytes.Contains(value, idKey) {
		return nil, true
	}
	if depth > maxNesting {
		return nil, false
	}
	if e, ok := parseShipped(value); ok {
		return []*event{e}, true
	}
	deeper := func(inner []byte) ([]*event, bool) { return unwrap(inner, depth+1) }
	members := jsontext.NewDecoder(bytes.NewBuffer(value), lenient)
	opening, _ := members.ReadToken() // the value is valid
	if opening.Kind() == '"' {
		text := bytes.TrimSpace([]byte(opening.String()))
		if isChatter(text) {
			return nil, true
		}
		// The key auditID itself gets here only in what is no event, and is not valid JSON.
		return unwrapEach(withoutPrefix(text), deeper)
	}
	understood = true
	for members.PeekKind() != '}' && members.PeekKind() != ']' {
		member, err := members.ReadValue()
		if err != nil {
			return events, false
		}
		found, ok := deeper(member)
		events, understood = append(events, found...), understood && ok
	}
	return events, understood
}
