package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"
)

var errInterrupted = errors.New("interrupted; the same command carries on from here")

// handleSignals returns a context that ends on SIGINT, SIGTERM or SIGHUP, so that
// the run stops kops, removes its probes and releases the lock. A closed pipe
// ends nothing: a migration must not stop because nobody reads its progress.
func handleSignals() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())

	stop := make(chan os.Signal, 1)
	signal.Notify(stop, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-stop
		signal.Stop(stop) // a second one kills the process without waiting for the clean-up
		cancel(errInterrupted)
	}()

	// Under nohup SIGHUP stays ignored, and kops inherits that. Otherwise it stays
	// caught to the end, since a lost terminal sends it twice: by the shell and by the kernel.
	if !signal.Ignored(syscall.SIGHUP) {
		hangup := make(chan os.Signal, 1)
		signal.Notify(hangup, syscall.SIGHUP)
		go func() {
			<-hangup
			cancel(errInterrupted)
		}()
	}

	// With SIGPIPE caught, a write to a closed pipe returns an error. Ignoring it
	// would do the same, but child processes would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return ctx
}

// interruptible returns a reader that fails once the context ends, even while r is waiting for input.
func interruptible(ctx context.Context, r io.Reader) io.ReadCloser {
	out, in := io.Pipe()
	stop := context.AfterFunc(ctx, func() { _ = in.CloseWithError(context.Cause(ctx)) })
	go func() {
		defer stop()
		_, err := io.Copy(in, r)
		_ = in.CloseWithError(err) // it always returns nil
	}()
	return out
}
