package rollout

import (
	"fmt"
	"strings"
	"sync/atomic"

	"issuer-migrate/pkg/issuer"
)

// progress puts the stage before each line, whichever part says it.
type progress struct {
	out   func(string)
	stage atomic.Pointer[issuer.Stage]
}

func (p *progress) say(line string) {
	if p.out == nil {
		return
	}
	if stage := p.stage.Load(); stage != nil {
		line = string(*stage) + ": " + line
	}
	p.out(line)
}

func (r *run) say(format string, args ...any) {
	if r.progress.out != nil {
		r.progress.say(fmt.Sprintf(format, args...))
	}
}

// nick writes issuers as OLD and NEW, which keeps lines short.
func (r *run) nick(issuers ...string) string {
	names := make([]string, len(issuers))
	for i, name := range issuers {
		switch names[i] = name; name {
		case r.record.To:
			names[i] = "NEW"
		case r.record.From:
			names[i] = "OLD"
		}
	}
	return strings.Join(names, ", ")
}

// introduce says what OLD and NEW stand for.
func (r *run) introduce() {
	r.say("OLD is %s", r.record.From)
	r.say("NEW is %s", r.record.To)
}

// forewarn says the warnings so far. The report comes at the end, too late to act on them.
func (r *run) forewarn() {
	for _, c := range r.report.Checks {
		if c.Result == issuer.Warn {
			r.say("warning, %s: %s", c.ID, c.Message)
		}
	}
}
