package imagespec

import (
	"errors"
	"path"
	"strings"
)

// Mount shows a path of the host in a container.
type Mount struct {
	Source   string `json:"source"`
	Target   string `json:"target"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// ParseMount reads SOURCE[:TARGET][:ro], or :rw. The target is by default the source.
func ParseMount(text string) (Mount, error) {
	var m Mount
	parts := strings.Split(text, ":")
	if last := len(parts) - 1; last > 0 && (parts[last] == "ro" || parts[last] == "rw") {
		m.ReadOnly = parts[last] == "ro"
		parts = parts[:last]
	}
	m.Source = path.Clean(parts[0])
	m.Target = path.Clean(parts[len(parts)-1])
	switch {
	case len(parts) > 2:
		return Mount{}, errors.New("write PATH or PATH:TO, and add :ro to make it read-only")
	case !path.IsAbs(m.Source):
		return Mount{}, errors.New("give the whole path on the hosts; to send files from here, use inputs")
	case !path.IsAbs(m.Target):
		return Mount{}, errors.New(`after ":" comes the whole path in the container, or ro`)
	case m.Target == "/":
		return Mount{}, errors.New("it would hide the whole image: mount it on a directory, as in /:/host")
	}
	return m, nil
}
