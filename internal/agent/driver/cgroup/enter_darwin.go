package cgroup

import (
	"errors"
	"syscall"
)

// Enter is never reached, since no Tree opens without cgroups.
func (g *Group) Enter(*syscall.SysProcAttr, func()) error { return errors.ErrUnsupported }
