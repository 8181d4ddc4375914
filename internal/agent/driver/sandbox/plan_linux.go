package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// maxMirrored is the most entries that a mirrored directory may have, each of which takes a mount.
const maxMirrored = 256

// plan is a Policy as it applies to the host's files and mounts at one moment. Its paths
// have no links, are sorted, and name each file once for every mount that shows it.
type plan struct {
	dataDir          string
	hidden, readOnly []string
	// unshared names the mounts that reach only sandboxes that are made after them.
	unshared []string

	// The rest is for an unprivileged agent, whose own files are its attempts' too.
	pinned  []string
	mirrors []mirror
	cgroups []*mountinfo.Info
}

// mirror is a directory that holds secrets. A mount on a file goes when the file is replaced, and the
// new version lies there under another name before that. So a sandbox gets a fixed list of the other entries.
type mirror struct {
	dir     string
	entries []string
	changed unix.Timespec
}

func makePlan(policy Policy) (*plan, error) {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, err
	}
	host := mountTable(mounts)
	p := &plan{
		dataDir:  policy.DataDir.Resolved(),
		hidden:   host.allPaths(policy.hiddenPaths()),
		readOnly: host.allPaths(policy.ReadOnly),
		pinned:   policy.Pinned,
	}
	p.unshared = host.unshared(p.dataDir)
	if unprivileged() {
		p.mirrors = host.mirrors(policy.Secrets)
		p.cgroups = slices.DeleteFunc(slices.Clone(mounts), func(m *mountinfo.Info) bool {
			return m.FSType != "cgroup" && m.FSType != "cgroup2"
		})
	}
	return p, nil
}

func (p Policy) hiddenPaths() []string {
	// The parts of the data directory may be links to other disks, or mounted from there.
	paths := slices.Concat([]string{string(p.DataDir)}, p.DataDir.Parts(), p.Secrets, p.Hidden)
	notes, _ := os.ReadDir(p.DataDir.TempRoots())
	for _, note := range notes {
		paths = append(paths, filepath.Join(p.DataDir.TempRoots(), note.Name()))
	}
	return paths
}

// sameAs reports whether a sandbox that was made by p shows all that one made by other would.
func (p *plan) sameAs(other *plan) bool {
	sameMirror := func(a, b mirror) bool {
		return a.dir == b.dir && slices.Equal(a.entries, b.entries) && a.changed == b.changed
	}
	return p == other || slices.Equal(p.unshared, other.unshared) && slices.EqualFunc(p.mirrors, other.mirrors, sameMirror)
}

// mirrorChanged reports whether an entry has come or gone in a mirrored directory.
func (p *plan) mirrorChanged() bool {
	return slices.ContainsFunc(p.mirrors, func(m mirror) bool {
		var stat unix.Stat_t
		return unix.Stat(m.dir, &stat) != nil || stat.Mtim != m.changed
	})
}

// beneath returns the rest of a path that is dir or lies in it.
func beneath(dir, path string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
	return strings.TrimSuffix(rest, "/"), ok
}

type mountTable []*mountinfo.Info

// allPaths returns every path without links that leads to one of some files, or into one of some directories.
func (t mountTable) allPaths(paths []string) (all []string) {
	for _, path := range paths {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			all = append(all, resolved)
			all = append(all, t.aliases(resolved)...)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// aliases returns the paths at which other mounts of the same file system show a file, or a part of a directory.
func (t mountTable) aliases(path string) (aliases []string) {
	for _, holder := range t {
		rest, ok := beneath(holder.Mountpoint, path)
		if !ok {
			continue
		}
		inFileSystem := filepath.Join(holder.Root, rest)
		for _, other := range t {
			if other == holder || other.Major != holder.Major || other.Minor != holder.Minor {
				continue
			}
			// Either mount may be covered by a third, so the files are compared too.
			if rest, ok := beneath(other.Root, inFileSystem); ok {
				if alias := filepath.Join(other.Mountpoint, rest); sameFile(alias, path) {
					aliases = append(aliases, alias)
				}
			} else if rest, ok := beneath(inFileSystem, other.Root); ok && sameFile(other.Mountpoint, filepath.Join(path, rest)) {
				aliases = append(aliases, other.Mountpoint)
			}
		}
	}
	return aliases
}

func sameFile(a, b string) bool {
	first, errA := os.Lstat(a)
	second, errB := os.Lstat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

// unshared names the mounts outside the data directory whose parents pass nothing on. systemd leaves none.
func (t mountTable) unshared(dataDir string) (names []string) {
	shares := map[int]bool{}
	for _, m := range t {
		shares[m.ID] = strings.Contains(m.Optional, "shared:") || strings.Contains(m.Optional, "master:")
	}
	for _, m := range t {
		if _, own := beneath(dataDir, m.Mountpoint); !own && !shares[m.Parent] {
			names = append(names, fmt.Sprint(m.ID, m.Major, m.Minor, m.Root, m.Mountpoint))
		}
	}
	return names
}

// mirrors leaves out a directory that is large or, like /tmp, for everyone's use.
func (t mountTable) mirrors(secrets []string) (mirrors []mirror) {
	names := map[string][]string{}
	var dirs []string
	for _, secret := range secrets {
		resolved, err := filepath.EvalSymlinks(secret)
		if info, _ := os.Stat(resolved); err != nil || info == nil || !info.Mode().IsRegular() {
			continue
		}
		// Either a link or its target may be replaced.
		for _, path := range []string{secret, resolved} {
			for _, dir := range t.allPaths([]string{filepath.Dir(path)}) {
				names[dir] = append(names[dir], filepath.Base(path))
				dirs = append(dirs, dir)
			}
		}
	}
	slices.Sort(dirs)
	for _, dir := range slices.Compact(dirs) {
		var stat unix.Stat_t
		if unix.Stat(dir, &stat) != nil || stat.Mode&unix.S_ISVTX != 0 || dir == "/" {
			continue
		}
		entries, err := os.ReadDir(dir)
		if err != nil || len(entries) > maxMirrored {
			continue
		}
		m := mirror{dir: dir, changed: stat.Mtim}
		for _, entry := range entries {
			if !slices.Contains(names[dir], entry.Name()) {
				m.entries = append(m.entries, entry.Name())
			}
		}
		if len(m.entries) < len(entries) {
			mirrors = append(mirrors, m)
		}
	}
	return mirrors
}

// HidesAny reports whether sandboxes show something else than the host does at one of some paths, which have no links.
func (p Policy) HidesAny(paths []string) bool {
	mounts, _ := mountinfo.GetMounts(nil)
	for _, hidden := range append(mountTable(mounts).allPaths(p.hiddenPaths()), "/proc") {
		for _, path := range paths {
			if _, ok := beneath(hidden, path); ok {
				return true
			}
		}
	}
	return false
}
