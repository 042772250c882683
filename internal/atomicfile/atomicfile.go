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
	"syscall"
)

// maxLinks is how many symbolic links are followed, as on Linux.
const maxLinks = 40

// Write makes data the content of the file at path. An existing file keeps its
// permissions and owner, and a symbolic link stays one: its target is written.
// A file that is read-only is refused, though its folder would let it be replaced.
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
		if err := replaceable(existing); err != nil {
			return err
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
		err = errors.Join(keepOwner(temp, existing), temp.Chmod(mode)) // the latter undoes the umask
	}
	if err = errors.Join(err, temp.Sync(), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), target)
	}
	if err != nil {
		_ = os.Remove(temp.Name()) // the first error is the one to report
	}
	return err
}

// Check returns the error that Write would give for a file that must not be replaced.
func Check(path string) error {
	_, existing, err := resolve(path)
	if err == nil && existing != nil {
		err = replaceable(existing)
	}
	if err != nil {
		return fmt.Errorf("can't write %s: %w", path, err)
	}
	return nil
}

func replaceable(info fs.FileInfo) error {
	switch {
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file")
	case info.Mode().Perm()&0o222 == 0:
		return errors.New("it is read-only. If it is generated, change its source; else make it writable")
	}
	return nil
}

// keepOwner gives the new file the owner and group of the one that it replaces.
func keepOwner(f *os.File, existing fs.FileInfo) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	have, _ := info.Sys().(*syscall.Stat_t)
	want, _ := existing.Sys().(*syscall.Stat_t)
	if have == nil || want == nil || have.Uid == want.Uid && have.Gid == want.Gid {
		return nil
	}
	if f.Chown(int(want.Uid), int(want.Gid)) != nil {
		return fmt.Errorf("it belongs to user %d and group %d, which its replacement can't be given. Run this as its owner", want.Uid, want.Gid)
	}
	return nil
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
