package files

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// repository is a git working copy. Without the git program, or where git refuses the
// working copy, it has no tracked files and only the usual ignore files count.
type repository struct {
	top string
	// tracked has the tracked files and their directories, as paths from top.
	tracked func() map[string]bool
}

func isRepository(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, ".git"))
	return err == nil
}

// openRepository returns the repository at top, and the rules that it has outside its .gitignore files.
func openRepository(ctx context.Context, top string) (*repository, rules, error) {
	repo := &repository{top: top, tracked: sync.OnceValue(func() map[string]bool {
		tracked := map[string]bool{}
		for name := range strings.SplitSeq(git(ctx, top, "ls-files", "-z", "--cached"), "\x00") {
			for ; !tracked[name] && name != "."; name = filepath.Dir(name) {
				tracked[name] = true
			}
		}
		return tracked
	})}
	global, err := rules(nil).with(globalIgnoreFile(ctx, top), top)
	if err != nil {
		// Git too goes on without it, as when HOME is another user's.
		global = nil
	}
	all, err := global.with(filepath.Join(commonDirectory(top), "info", "exclude"), top)
	return repo, all, err
}

// tracks reports whether git tracks an absolute path, or something beneath it. A nil repository tracks nothing.
func (r *repository) tracks(file string) bool {
	return r != nil && r.tracked()[strings.TrimPrefix(file[len(r.top):], "/")]
}

func globalIgnoreFile(ctx context.Context, top string) string {
	if file := strings.TrimSpace(git(ctx, top, "config", "--path", "core.excludesFile")); file != "" {
		return from(top, file)
	}
	if config := os.Getenv("XDG_CONFIG_HOME"); config != "" {
		return filepath.Join(config, "git", "ignore")
	}
	return filepath.Join(os.Getenv("HOME"), ".config", "git", "ignore")
}

// commonDirectory finds the repository's own files, which are elsewhere for a linked worktree or a submodule.
func commonDirectory(top string) string {
	dir := filepath.Join(top, ".git")
	if text, err := os.ReadFile(dir); err == nil {
		dir = from(top, strings.TrimSpace(strings.TrimPrefix(string(text), "gitdir:")))
	}
	if text, err := os.ReadFile(filepath.Join(dir, "commondir")); err == nil {
		dir = from(dir, strings.TrimSpace(string(text)))
	}
	return dir
}

// from returns a path that may be relative to dir as one that is not.
func from(dir, file string) string {
	if filepath.IsAbs(file) {
		return file
	}
	return filepath.Join(dir, file)
}

// git returns what a git command prints in dir, or nothing if it fails.
func git(ctx context.Context, dir string, args ...string) string {
	// A repository's own settings could otherwise have git start a program.
	cmd := exec.CommandContext(ctx, "git", slices.Concat([]string{"-C", dir, "-c", "core.fsmonitor="}, args)...)
	// In a hook, these name the hook's repository, which may not be this one.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return name == "GIT_DIR" || name == "GIT_WORK_TREE" || name == "GIT_INDEX_FILE"
	})
	out, err := cmd.Output()
	if err != nil {
		return ""
	}
	return string(out)
}
