package container

import (
	"errors"
	"os"

	oci "github.com/opencontainers/runtime-spec/specs-go"
)

// macOS has no containers. Create fails in startInit, so nothing else here is called.

type initProcess struct{}

func startInit(Fork, *oci.Linux) (*initProcess, error) { return nil, errors.ErrUnsupported }
func (*initProcess) end()                              {}
func (*initProcess) others() []int                     { return nil }
func idInside(int) int                                 { return 0 }
func seccompProfile() *oci.LinuxSeccomp                { return nil }

func (*Container) makeBundle() error           { return errors.ErrUnsupported }
func (*Container) inBundle(func() error) error { return errors.ErrUnsupported }
func (*Container) reclaimOwnDirectory() error  { return errors.ErrUnsupported }

func receiveTerminal(string, func() error) (*os.File, error) { return nil, errors.ErrUnsupported }

// Look is not supported.
func (*Container) Look(func() error) error { return errors.ErrUnsupported }

// RunInit is not supported.
func RunInit([]string) error { return errors.ErrUnsupported }
