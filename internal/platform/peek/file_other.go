//go:build !linux && !darwin

package peek

import "os"

func openFile(file *os.File) source {
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		return openRegular(file, info)
	}
	return nil
}
