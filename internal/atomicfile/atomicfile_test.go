package atomicfile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantContent(t *testing.T, path, want string) {
	t.Helper()
	got, err := os.ReadFile(path)
	if err != nil || string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

func TestWriteKeepsTheModeAndLeavesNothingElse(t *testing.T) {
	for _, mode := range []os.FileMode{0o600, 0o666} {
		dir := t.TempDir()
		path := filepath.Join(dir, "cluster.yaml")
		must(t, Write(path, []byte("old")))
		must(t, os.Chmod(path, mode))
		must(t, Write(path, []byte("new")))

		wantContent(t, path, "new")
		info, err := os.Stat(path)
		must(t, err)
		entries, err := os.ReadDir(dir)
		must(t, err)
		if info.Mode().Perm() != mode || len(entries) != 1 {
			t.Errorf("mode %v and %d files, want %v and 1", info.Mode(), len(entries), mode)
		}
	}
}

func TestWriteFollowsLinks(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.MkdirAll("real/deep", 0o755))
	must(t, os.Symlink("real/deep", "short"))
	must(t, os.Symlink("../target", "real/deep/link"))
	for _, content := range []string{"the link dangles", "the target exists"} {
		must(t, Write("short/link", []byte(content)))
		wantContent(t, "real/target", content)
		wantContent(t, "short/link", content)
	}
}

func TestWriteNamesTheCause(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.Symlink("loop", "loop"))
	for path, want := range map[string]string{
		".":         "can't write .: it is not a regular file",
		"missing/a": "can't write missing/a: no such file or directory",
		"loop":      "too many levels",
	} {
		if err := Write(path, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Write(%q) = %v, want %q", path, err, want)
		}
	}
}

func TestAReadOnlyFileIsLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cluster.yaml")
	must(t, os.WriteFile(path, []byte("old"), 0o444))
	for _, err := range []error{Check(path), Write(path, []byte("new"))} {
		if err == nil || !strings.Contains(err.Error(), "read-only") {
			t.Errorf("got %v", err)
		}
	}
	wantContent(t, path, "old")
}

func TestWriteKeepsTheOwner(t *testing.T) {
	// Root can give a file to anybody, and another user only to one of their own groups.
	uid, gid := 12345, 12346
	if os.Getuid() != 0 {
		groups, err := os.Getgroups()
		must(t, err)
		uid, gid = os.Getuid(), slices.Max(append(groups, os.Getgid()))
	}
	path := filepath.Join(t.TempDir(), "cluster.yaml")
	must(t, os.WriteFile(path, []byte("old"), 0o644))
	must(t, os.Chown(path, uid, gid))
	must(t, Write(path, []byte("new")))
	info, err := os.Stat(path)
	must(t, err)
	if owner, _ := info.Sys().(*syscall.Stat_t); int(owner.Uid) != uid || int(owner.Gid) != gid {
		t.Errorf("it belongs to %d:%d, want %d:%d", owner.Uid, owner.Gid, uid, gid)
	}
}
