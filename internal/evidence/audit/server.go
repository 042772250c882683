package audit

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/sleep"
)

// Server is a running API server that keeps a log.
type Server struct {
	ID, Node string
	// Signer and Key are the issuer and the kid that the process has signed with since it Started. Each is zero if not known.
	Signer, Key string
	Started     time.Time
	// LongestWatch is the life of a watch that asks for none.
	LongestWatch time.Duration
	Policy       *Policy
	// Path is that of the log, in Files. Files that were rotated before Horizon are not read.
	Files   Files
	Path    string
	Horizon time.Time
}

// Files is the log folder of a server's machine.
type Files interface {
	// List returns the names in a folder.
	List(ctx context.Context, folder string) ([]string, error)
	// Open returns up to length bytes of a file from an offset on, or all with a
	// length of 0, and the size of the whole file. At or past its end there are none.
	Open(ctx context.Context, name string, offset, length int64) (body io.ReadCloser, size int64, err error)
}

const (
	// headSize is enough of a file to have the id of its first event, by which it is known under any name.
	headSize = 256
	// maxHistory bounds the rotated files that are read of one server in one look.
	maxHistory = 4 << 30
	// tries is how often a look reads a log before it gives up. The pause doubles.
	tries, firstPause = 3, 500 * time.Millisecond
	// maxWatches bounds what is kept under a policy that logs the end of a watch and not its start.
	maxWatches = 200_000
	// rotatedFormat is the time, in UTC, that the API server puts into the name of a rotated file.
	rotatedFormat = "2006-01-02T15-04-05.000"
)

// serverFile is one file of a server's log.
type serverFile struct {
	cursor
	// last is its last interval, and broken the number of damaged lines before that.
	last   interval
	broken int
	// name is set once the file has been rotated and read to its end.
	name string
}

// watch is a watch of which the start or the end was seen, and not both. The end has no use.
type watch struct {
	use     *Use
	opened  time.Time
	timeout time.Duration
}

// serverLog is what is remembered of one server's log.
type serverLog struct {
	tally  *tally
	server Server
	// files are by their head. current is the one that the server writes to.
	files   map[string]*serverFile
	current *serverFile
	// skipped has the names of the rotated files that are left unread.
	skipped map[string]bool
	watches map[uint64]watch
	counted map[int64]int
	// ages are by token, as the server counts: by its id, or else by its pod.
	ages     map[[2]string]ages
	failures int
}

func newServerLog(t *tally) *serverLog {
	return &serverLog{
		tally: t, files: map[string]*serverFile{}, skipped: map[string]bool{},
		watches: map[uint64]watch{}, counted: map[int64]int{}, ages: map[[2]string]ages{},
	}
}

func (s *serverLog) update(ctx context.Context, server Server) Coverage {
	s.server = server
	c := Coverage{Server: server.ID, Node: server.Node, Started: server.Started, Policy: server.Policy}
	for try := range tries {
		if c.Err = s.read(ctx); !c.Failing() || try == tries-1 || sleep.For(ctx, firstPause<<try) != nil {
			break
		}
	}
	var all []interval
	for _, file := range s.files {
		all = append(all, file.last)
		if c.Err == nil && file == s.current && file.broken != file.damaged {
			c.Err = file.problem() // the next whole event starts a new interval
		}
	}
	last := lastUnbroken(all)
	if s.failures++; c.Err == nil {
		s.failures = 0
	}
	c.Since, c.Until, c.Counted, c.Failures = last.since, last.until, maps.Clone(s.counted), s.failures
	return c
}

func (s *serverLog) read(ctx context.Context) error {
	if err := s.readRotated(ctx); err != nil {
		return err
	}
	var err error
	if s.current, err = s.readFile(ctx, s.server.Path); err != nil {
		return err
	}
	// The file may have been rotated between the listing and its reading.
	return s.readRotated(ctx)
}

// rotatedAt reads NAME-TIME.EXT, with or without .gz, where the log is NAME.EXT.
func (s *serverLog) rotatedAt(name string) (time.Time, bool) {
	base, extension := path.Base(s.server.Path), path.Ext(s.server.Path)
	stamp, ok := strings.CutPrefix(strings.TrimSuffix(name, ".gz"), strings.TrimSuffix(base, extension)+"-")
	at, err := time.Parse(rotatedFormat, strings.TrimSuffix(stamp, extension))
	return at, ok && err == nil
}

// readRotated reads, oldest first, the rotated files that it hasn't.
func (s *serverLog) readRotated(ctx context.Context) error {
	folder := path.Dir(s.server.Path)
	names, err := s.server.Files.List(ctx, folder)
	if err != nil {
		return err
	}
	slices.Sort(names)
	done := maps.Clone(s.skipped)
	for _, file := range s.files {
		done[file.name] = true
	}
	var wanted []string
	var total int64
	for _, name := range slices.Backward(names) {
		at, rotated := s.rotatedAt(name)
		plain := strings.TrimSuffix(name, ".gz")
		// While a file is being compressed, both forms exist.
		if !rotated || done[plain] || name != plain && slices.Contains(names, plain) {
			continue
		}
		if at.Before(s.server.Horizon) || total > maxHistory {
			s.skipped[plain] = true
			continue
		}
		_, size, err := s.head(ctx, path.Join(folder, name))
		if err != nil {
			return err
		}
		wanted, total = append(wanted, name), total+size
	}
	for _, name := range slices.Backward(wanted) {
		file, err := s.readFile(ctx, path.Join(folder, name))
		if err != nil {
			return err
		}
		if file == nil {
			continue
		}
		file.name = strings.TrimSuffix(name, ".gz")
		if at, _ := s.rotatedAt(name); file.broken == file.damaged {
			file.last.joins = at.Add(rotationLag)
		}
	}
	return nil
}

// head returns the start of a file's text, or "" if there is not that much yet.
func (s *serverLog) head(ctx context.Context, name string) (head string, size int64, err error) {
	length := int64(headSize)
	if path.Ext(name) == ".gz" {
		length = 16 << 10
	}
	body, size, err := s.server.Files.Open(ctx, name, 0, length)
	if err != nil {
		return "", 0, err
	}
	defer func() { _ = body.Close() }()
	text, err := textOf(name, body, 0)
	if err != nil {
		return "", 0, err
	}
	start, err := io.ReadAll(io.LimitReader(text, headSize))
	if len(start) < headSize {
		return "", size, err
	}
	return string(start), size, nil
}

// textOf unpacks a compressed file, which can't be opened at an offset, and skips to there.
func textOf(name string, body io.Reader, offset int64) (io.Reader, error) {
	if path.Ext(name) != ".gz" {
		return body, nil
	}
	text, err := gzip.NewReader(body)
	if err == nil {
		_, err = io.CopyN(io.Discard, text, offset)
	}
	return text, err
}

// readFile reads on from where it stopped in this file, under whatever name. It returns nil for an empty file.
func (s *serverLog) readFile(ctx context.Context, name string) (*serverFile, error) {
	for range 3 {
		head, _, err := s.head(ctx, name)
		if err != nil || head == "" {
			return nil, err
		}
		file := s.files[head]
		if file == nil {
			file = &serverFile{}
			s.files[head] = file
		}
		if err := s.readOn(ctx, name, head, file); !errors.Is(err, errRotated) {
			return file, err
		}
	}
	return nil, errRotated
}

var errRotated = errors.New("it is rotated faster than it can be read")

func (s *serverLog) readOn(ctx context.Context, name, head string, file *serverFile) error {
	offset := file.offset
	if path.Ext(name) == ".gz" {
		offset = 0
	}
	body, _, err := s.server.Files.Open(ctx, name, offset, 0)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	// If the name still leads to the same file, then that is the one that was opened.
	if now, _, err := s.head(ctx, name); err != nil {
		return err
	} else if now != head {
		return errRotated
	}
	text, err := textOf(name, body, file.offset)
	if err == nil {
		err = file.scan(ctx, text, func(e *event) error { return s.take(file, e) })
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path.Base(name), err)
	}
	return nil
}

func (s *serverLog) take(file *serverFile, e *event) error {
	// The file may also have the events of an earlier process, with another signer.
	signer := signature{s.server.Signer, s.server.Key}
	if s.server.Started.IsZero() || e.Received.Before(s.server.Started.Add(clockWobble)) {
		signer = signature{}
	}
	use, err := s.tally.add(e, signer)
	if err != nil {
		return err
	}
	file.cover(e.Logged)
	if age, stale := e.staleness(); stale && use != nil {
		token := [2]string{use.ID, use.PodUID}
		known := s.ages[token]
		if known.add(age) {
			s.counted[e.Received.Unix()]++
		}
		s.ages[token] = known
	}
	if use != nil && e.Verb == "watch" {
		s.takeWatch(use, e)
	}
	return nil
}

// cover extends the file's last interval to an event, or starts another after damage or a long pause.
func (f *serverFile) cover(at time.Time) {
	if f.broken != f.damaged || at.Sub(f.last.until) > MaxQuiet {
		f.last.since, f.last.cut, f.broken = Later(at, f.last.until), !f.last.until.IsZero() || f.damaged > 0, f.damaged
	}
	f.last.until = Later(f.last.until, at)
}

// clockWobble is how far the start time that a process reports can be off.
const clockWobble = time.Second

// takeWatch pairs the start of a watch with its end, whichever is read first.
func (s *serverLog) takeWatch(use *Use, e *event) {
	id := maphash.String(s.tally.seed, e.AuditID)
	other, paired := s.watches[id]
	starts, ends := e.Stage == stageStarted, e.Stage == stageComplete || e.Stage == stagePanic
	switch {
	case paired && (starts && other.use == nil || ends && other.use != nil):
		delete(s.watches, id)
	case starts:
		s.watches[id] = watch{use, e.Received, e.timeout()}
	case ends && len(s.watches) < maxWatches:
		s.watches[id] = watch{}
	}
}

// openWatches yields the watches that the running process has open, each from its start until it must end.
func (s *serverLog) openWatches() iter.Seq2[*Use, interval] {
	return func(yield func(*Use, interval) bool) {
		var until time.Time
		for _, file := range s.files {
			until = Later(until, file.last.until)
		}
		for _, w := range s.watches {
			if w.timeout == 0 {
				w.timeout = s.server.LongestWatch
			}
			// One that is past its time has ended in a part of the log that was lost.
			open := interval{since: w.opened, until: w.opened.Add(w.timeout)}
			if w.use != nil && !w.opened.Before(s.server.Started.Add(-clockWobble)) && open.until.After(until) && !yield(w.use, open) {
				return
			}
		}
	}
}
