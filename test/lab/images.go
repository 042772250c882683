package lab

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const (
	registryName = "images.test"

	// BusyboxImage is on every node.
	BusyboxImage = registryName + "/busybox:1"

	programsVariable = "LAB_PROGRAMS"
)

// upstreamBusybox are the names of Kubernetes' own busybox, which the product's probes use by default. The lab can't
// pull it, so every node has BusyboxImage under these names. That tests the name, and not the image or its digest.
var upstreamBusybox = []string{
	"registry.k8s.io/e2e-test-images/busybox:1.37.0-1",
	"registry.k8s.io/e2e-test-images/busybox@sha256:0ffbe172f8d245c83f285c6992b452c53d085661e03ddfd3b484332026e6c8bb",
}

// Image names the image of a program under test/cmd, or of one given to AddImage.
// A program's image holds nothing but /PROGRAM, its entry point: it has no shell.
func Image(program string) string { return registryName + "/" + program + ":1" }

// AddImage lets the nodes pull an image as Image(program).
func (l *Lab) AddImage(ctx context.Context, program string, image v1.Image) error {
	tag, err := name.NewTag(registryAddress+"/"+program+":1", name.Insecure)
	if err != nil {
		return err
	}
	return remote.Write(tag, image, remote.WithContext(ctx))
}

func (l *Lab) startRegistry(ctx context.Context) error {
	if err := l.listenAndServe(registryAddress, registry.New(registry.Logger(log.New(io.Discard, "", 0)))); err != nil {
		return err
	}
	applets, err := run(ctx, "", l.tools["busybox"], "--list")
	if err != nil {
		return err
	}
	busybox, err := programLayer(l.tools["busybox"], "bin/busybox", strings.Fields(applets))
	if err != nil {
		return err
	}
	err = errors.Join(
		l.addLayer(ctx, "busybox", busybox, v1.Config{Cmd: []string{"sh"}}),
		l.addLayer(ctx, "pause", busybox, v1.Config{Entrypoint: []string{"sleep", "inf"}}))
	if err != nil {
		return err
	}

	programs, err := os.ReadDir(os.Getenv(programsVariable))
	if err != nil {
		return errors.New(programsVariable + " doesn't name the built programs of test/cmd: start the lab through make")
	}
	for _, entry := range programs {
		program := entry.Name()
		if program == "lab" {
			continue
		}
		layer, err := programLayer(filepath.Join(os.Getenv(programsVariable), program), program, nil)
		if err != nil {
			return err
		}
		config := v1.Config{Entrypoint: []string{"/" + program}}
		if program == "addon" || program == "certmanager" {
			config.User = "1001" // some of kOps' add-ons say runAsNonRoot, and leave the user to the image
		}
		if err := l.addLayer(ctx, program, layer, config); err != nil {
			return err
		}
	}
	return nil
}

func (l *Lab) addLayer(ctx context.Context, program string, layer v1.Layer, config v1.Config) error {
	config.Env = []string{"PATH=/bin"}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return err
	}
	return l.AddImage(ctx, program, image)
}

// programLayer holds one program, with links to it in /bin. It isn't compressed, so that a pull costs little.
func programLayer(source, target string, links []string) (v1.Layer, error) {
	program, err := os.ReadFile(source)
	if err != nil {
		return nil, err
	}
	headers := []tar.Header{
		{Typeflag: tar.TypeDir, Name: "bin/", Mode: 0o755},
		{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777},
	}
	for _, link := range links {
		if "bin/"+link != target {
			headers = append(headers, tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + link, Linkname: "/" + target, Mode: 0o777})
		}
	}
	headers = append(headers, tar.Header{Name: target, Mode: 0o755, Size: int64(len(program))})

	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	for _, header := range headers {
		if err := archive.WriteHeader(&header); err != nil {
			return nil, err
		}
	}
	if _, err := archive.Write(program); err != nil {
		return nil, err
	}
	err = archive.Close()
	return static.NewLayer(buffer.Bytes(), types.OCIUncompressedLayer), err
}
