package container

import (
	"errors"
	"os"
	"syscall"

	oci "github.com/opencontainers/runtime-spec/specs-go"
)

// macOS has no containers. Create fails in startInit, so nothing else here is called.

type initProcess struct{}

type spawner struct{}

func (*Host) startInit(*oci.Linux) (*initProcess, error) { return nil, errors.ErrUnsupported }
func (*initProcess) end()                                {}
func (*initProcess) others() []int                       { return nil }
func (*initProcess) alive() bool                         { return false }
func seccompProfile() *oci.LinuxSeccomp                  { return nil }

func (*Container) makeBundle() error           { return errors.ErrUnsupported }
func (*Container) inBundle(func() error) error { return errors.ErrUnsupported }
func (*Container) reclaimOwnDirectory() error  { return errors.ErrUnsupported }

func checkRoot() error            { return errors.ErrUnsupported }
func openNull() (*os.File, error) { return nil, errors.ErrUnsupported }

func receiveTerminal(string, func() error) (*os.File, error) { return nil, errors.ErrUnsupported }

// GrantRights does nothing.
func GrantRights(*syscall.SysProcAttr) {}

// ReserveUserNamespace does nothing.
func (*Host) ReserveUserNamespace() error { return nil }

// MayExecute reports false.
func (*Container) MayExecute(string) bool { return false }

// Look is not supported.
func (*Container) Look(func() error) error { return errors.ErrUnsupported }

// RunInit is not supported.
func RunInit([]string) error { return errors.ErrUnsupported }
