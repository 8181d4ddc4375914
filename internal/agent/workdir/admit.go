package workdir

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/taskuser"
)

// The kernel's form of a POSIX ACL, from linux/posix_acl_xattr.h and linux/posix_acl.h.
const (
	aclAttribute = "system.posix_acl_access"
	aclVersion   = 2

	aclOwner, aclUser, aclGroup, aclMask, aclOthers = 0x01, 0x02, 0x04, 0x10, 0x20
)

type aclEntry struct {
	Tag, Rights uint16
	ID          uint32
}

// AdmitOnly lets a user, and no other, pass through a directory of root's. A mode cannot say that, since
// users may share a group. The error is errors.ErrUnsupported if the file system has no ACLs.
func AdmitOnly(dir string, user *taskuser.User) error {
	if runtime.GOOS != "linux" {
		return errors.ErrUnsupported
	}
	acl, err := binary.Append(binary.LittleEndian.AppendUint32(nil, aclVersion), binary.LittleEndian, []aclEntry{
		{Tag: aclOwner, Rights: unix.R_OK | unix.W_OK | unix.X_OK},
		{Tag: aclUser, Rights: unix.X_OK, ID: uint32(user.UID)},
		{Tag: aclGroup},
		{Tag: aclMask, Rights: unix.X_OK},
		{Tag: aclOthers},
	})
	if err == nil {
		err = unix.Setxattr(dir, aclAttribute, acl, 0)
	}
	if err != nil {
		return &fs.PathError{Op: "set the ACL of", Path: dir, Err: err}
	}
	return nil
}
