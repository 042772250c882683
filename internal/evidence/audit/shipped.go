package audit

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// Audit logs shrink 10 to 50 times. A gzip file may grow by maxUnzipped, after its first unzippedSlack bytes.
	maxUnzipped   = 200
	unzippedSlack = 16 << 20
	// maxRefused is how many files of a folder may be refused before the rest is left unread.
	maxRefused = 5
)

var errBomb = fmt.Errorf("it unzips to over %d times its size, which no audit log does. If it is one, unzip it first", maxUnzipped)

// shippedFile is what is remembered of a file or a pipe of the user's.
type shippedFile struct {
	cursor
	info fs.FileInfo
	// head is the start of a file of plain lines, which can be read on from the cursor.
	head string
	err  error
}

// readPath reads a file, a pipe, or every file below a folder.
func (r *Reader) readPath(ctx context.Context, path string) error {
	if pipe := r.shipped[path]; pipe != nil && !pipe.info.Mode().IsRegular() {
		return pipe.result() // it can't be read twice
	}
	info, err := os.Stat(path)
	if err != nil {
		return errors.Unwrap(err) // the caller names the file
	}
	if !info.IsDir() {
		return r.readFile(ctx, path, info).result()
	}
	events := 0
	var errs []error
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch hidden := name != "." && strings.HasPrefix(entry.Name(), "."); {
		case err != nil:
			return err
		case hidden && entry.IsDir():
			return fs.SkipDir
		// CloudWatch leaves a file of that name beside each export.
		case hidden || entry.IsDir() || entry.Name() == "aws-logs-write-test":
			return nil
		}
		full := filepath.Join(path, name)
		info, err := os.Stat(full)
		if err != nil {
			return err
		}
		if !info.Mode().IsRegular() {
			return fmt.Errorf("%q is not a plain file: pass it by itself", name)
		}
		file := r.readFile(ctx, full, info)
		if events += file.events; file.err != nil {
			errs = append(errs, fmt.Errorf("%q: %w", name, file.err))
		}
		if len(errs) == maxRefused {
			return errors.New("the rest of the folder was not read")
		}
		return ctx.Err()
	})
	if err = errors.Join(append(errs, err)...); err == nil && events == 0 {
		return errNoEvents
	}
	return err
}

func (f *shippedFile) result() error {
	switch {
	case f.err == nil && f.offset == 0 && f.events == 0 && f.info.Size() == 0:
		return errors.New("it is empty")
	case f.err == nil && f.events == 0:
		return errNoEvents
	}
	return f.err
}

func (r *Reader) readFile(ctx context.Context, path string, info fs.FileInfo) *shippedFile {
	f := r.shipped[path]
	if f == nil {
		f = &shippedFile{}
		r.shipped[path] = f
	} else if f.err == nil && os.SameFile(f.info, info) && f.info.Size() == info.Size() && f.info.ModTime().Equal(info.ModTime()) {
		return f
	}
	f.info = info
	f.err = f.read(ctx, path, func(e *event) error {
		_, err := r.tally.add(e, signature{})
		return err
	})
	if f.err == nil {
		f.err = f.problem()
	}
	// Nothing tells a line that is being written from one that was cut off.
	if f.err == nil && f.unfinished {
		f.err = fmt.Errorf("it ends in the middle of line %d, or that line is not an audit event. If it was copied while being written, remove the line", f.lines+1)
	}
	return f
}

func (f *shippedFile) read(ctx context.Context, path string, take func(*event) error) error {
	file, err := os.Open(path)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer func() { _ = file.Close() }()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })() // a pipe may never end

	text := bufio.NewReader(file)
	head, _ := text.Peek(headSize) // an error comes again with the next read
	if f.head != "" && f.head == string(head) && f.offset <= f.info.Size() {
		if _, err := file.Seek(f.offset, io.SeekStart); err != nil {
			return err
		}
		return f.scan(ctx, file, take)
	}
	f.cursor, f.head = cursor{}, string(head)
	if isGzip(head) {
		zipped := &countingReader{Reader: text}
		unzipped, err := gzip.NewReader(zipped)
		if err != nil {
			return err
		}
		f.head, text = "", bufio.NewReader(&boundedReader{countingReader{Reader: unzipped}, zipped})
	}
	// The decoder changes a text only if that has a byte order mark. Offsets are then not the file's.
	text = bufio.NewReader(transform.NewReader(text, unicode.BOMOverride(transform.Nop)))
	if head, _ = text.Peek(headSize); string(head) != f.head {
		f.head = ""
	}
	line, _, _ := bytes.Cut(bytes.TrimSpace(head), []byte("\n"))
	if line = bytes.TrimSpace(line); string(line) != "{" && string(line) != "[" {
		return f.scan(ctx, text, take)
	}
	f.head = ""
	return f.scanDocuments(ctx, text, take)
}

type countingReader struct {
	io.Reader
	count int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count += int64(n)
	return n, err
}

// boundedReader reads what is unzipped from zipped, and fails once that is out of all proportion.
type boundedReader struct {
	unzipped countingReader
	zipped   *countingReader
}

func (r *boundedReader) Read(p []byte) (int, error) {
	if r.unzipped.count > unzippedSlack+maxUnzipped*r.zipped.count {
		return 0, errBomb
	}
	return r.unzipped.Read(p)
}

func isGzip(head []byte) bool {
	return bytes.HasPrefix(head, []byte("\x1f\x8b"))
}
