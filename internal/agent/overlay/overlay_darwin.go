package overlay

import (
	"errors"
	"os"
)

// Open is not supported.
func Open(Layers) (*os.File, error) { return nil, errors.ErrUnsupported }

// Mount is not supported.
func Mount(Layers, string) error { return errors.ErrUnsupported }

// RemoveMountPoint is not supported.
func RemoveMountPoint(string) error { return errors.ErrUnsupported }

// Hide is not supported.
func Hide(string) error { return errors.ErrUnsupported }
