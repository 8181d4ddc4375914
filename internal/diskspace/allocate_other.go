//go:build !linux

package diskspace

import (
	"errors"
	"os"
)

// Allocate sets blocks aside for a file only on Linux.
func Allocate(*os.File, int64) error { return errors.ErrUnsupported }
