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

// repository is a git working copy.
type repository struct {
	top string
	// tracked has the tracked files and their directories, as paths from top.
	tracked func() (map[string]bool, error)
}

func isRepository(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, ".git"))
	return err == nil
}

// openRepository returns the repository at top, and the rules that it has outside its .gitignore files.
func openRepository(ctx context.Context, top string) (*repository, rules, error) {
	own, common := gitDirectories(top)
	repo := &repository{top: top, tracked: sync.OnceValues(func() (map[string]bool, error) {
		names, err := trackedFiles(own)
		tracked := map[string]bool{}
		for _, name := range names {
			for ; !tracked[name] && name != "."; name = filepath.Dir(name) {
				tracked[name] = true
			}
		}
		return tracked, err
	})}
	global, err := rules(nil).with(globalIgnoreFile(ctx, top), top)
	if err != nil {
		// Git too goes on without it, as when HOME is another user's.
		global = nil
	}
	all, err := global.with(filepath.Join(common, "info", "exclude"), top)
	return repo, all, err
}

// tracks reports whether git tracks an absolute path, or something beneath it. A nil repository tracks nothing.
func (r *repository) tracks(file string) (bool, error) {
	if r == nil {
		return false, nil
	}
	tracked, err := r.tracked()
	return tracked[strings.TrimPrefix(file[len(r.top):], "/")], err
}

// globalIgnoreFile asks git for the user's own ignore file, and otherwise returns the usual one.
func globalIgnoreFile(ctx context.Context, top string) string {
	// This command reads settings and nothing else, so it runs no hook or file system monitor.
	cmd := exec.CommandContext(ctx, "git", "-C", top, "config", "--path", "core.excludesFile")
	// In a hook, this names the hook's repository, which may not be this one.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "GIT_DIR=") })
	if file, err := cmd.Output(); err == nil {
		return from(top, strings.TrimSpace(string(file)))
	}
	if config := os.Getenv("XDG_CONFIG_HOME"); config != "" {
		return filepath.Join(config, "git", "ignore")
	}
	return filepath.Join(os.Getenv("HOME"), ".config", "git", "ignore")
}

// gitDirectories finds a working copy's own git files, which are elsewhere for a linked
// worktree or a submodule, and those that the worktrees of its repository have in common.
func gitDirectories(top string) (own, common string) {
	own = filepath.Join(top, ".git")
	if text, err := os.ReadFile(own); err == nil {
		own = from(top, strings.TrimSpace(strings.TrimPrefix(string(text), "gitdir:")))
	}
	if text, err := os.ReadFile(filepath.Join(own, "commondir")); err == nil {
		return own, from(own, strings.TrimSpace(string(text)))
	}
	return own, own
}

// from returns a path that may be relative to dir as one that is not.
func from(dir, file string) string {
	if filepath.IsAbs(file) {
		return file
	}
	return filepath.Join(dir, file)
}
