package workdir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/billet-sched/billet/internal/agent/taskuser"
)

// HandOver gives a partition's directory to a user, with all in it that belongs to the directory's last user.
// It follows no link and enters no other file system. A repeat completes what a crash cut short.
func HandOver(ctx context.Context, dir string, to *taskuser.User) error {
	var top syscall.Stat_t
	if syscall.Lstat(dir, &top) != nil || int(top.Uid) == to.UID {
		return nil
	}
	parent, err := os.OpenRoot(filepath.Dir(dir))
	if err == nil {
		defer parent.Close()
		err = handOver(ctx, parent, filepath.Base(dir), &top, to)
	}
	if err != nil {
		return fmt.Errorf("give its directory to user %s: %w", to.Name, err)
	}
	return nil
}

// handOver changes a directory after its contents, since the top one's user says whether any work is left.
func handOver(ctx context.Context, parent *os.Root, name string, top *syscall.Stat_t, to *taskuser.User) error {
	info, err := parent.Lstat(name)
	if err != nil || ctx.Err() != nil {
		return errors.Join(err, ctx.Err())
	}
	stat := info.Sys().(*syscall.Stat_t)
	if stat.Dev != top.Dev {
		return nil
	}
	if info.IsDir() {
		dir, err := parent.OpenRoot(name)
		if err != nil {
			return err
		}
		defer dir.Close()
		entries, err := fs.ReadDir(dir.FS(), ".")
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if err := handOver(ctx, dir, entry.Name(), top, to); err != nil {
				return err
			}
		}
	}
	if stat.Uid != top.Uid {
		return nil
	}
	return parent.Lchown(name, to.UID, to.GID)
}
