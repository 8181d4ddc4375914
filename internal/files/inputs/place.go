package inputs

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// beneath returns the path from dir to something that lies in it.
func beneath(dir, name string) (string, bool) {
	relative, err := filepath.Rel(dir, name)
	return relative, err == nil && relative != "." && filepath.IsLocal(relative)
}

func containerOf(it *item, items []*item) (container *item) {
	if it.Path == "" || it.To != "" {
		return nil
	}
	for _, other := range items {
		_, inside := beneath(other.absolute, it.absolute)
		if other.isDirectory && inside && (container == nil || len(other.absolute) > len(container.absolute)) {
			container = other
		}
	}
	return container
}

// containersFirst moves an input that comes before its container to just after it. The container
// may have a link in its place, which must not replace what was asked for by name.
func containersFirst(items []*item) []*item {
	var ordered []*item
	waiting := map[*item][]*item{}
	var add func(it *item)
	add = func(it *item) {
		ordered = append(ordered, it)
		for _, inner := range waiting[it] {
			add(inner)
		}
	}
	for _, it := range items {
		if it.container == nil || slices.Contains(ordered, it.container) {
			add(it)
		} else {
			waiting[it.container] = append(waiting[it.container], it)
		}
	}
	return ordered
}

// placeOf returns the path of an input in the working directory. Its container's is known.
func placeOf(it *item, base string) string {
	name := filepath.Base(it.absolute)
	switch {
	case it.container != nil:
		relative, _ := beneath(it.container.absolute, it.absolute)
		return path.Join(it.container.place, relative)
	case it.isDirectory:
		return path.Clean(it.To)
	case it.To == "":
		if relative, ok := beneath(base, it.absolute); ok {
			return relative
		}
		return name
	case strings.HasSuffix(it.To, "/") || path.Base(it.To) == ".":
		return path.Join(it.To, name)
	}
	return path.Clean(it.To)
}

// directory returns where the top of an input's tree goes.
func (it *item) directory() string {
	if it.isDirectory {
		return it.place
	}
	return path.Dir(it.place)
}
