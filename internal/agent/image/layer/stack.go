package layer

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// maxSteps bounds the names on the way to a file, with those in symbolic links.
	maxSteps = 256
	// maxTable bounds /etc/passwd and /etc/group.
	maxTable = 4 << 20
)

// Visible takes layers' directories, topmost first, and returns those that an overlay needs.
// The kernel refuses a directory that comes twice, and ignores the mark on an opaque root.
func Visible(layers []string) (visible []string) {
	for _, dir := range layers {
		if !slices.Contains(visible, dir) {
			visible = append(visible, dir)
		}
		if isOpaque(dir) {
			break
		}
	}
	return visible
}

// find returns what an overlay of some layers has at a path, none of whose directories is a link. For a directory, those
// are all the layers that add to it. info is nil if it has nothing there.
func find(layers []string, name string) (having []string, info fs.FileInfo) {
	for _, dir := range layers {
		found, err := os.Lstat(filepath.Join(dir, name))
		switch {
		case err != nil:
			continue
		case found.Mode()&fs.ModeCharDevice != 0, info != nil && !found.IsDir():
			return having, info
		}
		having = append(having, dir)
		info = found
		if !found.IsDir() || isOpaque(filepath.Join(dir, name)) {
			break
		}
	}
	return having, info
}

// readFile reads a file as a process in an overlay of the layers would. It returns nothing if there is no regular file.
func readFile(layers []string, name string) ([]byte, error) {
	// stacks has the layers that make up the root, and each directory from there to dir.
	stacks := [][]string{layers}
	dir := "/"
	rest := strings.Split(name, "/")
	for steps := 0; len(rest) > 0; steps++ {
		if steps == maxSteps {
			return nil, fmt.Errorf("too many links lead to its %s", name)
		}
		next := path.Join(dir, rest[0])
		rest = rest[1:]
		if len(next) <= len(dir) {
			// The name was ".", ".." or empty.
			dir = next
			stacks = stacks[:1+strings.Count(strings.TrimSuffix(dir, "/"), "/")]
			continue
		}
		having, info := find(stacks[len(stacks)-1], next)
		switch {
		case info == nil:
			return nil, nil
		case info.IsDir():
			dir = next
			stacks = append(stacks, having)
		case info.Mode()&fs.ModeSymlink != 0:
			target, err := os.Readlink(filepath.Join(having[0], next))
			if err != nil {
				return nil, err
			}
			if path.IsAbs(target) {
				dir = "/"
				stacks = stacks[:1]
			}
			rest = append(strings.Split(target, "/"), rest...)
		case len(rest) > 0 || !info.Mode().IsRegular():
			return nil, nil
		case info.Size() > maxTable:
			return nil, fmt.Errorf("its %s takes more than %d MiB", name, maxTable>>20)
		default:
			return os.ReadFile(filepath.Join(having[0], next))
		}
	}
	return nil, nil
}
