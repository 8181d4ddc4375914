package inputs

import (
	"io/fs"
	"os"
)

func writeFileUncached(path string, data []byte, mode fs.FileMode) error {
	return os.WriteFile(path, data, mode)
}
