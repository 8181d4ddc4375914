package files

import (
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"
)

const (
	gitIgnore    = ".gitignore"
	billetIgnore = ".billetignore"
)

// filter decides which of one directory's contents are sent. The rules of .billetignore
// files come first, then whether git tracks a file, and then git's rules.
type filter struct {
	// dir is absolute, and has no links in it.
	dir         string
	repository  *repository
	git, billet rules
	// ignored is set in an ignored directory, which is entered only for the exceptions in it.
	ignored exclusion
}

// exclusion says whose rule leaves something out.
type exclusion int

const (
	notExcluded exclusion = iota
	excludedByGit
	excludedByBillet
)

// filterAbove returns the filter of dir before its own ignore files are read: the rules of the directories
// above it in its repository. Since dir was asked for by name, git's do not count if they leave it out.
func filterAbove(ctx context.Context, dir string) (filter, error) {
	var way []string
	for at := dir; !isRepository(at); at = filepath.Dir(at) {
		if at == filepath.Dir(at) {
			return filter{dir: dir}, nil
		}
		way = append(way, at)
	}
	if len(way) == 0 {
		return filter{dir: dir}, nil
	}
	f := filter{dir: filepath.Dir(way[len(way)-1])}
	for _, next := range slices.Backward(way) {
		var err error
		f, err = f.withOwnRules(ctx, isRepository(f.dir), true, true)
		if err != nil {
			return filter{}, err
		}
		f.ignored = f.exclusionOf(next, true)
		f.dir = next
	}
	if f.ignored == excludedByGit {
		f.git = nil
	}
	f.ignored = notExcluded
	return f, nil
}

// withOwnRules adds the rules of the directory itself.
func (f filter) withOwnRules(ctx context.Context, hasRepository, hasGitIgnore, hasBilletIgnore bool) (_ filter, err error) {
	if hasRepository {
		// The rules of an outer repository do not reach into this one.
		f.repository, f.git, err = openRepository(ctx, f.dir)
		if f.ignored == excludedByGit {
			f.ignored = notExcluded
		}
	}
	if hasGitIgnore && err == nil {
		f.git, err = f.git.with(filepath.Join(f.dir, gitIgnore), f.dir)
	}
	if hasBilletIgnore && err == nil {
		f.billet, err = f.billet.with(filepath.Join(f.dir, billetIgnore), f.dir)
	}
	return f, err
}

// withoutBlanketRules drops the rules, such as "*" or "build/*", that leave out a file of any name in the
// directory. It keeps those of the directory's own .billetignore, which are meant for this very case.
func (f filter) withoutBlanketRules() filter {
	isBlanket := func(r rule) bool { return !r.includes && r.matches(path.Join(f.dir, "\x00"), false) }
	f.git = slices.DeleteFunc(slices.Clone(f.git), isBlanket)
	f.billet = slices.DeleteFunc(slices.Clone(f.billet), func(r rule) bool { return path.Clean(r.dir) != f.dir && isBlanket(r) })
	return f
}

// exclusionOf decides about something in the directory by the rules alone.
func (f filter) exclusionOf(file string, isDirectory bool) exclusion {
	switch r := f.billet.match(file, isDirectory); {
	case r != nil && !r.includes:
		return excludedByBillet
	case r != nil && (r.anchored || f.ignored == notExcluded):
		return notExcluded
	case f.ignored != notExcluded:
		return f.ignored
	}
	if r := f.git.match(file, isDirectory); r != nil && !r.includes {
		return excludedByGit
	}
	return notExcluded
}

// addFiltered adds what the filter lets through of a directory's contents.
func (l *listing) addFiltered(dir found, f filter) error {
	children, err := l.children(dir)
	if err != nil {
		return err
	}
	has := func(name string) bool {
		return slices.ContainsFunc(children, func(child found) bool { return child.info.Name() == name })
	}
	f, err = f.withOwnRules(l.ctx, has(".git"), has(gitIgnore), has(billetIgnore))
	if err != nil {
		return err
	}
	if err := l.addUnignored(children, f); err != nil {
		return err
	}
	if dir.name != "." {
		return nil
	}
	// A directory such as .venv keeps all its contents from git. Whoever names it wants them.
	if l.allIgnored() && !has(".git") {
		l.leftOut = ""
		if err := l.addUnignored(children, f.withoutBlanketRules()); err != nil {
			return err
		}
	}
	if l.allIgnored() {
		return fmt.Errorf(`everything in it is ignored, such as %q: name the files that you want, or list them after "!" in a %s`,
			l.leftOut, billetIgnore)
	}
	return nil
}

// allIgnored reports whether the rules have left out something, and let nothing through that counts.
func (l *listing) allIgnored() bool {
	return l.leftOut != "" && !slices.ContainsFunc(l.entries, isContent)
}

// isContent is false for a directory, and for a file that only keeps one in a repository.
func isContent(e Entry) bool {
	return !e.Mode.IsDir() && !slices.Contains([]string{gitIgnore, billetIgnore, ".gitkeep", ".keep"}, path.Base(e.Path))
}

func (l *listing) addUnignored(children []found, f filter) error {
	for _, child := range children {
		if child.info.Name() == ".git" {
			continue
		}
		if err := l.addUnlessIgnored(child, f); err != nil {
			return err
		}
	}
	return nil
}

func (l *listing) addUnlessIgnored(child found, f filter) (err error) {
	file := path.Join(f.dir, child.info.Name())
	excluded := f.exclusionOf(file, child.info.IsDir())
	wanted := excluded == notExcluded
	if excluded == excludedByGit {
		if wanted, err = f.repository.tracks(file); err != nil {
			return err
		}
	}
	if child.info.IsDir() && (wanted || f.billet.includeBeneath(file)) {
		before := len(l.entries)
		f.dir = file
		f.ignored = excluded
		if !wanted {
			// Nothing in here is tracked, not even by a repository of its own.
			f.ignored = excludedByBillet
		}
		if err := l.addFiltered(child, f); err != nil {
			return err
		}
		wanted = wanted || len(l.entries) > before
	}
	if !wanted {
		l.leftOut = child.name
		return nil
	}
	return l.add(child)
}
