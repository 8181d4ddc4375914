// Package inputs turns the paths that a document gives as inputs into trees, and decides where each goes.
package inputs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// Local is the inputs of one document.
type Local struct {
	base  string
	lists []*list
	// trees has each distinct tree once, and order has them as they were found.
	trees map[treeKey]*tree
	order []*tree
	// isDirectory is known for each absolute path that has been looked at.
	isDirectory map[string]bool
}

// list is a list of inputs, and the tasks and services that have it.
type list struct {
	items []*item
	users []*[]api.Input
}

// item is one input.
type item struct {
	api.Input
	// The rest is set for an input with a path.
	absolute    string
	isDirectory bool
	// container is the nearest directory input that it lies in, unless it has To.
	container *item
	// place is the path of the file or the directory in the working directory.
	place string
	tree  *tree
}

// treeKey tells trees apart. A file's tree has its name in it.
type treeKey struct{ absolute, name string }

type tree struct {
	treeKey
	// path is how the user would name it.
	path   string
	source *files.Source
	digest protocol.Digest
}

// Find checks that every path in the lists exists. Paths are relative to base, which may be empty.
func Find(base string, lists []*[]api.Input) (*Local, error) {
	l := &Local{base: base, trees: map[treeKey]*tree{}, isDirectory: map[string]bool{}}
	absoluteBase, err := filepath.Abs(base)
	if err != nil {
		return nil, err
	}
	var faults []error
	distinct := map[string]*list{}
	for _, inputs := range lists {
		key := fmt.Sprintf("%q", *inputs)
		if distinct[key] == nil {
			items, errs := l.find(absoluteBase, *inputs)
			faults = append(faults, errs...)
			distinct[key] = &list{items: items}
			l.lists = append(l.lists, distinct[key])
		}
		distinct[key].users = append(distinct[key].users, inputs)
	}
	return l, errors.Join(faults...)
}

func (l *Local) find(absoluteBase string, inputs []api.Input) (items []*item, faults []error) {
	for _, in := range inputs {
		it := &item{Input: in}
		items = append(items, it)
		if in.Path == "" {
			continue
		}
		it.absolute = filepath.Clean(in.Path)
		if !filepath.IsAbs(in.Path) {
			it.absolute = filepath.Join(absoluteBase, in.Path)
		}
		if err := l.look(it); err != nil {
			faults = append(faults, err)
		}
	}
	for _, it := range items {
		it.container = containerOf(it, items)
	}
	items = containersFirst(items)
	for _, it := range items {
		if it.Path == "" {
			continue
		}
		it.place = placeOf(it, absoluteBase)
		it.tree = l.treeOf(it)
		if !utf8.ValidString(it.directory()) {
			faults = append(faults, fmt.Errorf("the input %q would go to a directory whose name is not UTF-8: say where it goes", it.Path))
		}
	}
	return items, faults
}

// localPath returns an input's path from the current directory.
func (l *Local) localPath(it *item) string {
	if l.base == "" || l.base == "." || filepath.IsAbs(it.Path) {
		return it.Path
	}
	// Joining would remove "..", which leads elsewhere after a link.
	return l.base + "/" + it.Path
}

// look finds out what kind of thing an input is. It reports a bad path only the first time.
func (l *Local) look(it *item) error {
	var seen bool
	if it.isDirectory, seen = l.isDirectory[it.absolute]; seen {
		return nil
	}
	name := l.localPath(it)
	info, err := os.Stat(name)
	it.isDirectory = err == nil && info.IsDir()
	l.isDirectory[it.absolute] = it.isDirectory
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return missingError(name)
	case err != nil:
		return fmt.Errorf("the input %q: %w", name, errors.Unwrap(err))
	case !info.IsDir() && !info.Mode().IsRegular():
		return fmt.Errorf("the input %q is neither a file nor a directory: save its data in a file", name)
	}
	return nil
}

// missingError is the path of an input that does not exist.
type missingError string

func (missingError) Unwrap() error { return fs.ErrNotExist }

func (name missingError) Error() string {
	if target, err := os.Readlink(string(name)); err == nil {
		return fmt.Sprintf("the input %q is a link to %q, which does not exist", string(name), target)
	}
	if strings.ContainsAny(string(name), "*?") {
		return fmt.Sprintf("the input %q does not exist: an input is a path, and not a pattern", string(name))
	}
	return fmt.Sprintf("the input %q does not exist", string(name))
}

func (l *Local) treeOf(it *item) *tree {
	key := treeKey{absolute: it.absolute}
	if !it.isDirectory {
		key.name = path.Base(it.place)
	}
	if l.trees[key] == nil {
		l.trees[key] = &tree{treeKey: key, path: l.localPath(it)}
		l.order = append(l.order, l.trees[key])
	}
	return l.trees[key]
}

// Scan scans each distinct path once, and refuses inputs that would replace each other by accident.
func (l *Local) Scan(ctx context.Context) (sources []*files.Source, err error) {
	for _, t := range l.order {
		if t.name == "" {
			t.source, err = files.ScanDirectory(ctx, t.path)
		} else {
			t.source, err = files.ScanFile(ctx, t.path, t.name)
		}
		if err != nil {
			return nil, fmt.Errorf("the input %q: %w", t.path, err)
		}
		sources = append(sources, t.source)
	}
	for _, list := range l.lists {
		if err := checkClashes(list.items); err != nil {
			return nil, err
		}
	}
	return sources, nil
}

// Replace points the lists that Find was given at new ones, which name the stored trees. Call it once those are sent.
func (l *Local) Replace() {
	for _, t := range l.order {
		t.digest = t.source.Digest()
	}
	for _, list := range l.lists {
		stored := make([]api.Input, len(list.items))
		for i, it := range list.items {
			stored[i] = it.stored()
		}
		for _, user := range list.users {
			*user = stored
		}
	}
}

func (it *item) stored() api.Input {
	if it.tree == nil {
		return it.Input
	}
	in := api.Input{Manifest: string(it.tree.source.Manifest), Digest: string(it.tree.digest)}
	if dir := it.directory(); dir != "." {
		in.To = dir
	}
	return in
}
