// Command release builds what is handed out, for `make dist` and `make image`.
// The same source and version give the same bytes, in any folder and at any time.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
)

const program = "issuer-migrate"

// release is one version, and where it comes from and goes.
type release struct {
	source, out, version string
	// compile returns the program for a platform.
	compile func(ctx context.Context, goos, goarch string) ([]byte, error)
}

func main() {
	r := &release{}
	r.compile = r.goBuild
	flag.StringVar(&r.source, "source", "..", "the checkout")
	flag.StringVar(&r.out, "out", "../dist", "the folder for the results")
	flag.StringVar(&r.version, "version", "devel", "the version")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := r.run(ctx, flag.Args())
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

var validVersion = regexp.MustCompile(`^\w[\w.+-]*$`)

func (r *release) run(ctx context.Context, args []string) error {
	if !validVersion.MatchString(r.version) {
		return fmt.Errorf("the version %q can't be part of a file name: write it as in VERSION=v1.2.3", r.version)
	}
	if err := os.MkdirAll(r.out, 0o755); err != nil {
		return err
	}
	switch {
	case len(args) > 1 && args[0] == "archives":
		return r.archives(ctx, args[1:])
	case len(args) == 3 && args[0] == "image":
		return r.image(ctx, args[1], args[2])
	}
	return errors.New("usage: release [FLAG]... archives OS/ARCH... | image NAME ARCH")
}

// goBuild links a static program that depends on nothing of the builder's but the Go version.
func (r *release) goBuild(ctx context.Context, goos, goarch string) ([]byte, error) {
	dir, err := os.MkdirTemp("", program)
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, program)
	fmt.Fprintf(os.Stderr, "Building %s %s for %s/%s\n", program, r.version, goos, goarch)
	// Without gRPC's tracing page, which kOps' types would bring in, the linker can drop unused methods.
	cmd := exec.CommandContext(ctx, "go", "build", "-tags", "grpcnotrace", "-o", path,
		"-ldflags", strings.Join([]string{"-s", "-w", "-buildid=", "-X", program + "/internal/cli.version=" + r.version}, " "),
		"./cmd/"+program)
	cmd.Dir, cmd.Stdout, cmd.Stderr = r.source, os.Stderr, os.Stderr
	cmd.Env = append(os.Environ(), "GOOS="+goos, "GOARCH="+goarch, "GOAMD64=v1", "GOARM64=v8.0",
		"CGO_ENABLED=0", "GOFLAGS=-buildvcs=false -trimpath", "GOEXPERIMENT=", "GOWORK=off")
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("building for %s/%s: %w", goos, goarch, err)
	}
	return os.ReadFile(path)
}
