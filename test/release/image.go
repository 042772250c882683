package main

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// nobody is numeric, so that kubelet can tell that it isn't root.
const nobody = "65534:65534"

// image writes an image that holds the program and nothing else, as `docker save` would.
func (r *release) image(ctx context.Context, reference, goarch string) error {
	tag, err := name.NewTag(reference)
	if err != nil {
		return fmt.Errorf("IMAGE: %w", err)
	}
	binary, err := r.compile(ctx, "linux", goarch)
	if err != nil {
		return err
	}
	var files, saved bytes.Buffer
	if err := writeTar(&files, "", []file{{program, binary, 0o755}}); err != nil {
		return err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(files.Bytes())), nil
	}, tarball.WithCompressedCaching)
	if err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: goarch, Created: v1.Time{Time: epoch}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/" + program}, User: nobody,
			Labels: map[string]string{"org.opencontainers.image.title": program, "org.opencontainers.image.version": r.version},
		},
	})
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return err
	}
	if err := tarball.Write(tag, image, &saved); err != nil {
		return err
	}
	return r.save(program+"_image_"+goarch+".tar", saved.Bytes())
}
