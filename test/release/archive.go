package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"issuer-migrate/internal/atomicfile"
)

// epoch is the time of every file. tar warns about 1970.
var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// companions are packed with the program, as far as the checkout has them.
var companions = []string{"README.md", "LICENSE", "deploy", "docs"}

type file struct {
	name string
	data []byte
	mode int64
}

// archives writes a .tar.gz for each platform, and their checksums.
func (r *release) archives(ctx context.Context, platforms []string) error {
	files, err := r.companions()
	if err != nil {
		return err
	}
	var sums bytes.Buffer
	for _, platform := range platforms {
		goos, goarch, ok := strings.Cut(platform, "/")
		if !ok {
			return fmt.Errorf("%q is not a platform: write it as in linux/amd64", platform)
		}
		binary, err := r.compile(ctx, goos, goarch)
		if err != nil {
			return err
		}
		base := strings.Join([]string{program, r.version, goos, goarch}, "_")
		var archive bytes.Buffer
		compressed := gzip.NewWriter(&archive)
		if err := errors.Join(writeTar(compressed, base, append([]file{{program, binary, 0o755}}, files...)), compressed.Close()); err != nil {
			return err
		}
		if err := r.save(base+".tar.gz", archive.Bytes()); err != nil {
			return err
		}
		fmt.Fprintf(&sums, "%x  %s.tar.gz\n", sha256.Sum256(archive.Bytes()), base)
	}
	return r.save("SHA256SUMS", sums.Bytes())
}

func (r *release) companions() ([]file, error) {
	var files []file
	source := os.DirFS(r.source)
	for _, root := range companions {
		err := fs.WalkDir(source, root, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || strings.HasPrefix(entry.Name(), ".") || path.Ext(name) == ".go" {
				return err
			}
			f := file{name: name, mode: 0o644}
			if path.Ext(name) == ".sh" {
				f.mode = 0o755
			}
			f.data, err = fs.ReadFile(source, name)
			files = append(files, f)
			return err
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return files, nil
}

// writeTar packs files into a folder, with no trace of who packed them or when.
func writeTar(w io.Writer, folder string, files []file) error {
	archive := tar.NewWriter(w)
	for _, f := range files {
		header := &tar.Header{Name: path.Join(folder, f.name), Mode: f.mode, Size: int64(len(f.data)), ModTime: epoch}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := archive.Write(f.data); err != nil {
			return err
		}
	}
	return archive.Close()
}

func (r *release) save(name string, data []byte) error {
	target := filepath.Join(r.out, name)
	if err := atomicfile.Write(target, data); err != nil {
		return err
	}
	fmt.Println(target)
	return nil
}
