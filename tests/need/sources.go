package need

import (
	"io/fs"
	"path/filepath"
)

// Sources keeps go test from reusing the result of a suite in tests after the programs have changed.
// go test knows nothing of what a test builds, but it tracks the directories that a test reads.
func Sources() error {
	for _, name := range []string{"cmd", "internal", "pkg", "deploy", "examples", "go.mod"} {
		err := filepath.WalkDir(filepath.Join("../..", name), func(_ string, _ fs.DirEntry, err error) error {
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
