// Package atomicfile replaces files so that a reader, or a crash, finds either
// all of the old content or all of the new.
package atomicfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// maxLinks is how many symbolic links are followed, as on Linux.
const maxLinks = 40

// Write makes data the content of the file at path. An existing file keeps its
// permissions, and a symbolic link stays one: its target is written.
func Write(path string, data []byte) error {
	if err := write(path, data); err != nil {
		// The name of the temporary file would only confuse.
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		return fmt.Errorf("can't write %s: %w", path, err)
	}
	return nil
}

func write(path string, data []byte) error {
	target, existing, err := resolve(path)
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o666) // less the umask
	if existing != nil {
		if !existing.Mode().IsRegular() {
			return errors.New("it is not a regular file")
		}
		mode = existing.Mode().Perm()
	}
	dir, _ := filepath.Split(target)
	temp, err := os.OpenFile(dir+".tmp-"+rand.Text(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	if err == nil && existing != nil {
		err = temp.Chmod(mode) // undoes the umask
	}
	if err = errors.Join(err, temp.Sync(), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), target)
	}
	if err != nil {
		_ = os.Remove(temp.Name()) // the first error is the one to report
	}
	return err
}

// resolve follows symbolic links, also to a file that doesn't exist yet, for
// which the FileInfo is nil.
func resolve(path string) (string, fs.FileInfo, error) {
	for range maxLinks {
		info, err := os.Lstat(path)
		if errors.Is(err, fs.ErrNotExist) {
			return path, nil, nil
		}
		if err != nil || info.Mode()&fs.ModeSymlink == 0 {
			return path, info, err
		}
		link, err := os.Readlink(path)
		if err != nil {
			return "", nil, err
		}
		if !filepath.IsAbs(link) {
			// Not filepath.Join: cleaning ".." is wrong if the folder is itself a link.
			dir, _ := filepath.Split(path)
			link = dir + link
		}
		path = link
	}
	return "", nil, errors.New("too many levels of symbolic links")
}
