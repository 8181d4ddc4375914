package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// plan is a Policy as it applies to the host's files and mounts at one moment. Its paths
// have no links, are sorted, and name each file once for every mount that shows it.
type plan struct {
	dataDir          string
	hidden, readOnly []string
	unshared         []hostMount

	// The rest is for an unprivileged agent, whose own files are its attempts' too.
	pinned   []string
	listings []listing
	// cgroups are the mount points of hierarchies.
	cgroups         []string
	mayChangeCgroup bool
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
	p.unshared = host.unshared(p.hidden)
	if !unprivileged() {
		return p, nil
	}
	p.listings = host.listings(policy.Secrets)
	for _, m := range mounts {
		if m.FSType == "cgroup" || m.FSType == "cgroup2" {
			p.cgroups = append(p.cgroups, m.Mountpoint)
		}
	}
	p.mayChangeCgroup = mayChangeCgroup()
	return p, nil
}

// Resolve returns the policy with every path, free of links, that now leads to what it hides or makes read-only.
// Hidden then includes the data directory and the secrets.
func (p Policy) Resolve() (Policy, error) {
	mounts, err := mountinfo.GetMounts(nil)
	host := mountTable(mounts)
	p.Hidden = host.allPaths(p.hiddenPaths())
	p.Secrets = host.allPaths(p.Secrets)
	p.ReadOnly = host.allPaths(p.ReadOnly)
	return p, err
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

// beneath returns the rest of a path that is dir or lies in it.
func beneath(dir, path string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
	return strings.TrimSuffix(rest, "/"), ok
}

func contains(dir, path string) bool {
	_, ok := beneath(dir, path)
	return ok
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

// HidesAny reports whether sandboxes show something else than the host does at one of some paths, which have no links.
func (p Policy) HidesAny(paths []string) bool {
	mounts, _ := mountinfo.GetMounts(nil)
	for _, hidden := range append(mountTable(mounts).allPaths(p.hiddenPaths()), "/proc") {
		if slices.ContainsFunc(paths, func(path string) bool { return contains(hidden, path) }) {
			return true
		}
	}
	return false
}
