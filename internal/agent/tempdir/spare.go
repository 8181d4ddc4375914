package tempdir

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/taskuser"
)

// Most short tasks never touch their directory. Such a one is renamed and kept for the owner's next
// attempt, which on ext4 costs a fraction of removing it and making another.

// maxSpares is how many directories an owner's part keeps. Short tasks end in bursts, of up to one for each core.
const maxSpares = 256

// markUnused gives a new directory a time that any change of its entries will replace, even within one tick of the clock.
func (d *Dir) markUnused() (err error) {
	if err := d.part.Chtimes(d.name, time.Time{}, time.Now().Add(-time.Minute)); err != nil {
		return err
	}
	d.unused, err = d.describe()
	return err
}

// describe leaves out the time of access. The time of change shows what the rest does not,
// such as a new ACL, or a time of modification that `cp -a` has put back.
func (d *Dir) describe() (stat unix.Stat_t, err error) {
	err = unix.Fstatat(int(d.part.file.Fd()), d.name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	stat.Atim = unix.Timespec{}
	return stat, err
}

func (d *Dir) isUnused() bool {
	now, err := d.describe()
	return err == nil && now == d.unused
}

// keepSpare reports whether it has taken a directory that is no longer in use.
func (d *Dir) keepSpare() bool {
	spare := &Dir{tree: d.tree, part: d.part, name: d.tree.newName(), unused: d.unused}
	if !d.isUnused() || d.part.Rename(d.name, spare.name) != nil {
		return false
	}
	// Renaming it has changed its time of change, and must have changed nothing else.
	renamed, _ := spare.describe()
	spare.unused.Ctim = renamed.Ctim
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
		uid, gid := int(d.unused.Uid), int(d.unused.Gid)
		suits := user == nil && uid == os.Geteuid() || user != nil && uid == user.UID && gid == user.GID
		if suits && d.isUnused() {
			return d
		}
		d.remove()
	default:
	}
	return nil
}
