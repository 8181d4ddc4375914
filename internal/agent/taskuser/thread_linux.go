package taskuser

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// OnThread calls do with the user's rights to files, on the calling thread alone, which must be locked. A nil user changes nothing.
func (u *User) OnThread(do func() error) error {
	if u == nil {
		return do()
	}
	groups, err := unix.Getgroups()
	if err == nil {
		err = unix.Setgroups(u.Groups)
	}
	if err != nil {
		return os.NewSyscallError("setgroups", err)
	}
	// These two calls report no failure. One would also keep the process from starting as the user.
	gid, _ := unix.SetfsgidRetGid(u.GID)
	uid, _ := unix.SetfsuidRetUid(u.UID)
	err = do()
	_ = unix.Setfsuid(uid)
	_ = unix.Setfsgid(gid)
	if stuck := unix.Setgroups(groups); stuck != nil {
		return errors.Join(err, os.NewSyscallError("setgroups", stuck))
	}
	return err
}
