package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// plan is a Policy as it applies to the host's files and mounts at one moment. Its paths
// have no links, are sorted, and name each file once for every mount that shows it.
type plan struct {
	dataDir          string
	hidden, readOnly []string
	unshared         []hostMount

	// The rest is for an unprivileged agent, whose own files are its attempts' too.
	// root is changedRoot, or "" for the namespace's own.
	root     string
	pinned   []string
	listings []listing
	// cgroups are the mount points of hierarchies.
	cgroups         []string
	mayChangeCgroup bool
}

func makePlan(policy Policy) (*plan, error) {
	host := newSurvey()
	p := &plan{
		dataDir:  policy.DataDir.Resolved(),
		hidden:   host.allPaths(policy.hiddenPaths()),
		readOnly: host.allPaths(policy.ReadOnly),
		pinned:   policy.Pinned,
	}
	p.unshared = host.unshared(p.hidden)
	if unprivileged() {
		if !policy.UserNamespaces {
			p.root = changedRoot
		}
		p.listings = host.listings(policy.Secrets)
		p.mayChangeCgroup = mayChangeCgroup()
		for _, m := range host.mounts {
			if m.FSType == "cgroup" || m.FSType == "cgroup2" {
				p.cgroups = append(p.cgroups, m.Mountpoint)
			}
		}
	}
	if host.err != nil {
		return nil, host.err
	}
	return p, nil
}

// Resolve returns the policy with every path, free of links, that now leads to what it hides or makes read-only.
// Hidden then includes the data directory and the secrets.
func (p Policy) Resolve() (Policy, error) {
	host := newSurvey()
	p.Hidden = host.allPaths(p.hiddenPaths())
	p.Secrets = host.allPaths(p.Secrets)
	p.ReadOnly = host.allPaths(p.ReadOnly)
	return p, host.err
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

// HidesAny reports whether sandboxes show something else than the host does at one of some paths, which have no links.
func (p Policy) HidesAny(paths []string) bool {
	for _, hidden := range append(newSurvey().allPaths(p.hiddenPaths()), "/proc") {
		if slices.ContainsFunc(paths, func(path string) bool { return contains(hidden, path) }) {
			return true
		}
	}
	return false
}
