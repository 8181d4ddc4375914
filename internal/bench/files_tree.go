package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/billet-sched/billet/internal/files"
)

// GoSource returns the src directory of the installed Go.
func GoSource(ctx context.Context) (string, error) {
	root, err := stdoutOf(exec.CommandContext(ctx, "go", "env", "GOROOT"))
	return filepath.Join(strings.TrimSpace(root), "src"), err
}

// timeTree has rsync and Billet take turns with a copy of the tree, which is in the page cache for both.
// Nothing is removed meanwhile, since a file system is slower to make files where it has just freed some.
func (r *filesRun) timeTree(result *FileTimes) error {
	r.progressf("copying %s", r.Tree)
	dir := filepath.Join(r.dir, "tree")
	regular, err := r.copyTree(dir)
	if err != nil {
		return err
	}
	result.TreeFiles = len(regular)
	for _, e := range regular {
		result.TreeBytes += e.Size
	}
	var cold, edited turns
	for i := range r.Runs {
		r.progressf("timing the tree, run %d of %d", i+1, r.Runs)
		name := fmt.Sprint("tree-", i+1)
		if err := r.takeTurns(&cold, name, dir); err != nil {
			return err
		}
		// Each run edits another file, and those are spread evenly over the tree.
		file := regular[(2*i+1)*len(regular)/(2*r.Runs)]
		if err := appendLine(filepath.Join(dir, file.Path)); err != nil {
			return err
		}
		if err := r.takeTurns(&edited, name, dir); err != nil {
			return err
		}
	}
	result.Cold = compareTimes(cold.billet, cold.rsync)
	result.Edited = compareTimes(edited.billet, edited.rsync)
	return nil
}

// turns has the times of one case.
type turns struct{ billet, rsync []time.Duration }

// takeTurns times rsync into the directory of that name, and then Billet for the owner of that name.
func (r *filesRun) takeTurns(t *turns, name, dir string) error {
	syscall.Sync()
	began := time.Now()
	if _, err := stdoutOf(exec.CommandContext(r.ctx, "rsync", "-a", dir+"/", filepath.Join(r.dir, name))); err != nil {
		return err
	}
	t.rsync = append(t.rsync, time.Since(began))
	took, err := r.timeInput(name, dir)
	t.billet = append(t.billet, took)
	return err
}

// copyTree copies what Billet would send of the tree, and returns the regular files. It leaves
// out the ignore files as well, so that Billet and rsync both have to send all of the copy.
func (r *filesRun) copyTree(to string) (regular []files.Entry, err error) {
	from, err := filepath.Abs(r.Tree)
	if err != nil {
		return nil, err
	}
	source, err := files.ScanDirectory(r.ctx, from)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, e := range source.Entries {
		if base := path.Base(e.Path); !e.Mode.IsDir() && (base == ".gitignore" || base == ".billetignore") {
			continue
		}
		// rsync takes a name that starts with # or ; for a comment.
		names = append(names, "./"+e.Path)
		if e.Mode.IsRegular() {
			regular = append(regular, e)
		}
	}
	if len(regular) == 0 {
		return nil, fmt.Errorf("%s has no files to send", r.Tree)
	}
	cmd := exec.CommandContext(r.ctx, "rsync", "-lptd", "--chmod=u+w", "--from0", "--files-from=-", from+"/", to)
	cmd.Stdin = strings.NewReader(strings.Join(names, "\x00"))
	if _, err := stdoutOf(cmd); err != nil {
		return nil, err
	}
	copied, err := files.ScanDirectory(r.ctx, to)
	if err == nil && len(copied.Entries) < len(names) {
		err = fmt.Errorf("%s is in a repository that ignores some of the tree's files: use another --data-dir", r.dir)
	}
	return regular, err
}

func appendLine(name string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString("// An edit.\n")
	return errors.Join(err, file.Close())
}
