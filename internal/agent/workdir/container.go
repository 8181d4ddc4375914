package workdir

import "github.com/billet-sched/billet/internal/agent/overlay"

// Containers holds a directory for each container that exists.
func (l Layout) Containers() string { return l.path("supervisor", "containers") }

// Container takes what the container of an attempt or a replica's process writes outside its working directory.
func (l Layout) Container(key string) string { return l.path("supervisor", "containers", key) }

// ContainerLayers returns what a container's view of its own directory is made of, apart from its image. home is that directory.
// A container mounts its inputs itself, in place of MountInputs.
func (l Layout) ContainerLayers(key, home string) overlay.Layers {
	if home != l.Work(key) {
		return overlay.Layers{Upper: home, Work: l.path("supervisor", "containers", key, "own")}
	}
	layers := l.inputLayers(key)
	if len(layers.Lower) == 0 {
		layers.Upper = home
	}
	return layers
}
