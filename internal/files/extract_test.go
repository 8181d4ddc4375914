package files_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
)

func TestNothingIsWrittenIfSomethingIsInTheWay(t *testing.T) {
	tree, get := stored(t, scan(t, layout{"a": "new", "dir/file": "new", "file": "new", "link": "-> a"}.write(t)))
	for message, local := range map[string]layout{
		"file: a directory is in the way": {"a": "old", "file/precious": "old"},
		"link: a directory is in the way": {"link/precious": "old"},
		"dir: a file is in the way":       {"dir": "old"},
		"dir: it is a link":               {"dir": "-> other", "other/file": "old"},
	} {
		dir := local.write(t)
		wantError(t, tree.Extract(t.Context(), openRoot(t, dir), get, files.ExtractOptions{}), message)
		wantLayout(t, dir, local)
	}
}

func TestALinkIsReplacedAndNeverFollowed(t *testing.T) {
	tree, get := stored(t, scan(t, layout{"file": "new", "dir/file": "new"}.write(t)))
	dir := layout{"file": "-> other/file", "dir/mine": "old", "other/file": "old"}.write(t)
	check(t, os.Chmod(dir+"/dir", 0o700))
	check(t, tree.Extract(t.Context(), openRoot(t, dir), get, files.ExtractOptions{}))
	wantLayout(t, dir, layout{"file": "new", "dir/file": "new", "dir/mine": "old", "other/file": "old"})
	if info, err := os.Stat(dir + "/dir"); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the user's directory is now %v, %v", info, err)
	}

	dir = layout{"file/old": "old", "dir": "-> other", "other/file": "old"}.write(t)
	check(t, tree.Extract(t.Context(), openRoot(t, dir), get, files.ExtractOptions{Into: files.Layered}))
	wantLayout(t, dir, layout{"file": "new", "dir/file": "new", "other/file": "old"})
}

func TestAFailedExtractionLeavesNoHalfFile(t *testing.T) {
	tree, get := stored(t, scan(t, layout{"big": noise(0, 8<<20)}.write(t)))
	last := tree.Chunks[len(tree.Chunks)-1].Digest
	for want, fault := range map[error]func() ([]byte, error){
		context.Canceled: func() ([]byte, error) { return nil, context.Canceled },
		files.ErrCorrupt: func() ([]byte, error) { return files.Compress([]byte("other")), nil },
	} {
		dir := layout{"big": "old"}.write(t)
		err := tree.Extract(t.Context(), openRoot(t, dir), func(ctx context.Context, chunk protocol.Digest) ([]byte, error) {
			if chunk == last {
				return fault()
			}
			return get(ctx, chunk)
		}, files.ExtractOptions{})
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		wantLayout(t, dir, layout{"big": "old"})
	}
}

func TestWhatAKilledExtractionLeftIsRemoved(t *testing.T) {
	ended := exec.Command("true")
	check(t, ended.Run())
	running := files.MachinePrefix() + strconv.Itoa(os.Getpid()) + "-x-0"
	abandoned := files.MachinePrefix() + strconv.Itoa(ended.Process.Pid) + "-x-0"
	dir := layout{running: "half", abandoned: "half", "sub/" + abandoned: "half"}.write(t)
	tree, get := stored(t, scan(t, layout{"sub/a": "whole"}.write(t)))
	check(t, tree.Extract(t.Context(), openRoot(t, dir), get, files.ExtractOptions{}))
	wantLayout(t, dir, layout{running: "half", "sub/a": "whole"})
}

func TestOnlyWhatIsNotProvidedIsFetched(t *testing.T) {
	same := noise(1, 300<<10)
	tree, get := stored(t, scan(t, layout{"cached": noise(0, 2<<20), "one": same, "two": same}.write(t)))
	var fetched atomic.Int32
	dir := t.TempDir()
	check(t, tree.Extract(t.Context(), openRoot(t, dir), func(ctx context.Context, chunk protocol.Digest) ([]byte, error) {
		fetched.Add(1)
		return get(ctx, chunk)
	}, files.ExtractOptions{Into: files.Empty, Provide: func(e *files.Entry, dir *os.Root, name string) (bool, error) {
		if e.Path != "cached" {
			return false, nil
		}
		return true, dir.WriteFile(name, []byte("provided"), 0o644)
	}}))
	wantLayout(t, dir, layout{"cached": "provided", "one": same, "two": same})
	if fetched.Load() != 1 {
		t.Errorf("%d chunks were fetched, want 1", fetched.Load())
	}
}
