// Package waiverfile reads waivers from a file that can be reviewed in Git.
package waiverfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/english"
	"issuer-migrate/internal/manifest/yamledit"
	"issuer-migrate/pkg/issuer"
)

// The waivers that are used go into the record, which must stay small.
const (
	maxSize    = 256 << 10
	maxWaivers = 200
	maxReason  = 300
	// maxKeys bounds the decoder, which compares each key of a mapping with every other.
	maxKeys = 10
)

const example = "Write a list under `waivers:`, each item with check, stage, reason and, if you like, subject"

type document struct{ Waivers []entry }

type entry struct {
	Check, Stage, Reason string
	// Subject is a node, so that one left empty doesn't pass for none, and waive the whole check.
	Subject yaml.Node
}

// Read returns the waivers in a file. An empty file has none.
func Read(path string) ([]issuer.Waiver, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }() // only read
	data, err := io.ReadAll(io.LimitReader(f, maxSize+1))
	if err != nil {
		return nil, err
	}
	waivers, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return waivers, nil
}

func parse(data []byte) ([]issuer.Waiver, error) {
	if len(data) > maxSize {
		return nil, fmt.Errorf("it is larger than %d KiB. Use patterns, such as shop/*", maxSize>>10)
	}
	if err := checkShape(data); err != nil {
		return nil, err
	}
	var entries []entry
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	// A misspelt subject would otherwise waive the whole check.
	decoder.KnownFields(true)
	for {
		var file document
		if err := decoder.Decode(&file); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, invalid(err)
		}
		entries = append(entries, file.Waivers...)
	}
	if len(entries) > maxWaivers {
		return nil, fmt.Errorf("it has %d waivers, and the limit is %d. Use patterns, such as shop/*", len(entries), maxWaivers)
	}
	waivers := make([]issuer.Waiver, len(entries))
	for i, e := range entries {
		var err error
		if waivers[i], err = e.waiver(); err != nil {
			return nil, fmt.Errorf("waiver %d: %w", i+1, err)
		}
	}
	return waivers, nil
}

// checkShape refuses mappings that are far too large for a waiver, before they are decoded.
func checkShape(data []byte) error {
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var root yaml.Node
		if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return invalid(err)
		}
		if n := yamledit.Find(&root, func(n *yaml.Node) bool { return n.Kind == yaml.MappingNode && len(n.Content) > 2*maxKeys }); n != nil {
			return fmt.Errorf("line %d: a mapping has more than %d keys. %s", n.Line, maxKeys, example)
		}
	}
}

// invalid gives the decoder's first complaint, which may quote the file.
func invalid(err error) error {
	cause := err.Error()
	if all, ok := errors.AsType[*yaml.TypeError](err); ok {
		cause = all.Errors[0]
	}
	return fmt.Errorf("%s. %s", strings.Trim(strconv.Quote(cause), `"`), example)
}

func (e entry) waiver() (issuer.Waiver, error) {
	text := e.Check
	if !e.Subject.IsZero() {
		var subject string
		if err := e.Subject.Decode(&subject); err != nil || subject == "" || strings.ContainsFunc(subject, english.IsControl) {
			return issuer.Waiver{}, fmt.Errorf("line %d: the subject is one name or pattern, as in shop/*. Leave it out to waive the whole check", e.Subject.Line)
		}
		text += "=" + subject
	}
	w, err := issuer.ParseWaiver(text)
	if err != nil {
		return w, err
	}
	switch w.Reason = strings.Join(strings.Fields(e.Reason), " "); {
	case w.ID == check.DropRetry:
		return w, errors.New("drop.retry can't be waived in a file, where it would let a pipeline repeat a failed drop for ever. Give --waive drop.retry once")
	case w.Reason == "":
		return w, fmt.Errorf("%s has no reason. %s", w, example)
	case e.Stage == "":
		return w, fmt.Errorf("%s has no stage. %s", w, example)
	}
	if w.Stage, err = issuer.ParseStage(e.Stage); err != nil {
		return w, err
	}
	return w, CheckReason(w.Reason)
}

// CheckReason refuses a reason that is too long for the record, or that could forge a line of a report.
func CheckReason(reason string) error {
	if i := strings.IndexFunc(reason, english.IsControl); i >= 0 {
		r, _ := utf8.DecodeRuneInString(reason[i:])
		return fmt.Errorf("the reason has the control character %+q. Write it as one line of plain text", r)
	}
	if n := utf8.RuneCountInString(reason); n > maxReason {
		return fmt.Errorf("the reason has %d characters, and the limit is %d. Name the ticket that has the rest", n, maxReason)
	}
	return nil
}
