package sandbox

import (
	"errors"
	"syscall"
)

var errUnsupported = errors.New("macOS has no namespaces")

// Check returns why this host can make no sandboxes.
func Check() error { return errUnsupported }

// RunInit fails.
func RunInit([]string) error { return errUnsupported }

// GrantRights does nothing.
func GrantRights(*syscall.SysProcAttr) {}

// Isolate does nothing.
func Isolate(*syscall.SysProcAttr) {}

// Confine fails.
func Confine(Policy) error { return errUnsupported }

// HidesAny reports false.
func (Policy) HidesAny([]string) bool { return false }

// Pool and Member are never made on macOS.
type (
	Pool   struct{}
	Member struct{}
)

// NewPool fails.
func NewPool(Mode, int, Starter) (*Pool, error) { return nil, errUnsupported }

func (*Pool) SetPolicy(Policy)                               {}
func (*Pool) Join(Request) (*Member, error)                  { return nil, errUnsupported }
func (*Pool) Close()                                         {}
func (*Member) Run(string, func() error, func() error) error { return errUnsupported }
func (*Member) Restrict(*syscall.ProcAttr, []string)         {}
func (*Member) HostPath(path string) string                  { return path }
func (*Member) Alive() bool                                  { return false }
func (*Member) Leave(bool)                                   {}

// InnerPID returns 0.
func InnerPID(int) int { return 0 }
