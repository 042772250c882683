package rollout

import (
	"sync/atomic"

	"issuer-migrate/pkg/issuer"
)

// Progress puts the stage before each line, whichever part says it.
type Progress struct {
	// Out may be nil.
	Out   func(string)
	stage atomic.Pointer[issuer.Stage]
}

// Say passes on one line.
func (p *Progress) Say(line string) {
	if stage := p.stage.Load(); stage != nil {
		line = string(*stage) + ": " + line
	}
	if p.Out != nil {
		p.Out(line)
	}
}
