package report

import (
	"fmt"
	"io"
	"sync"
	"time"
)

const (
	spinEvery = 120 * time.Millisecond
	spinner   = `|/-\`
	eraseLine = "\r\x1b[K"
)

// Progress tells what long work is doing. Each line starts with the time
// elapsed. On a terminal the latest one also has a spinner, and a clock that
// runs. It is safe for concurrent use.
type Progress struct {
	out   io.Writer
	term  terminal
	now   func() time.Time
	start time.Time

	mu      sync.Mutex
	last    string
	frame   int
	closed  bool
	ticking *time.Timer
}

// NewProgress starts the clock. Close it before anything else is written to the terminal.
func NewProgress(w io.Writer, now func() time.Time) *Progress {
	return &Progress{out: w, term: inspect(w), now: now, start: now()}
}

// Say prints a line, unless it is the same as the last.
func (p *Progress) Say(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if line = oneLine(line); line == "" || line == p.last {
		return
	}
	p.last = line
	p.erase()
	lines := page{terminal: p.term}
	if label := (span{faint, p.elapsed() + " "}); p.term.interactive {
		lines.prose(label, pad("", len(label.text)), regular, line)
	} else {
		lines.line(label, span{regular, line}) // one line for each event suits logs and grep
	}
	p.write(lines.String())
	if p.term.interactive && !p.closed && p.ticking == nil {
		p.ticking = time.AfterFunc(spinEvery, p.spin)
	}
}

// Close removes the spinner. Lines that are said later are still printed.
func (p *Progress) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	if p.ticking != nil {
		p.ticking.Stop()
	}
	p.erase()
}

func (p *Progress) spin() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return
	}
	p.write(eraseLine + p.term.paint(faint, p.elapsed()) + " " + string(spinner[p.frame%len(spinner)]))
	p.frame++
	p.ticking.Reset(spinEvery)
}

func (p *Progress) erase() {
	if p.frame > 0 {
		p.write(eraseLine)
		p.frame = 0
	}
}

func (p *Progress) elapsed() string {
	seconds := max(int(p.now().Sub(p.start).Seconds()), 0)
	if seconds < 3600 {
		return fmt.Sprintf("[%02d:%02d]", seconds/60, seconds%60)
	}
	return fmt.Sprintf("[%d:%02d:%02d]", seconds/3600, seconds/60%60, seconds%60)
}

// write ignores errors: a migration must not stop because nobody reads its progress.
func (p *Progress) write(s string) {
	_, _ = io.WriteString(p.out, s)
}
