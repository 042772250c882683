package probe

import "errors"

// The causes of failure that callers tell apart.
var (
	// ErrNoNetwork marks the failure of a sandbox probe that the node's CNI caused.
	ErrNoNetwork = errors.New("a new pod gets no network")
	// ErrFull means that kubelet has no free pod slot, or too little CPU or memory for what a
	// LimitRange demands. For the node probe it also means that no pod there could run it.
	ErrFull = errors.New("it has no room for another pod")
	// ErrNotCreated means that the API server did not take the pod, which is no fault of the node.
	ErrNotCreated = errors.New("the probe pod was refused")
)

var (
	errElsewhere = errors.New("kubelet keeps its pods in another folder")
	errTooLong   = errors.New("its kubelet serves no logs, and the probe's output doesn't fit into the pod's status")
	errVanished  = Temporary(errors.New("the probe pod was deleted before it finished"))
	errNodeGone  = Temporary(errors.New("its Node was deleted"))
)

type temporaryError struct{ error }

func (e *temporaryError) Unwrap() error { return e.error }

// Temporary marks a failure as one that passes by itself.
func Temporary(err error) error {
	return &temporaryError{err}
}

// IsTemporary reports whether a failure passes by itself, so that it is worth waiting for.
func IsTemporary(err error) bool {
	var temporary *temporaryError
	return errors.As(err, &temporary)
}
