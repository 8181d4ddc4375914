package client

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/files"
)

// These rules say where outputs are written, and what they must not replace there.

// directoryName returns a directory's name that is one task's alone, and is never such as ".." or ".git".
func directoryName(id string) string {
	name := strings.NewReplacer("%", "%25", "/", "%2F").Replace(id)
	if rest, ok := strings.CutPrefix(name, "."); ok {
		return "%2E" + rest
	}
	return name
}

// openTarget opens dir, or the directory in it that has a name, and creates what is missing.
func openTarget(dir, name string) (*os.Root, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil || name == "" {
		return root, err
	}
	defer root.Close()
	if err := root.Mkdir(name, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if info, err := root.Lstat(name); err == nil && !info.IsDir() {
		return nil, fmt.Errorf("write %s: a file or a link is in the way: move it, or fetch to another place", filepath.Join(dir, name))
	}
	return root.OpenRoot(name)
}

// checkRepositories refuses a .git that would be written over a local one, unless a pattern spells
// it out. That happens when a task runs "git init" or "git clone" in its copy of a working copy.
func checkRepositories(tree *files.Tree, patterns []string, root *os.Root) error {
	for _, e := range tree.Entries {
		spellsOut := func(pattern string) bool { return strings.HasPrefix(path.Clean(pattern)+"/", e.Path+"/") }
		if path.Base(e.Path) != ".git" || slices.ContainsFunc(patterns, spellsOut) {
			continue
		}
		if _, err := root.Lstat(e.Path); err == nil {
			return fmt.Errorf("they have %q, which would overwrite the repository here: fetch to another place", e.Path)
		}
	}
	return nil
}

func isCurrentDirectory(root *os.Root) bool {
	here, err := os.Stat(".")
	there, rootErr := root.Stat(".")
	return err == nil && rootErr == nil && os.SameFile(here, there)
}
