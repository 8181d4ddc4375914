package tempdir

import (
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/billet-sched/billet/internal/agent/taskuser"
)

// Most short tasks never touch their directory. Such a one is renamed and kept for the owner's next
// attempt, which on ext4 costs a fraction of removing it and making another.

// maxSpares is how many directories an owner's part keeps.
const maxSpares = 16

// markUnused gives a new directory a time that any change of its entries will replace.
func (d *Dir) markUnused() (err error) {
	if err := d.part.Chtimes(d.name, time.Time{}, time.Now().Add(-time.Minute)); err != nil {
		return err
	}
	d.unused, err = d.part.Lstat(d.name)
	return err
}

func (d *Dir) isUnused() bool {
	now, err := d.part.Lstat(d.name)
	return err == nil && os.SameFile(now, d.unused) && now.ModTime().Equal(d.unused.ModTime()) &&
		now.Mode() == d.unused.Mode() && idsOf(now) == idsOf(d.unused)
}

func idsOf(info fs.FileInfo) [2]int {
	stat := info.Sys().(*syscall.Stat_t)
	return [2]int{int(stat.Uid), int(stat.Gid)}
}

// keepSpare reports whether it has taken a directory that is no longer in use.
func (d *Dir) keepSpare() bool {
	spare := &Dir{tree: d.tree, part: d.part, name: d.tree.newName(), unused: d.unused}
	if !d.isUnused() || d.part.Rename(d.name, spare.name) != nil {
		return false
	}
	select {
	case d.part.spares <- spare:
	default:
		spare.remove()
	}
	return true
}

// takeSpare returns nil if the part has no directory that suits the user.
func (part *directory) takeSpare(user *taskuser.User) *Dir {
	select {
	case d := <-part.spares:
		ids := idsOf(d.unused)
		suits := user == nil && ids[0] == os.Geteuid() || user != nil && ids == [2]int{user.UID, user.GID}
		if suits && d.isUnused() {
			return d
		}
		d.remove()
	default:
	}
	return nil
}
