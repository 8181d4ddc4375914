package container

import (
	"path"
	"strings"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/text/imagespec"
)

// Mounts returns the host paths that some work asks for, its workdir among them.
func Mounts(work protocol.ExecSpec) (mounts []imagespec.Mount, _ error) {
	if work.Workdir != "" {
		dir := path.Clean(work.Workdir)
		if dir == "/" {
			return nil, refusal("its workdir / would hide the whole image")
		}
		mounts = append(mounts, imagespec.Mount{Source: dir, Target: dir})
	}
	for _, text := range work.Mounts {
		m, err := imagespec.ParseMount(text)
		if err != nil {
			return nil, refusal("its mount %q is not valid: %v", text, err)
		}
		mounts = append(mounts, m)
	}
	return mounts, nil
}

// CheckAllowed refuses a mount whose source leads to a path that is not allowed. The longest allowed path that holds it decides.
func CheckAllowed(m imagespec.Mount, leadsTo string, allowed []driver.AllowedMount) error {
	longest := ""
	readOnly := false
	for _, a := range allowed {
		for _, dir := range []string{a.Path, a.Resolved} {
			if within(leadsTo, dir) && (len(dir) > len(longest) || dir == longest && a.ReadOnly) {
				longest = dir
				readOnly = a.ReadOnly
			}
		}
	}
	switch {
	case longest == "" && leadsTo != m.Source:
		return refusal("%s cannot be mounted, since a link leads from it to a path that its host's agent does not list with --allow-mount", m.Source)
	case longest == "":
		return refusal("%s cannot be mounted, since its host's agent does not list it with --allow-mount", m.Source)
	case readOnly && !m.ReadOnly:
		return refusal("%s can be mounted only with :ro, since its host's agent has --allow-mount %s:ro", m.Source, longest)
	}
	return nil
}

// within reports whether a clean path is dir, or lies beneath it.
func within(name, dir string) bool {
	return dir != "" && strings.HasPrefix(name+"/", strings.TrimSuffix(dir, "/")+"/")
}
