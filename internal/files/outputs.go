package files

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"
)

// maxLinks is how many links a path may lead through, as on Linux.
const maxLinks = 40

// Why a plainly named output is missing.
var (
	errAbsent   = errors.New("does not exist")
	errDangling = errors.New("is a link to something that does not exist")
	errOutside  = errors.New("is a link that leads out of the working directory")
	errSpecial  = errors.New("is neither a file nor a directory")
)

// Missing is a plainly named output that could not be taken.
type Missing struct {
	Name string
	// Reason follows the name in a sentence.
	Reason string
}

// String says, for example, `the output "report.xml" does not exist`.
func (m Missing) String() string { return fmt.Sprintf("the output %q %s", m.Name, m.Reason) }

// ScanOutputs scans what the patterns name beneath root, which must stay open until the source is sent.
// A directory stands for all beneath it. A link that is named plainly, or is on the way to a pattern's first
// wildcard, stands for what it leads to within root; every other link is kept as a link.
func ScanOutputs(ctx context.Context, root *os.Root, patterns []string) (*Source, []Missing, error) {
	var missing []Missing
	s := &Source{open: func() (*os.Root, error) { return root.OpenRoot(".") }}
	s.list = func(l *listing) error {
		missing = nil
		l.top = root.Name()
		for _, pattern := range patterns {
			reason, err := l.addOutput(path.Clean(pattern))
			if err != nil {
				return err
			}
			if reason != nil {
				missing = append(missing, Missing{pattern, reason.Error()})
			}
		}
		return nil
	}
	if err := s.scan(ctx); err != nil {
		return nil, nil, err
	}
	return s, missing, nil
}

// addOutput adds what one pattern names. If that is a plain name, and is missing, it returns the reason.
func (l *listing) addOutput(pattern string) (reason, err error) {
	// A name that exists matches itself, whatever characters it has.
	reason, err = l.addNamed(pattern)
	if reason == nil || err != nil {
		return nil, err
	}
	name, plain := unescape(pattern)
	if plain {
		return l.addNamed(name)
	}
	base, _ := doublestar.SplitPattern(pattern)
	base, _ = unescape(base)
	dir, reason, err := l.resolve(base)
	if reason != nil || err != nil || !dir.info.IsDir() {
		return nil, err
	}
	return nil, l.addMatches(dir, pattern)
}

func (l *listing) addNamed(name string) (reason, err error) {
	f, reason, err := l.resolve(name)
	if reason != nil || err != nil {
		return reason, err
	}
	return nil, l.addWithParents(f)
}

func (l *listing) addWithParents(f found) error {
	for name := range parents(f.name) {
		if i, ok := l.index[name]; ok && l.entries[i].Mode.IsDir() {
			break
		}
		dir, reason, err := l.resolve(name)
		if err != nil {
			return err
		}
		if reason != nil || !dir.info.IsDir() {
			return l.readError(name, errChanged)
		}
		if err := l.add(dir); err != nil {
			return err
		}
	}
	return l.addAll(f)
}

// addMatches adds what matches the pattern beneath dir.
func (l *listing) addMatches(dir found, pattern string) error {
	if len(dir.name) > maxPath {
		return l.total.add(&Entry{Path: dir.name})
	}
	children, err := l.children(dir)
	if err != nil {
		return err
	}
	for _, child := range children {
		switch {
		case doublestar.MatchUnvalidated(pattern, child.name):
			err = l.addWithParents(child)
		case child.info.IsDir() && mayMatchBeneath(pattern, child.name):
			err = l.addMatches(child, pattern)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func mayMatchBeneath(pattern, dir string) bool {
	return strings.Contains(pattern, "**") || strings.Count(pattern, "/") > strings.Count(dir, "/")
}

// unescape removes a pattern's backslashes, and reports whether it is a plain name, with no wildcard.
func unescape(pattern string) (name string, plain bool) {
	var text []byte
	plain = true
	for i := 0; i < len(pattern); i++ {
		if pattern[i] == '\\' && i+1 < len(pattern) {
			i++
		} else if strings.IndexByte("*?[{", pattern[i]) >= 0 {
			plain = false
		}
		text = append(text, pattern[i])
	}
	return path.Clean(string(text)), plain
}

// resolve follows the links in a path, as far as they stay beneath the root. A root cannot do that for
// us, since it refuses an absolute link to its own files, such as `ln -s $PWD/run1 latest` makes.
func (l *listing) resolve(name string) (f found, reason, err error) {
	if name != "." && !validPath(name) {
		return found{}, errAbsent, nil
	}
	absent := errAbsent
	origin := "."
	rest := strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(origin, rest[0])
		rest = rest[1:]
		if next == ".." {
			return found{}, errOutside, nil
		}
		info, err := l.root.Lstat(next)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ENAMETOOLONG) || links > maxLinks {
			return found{}, absent, nil
		}
		if err != nil {
			return found{}, nil, l.readError(next, err)
		}
		if info.Mode().Type() != fs.ModeSymlink {
			origin = next
			f = found{name, origin, info}
			continue
		}
		target, err := l.root.Readlink(next)
		if err != nil {
			return found{}, nil, l.readError(next, err)
		}
		if path.IsAbs(target) {
			origin = "."
			target = l.relative(target)
		}
		if len(rest) == 0 {
			absent = errDangling
		}
		links++
		rest = append(strings.Split(target, "/"), rest...)
	}
	if !storable(f.info) {
		return found{}, errSpecial, nil
	}
	return f, nil, nil
}

// relative returns an absolute path as one from the root, or ".." if it is elsewhere.
func (l *listing) relative(target string) string {
	resolved, _ := filepath.EvalSymlinks(l.top)
	for _, top := range []string{l.top, resolved} {
		if name, err := filepath.Rel(top, target); err == nil && filepath.IsLocal(name) {
			return name
		}
	}
	return ".."
}

// CheckOutputs refuses a tree that has something which ScanOutputs would not have taken for the patterns.
func (t *Tree) CheckOutputs(patterns []string) error {
	named := map[string]bool{".": slices.ContainsFunc(patterns, func(p string) bool { return path.Clean(p) == "." })}
	onTheWay := map[string]bool{}
	for _, e := range t.Entries {
		if !named[path.Dir(e.Path)] && !matchesAny(patterns, e.Path) {
			continue
		}
		named[e.Path] = true
		for dir := range parents(e.Path) {
			if onTheWay[dir] {
				break
			}
			onTheWay[dir] = true
		}
	}
	// The deepest of the strays says the most.
	for _, e := range slices.Backward(t.Entries) {
		if !named[e.Path] && !onTheWay[e.Path] {
			return fmt.Errorf("the host stored %q, which is not among the task's outputs", e.Path)
		}
	}
	return nil
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		pattern = path.Clean(pattern)
		unescaped, plain := unescape(pattern)
		return pattern == name || plain && unescaped == name || doublestar.MatchUnvalidated(pattern, name)
	})
}
