package rejection

import (
	"bufio"
	"bytes"
	"io"
	"regexp"
	"time"
)

// pattern matches how clients report a 401. The word must end a line or a
// field: calico's "Unauthorized to query" and "connection is unauthorized" are
// about RBAC, and "UnauthorizedOperation" comes from EC2.
var pattern = regexp.MustCompile(`\bUnauthorized(\.?\s*$|\\*["'\])}]|\s+[\w.-]+=)` +
	`|the server has asked for the client to provide credentials` +
	`|status code 401, Unauthorized`)

// Match reports whether a line of a log tells of a rejected token.
func Match(line []byte) bool {
	// The pattern is slow, and hardly any line gets past this.
	return (bytes.Contains(line, []byte("Unauthorized")) || bytes.Contains(line, []byte("provide credentials"))) && pattern.Match(line)
}

// Log is what a stretch of a container's log says about rejections. It holds
// none of the text, which may have secrets in it.
type Log struct {
	// Lines counts all lines, and First is the time of the first.
	Lines int
	First time.Time
	// Times are those of the rejections, in order.
	Times []time.Time
	// numbers are their line numbers, from 1.
	numbers []int
}

// Read reads a log whose lines begin with kubelet's timestamps. It ignores lines without one.
func Read(r io.Reader) (Log, error) {
	var log Log
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, 4<<20)
	for lines.Scan() {
		stamp, text, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		at, err := time.Parse(time.RFC3339Nano, string(stamp))
		if err != nil {
			continue
		}
		if log.Lines++; log.Lines == 1 {
			log.First = at
		}
		if Match(text) {
			log.Times, log.numbers = append(log.Times, at), append(log.numbers, log.Lines)
		}
	}
	return log, lines.Err()
}

// Last returns the time of the last rejection, or zero.
func (l Log) Last() time.Time {
	if len(l.Times) == 0 {
		return time.Time{}
	}
	return l.Times[len(l.Times)-1]
}

// Since counts the rejections at or after t.
func (l Log) Since(t time.Time) int {
	n := 0
	for _, at := range l.Times {
		if !at.Before(t) {
			n++
		}
	}
	return n
}

// recent is how many of the last rejections show what is going on now.
const recent = 6

// Ongoing reports whether rejections keep coming: there were at least three,
// and the pause since the last is not much longer than those between them.
func (l Log) Ongoing(now time.Time) bool {
	if len(l.Times) < 3 {
		return false
	}
	last := l.Times[max(0, len(l.Times)-recent):]
	var longest time.Duration
	for i := 1; i < len(last); i++ {
		longest = max(longest, last[i].Sub(last[i-1]))
	}
	// Clients double their pauses, with jitter.
	return now.Sub(l.Last()) <= 3*longest+10*time.Second
}

// Dominant reports whether, from the last few rejections on, they are at least
// half of what was logged. That tells a client that can't do its work from a
// busy one that meets a 401 now and then.
func (l Log) Dominant() bool {
	last := l.numbers[max(0, len(l.numbers)-recent):]
	return len(last) > 0 && 2*len(last) >= l.Lines-last[0]+1
}

// AtEnd reports whether a rejection is among the last lines: for a container
// that has exited, whether that is likely to be why.
func (l Log) AtEnd() bool {
	const lastWords = 50 // room for a stack trace
	return len(l.numbers) > 0 && l.Lines-l.numbers[len(l.numbers)-1] < lastWords
}
