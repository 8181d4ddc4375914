package lifecycle

import (
	"cmp"

	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/text/imagespec"
	"github.com/billet-sched/billet/pkg/api"
)

// pinImage answers a host that has resolved the tag of an attempt's image. The first digest is the one that holds.
func (m *Manager) pinImage(t *task.Task, resolved string) {
	// An adopted attempt counts as running, though it may still be waiting.
	waits := (t.State() == api.Assigned || t.Adopted()) && !t.Stopping()
	switch {
	case !waits || !imagespec.IsDigest(resolved):
	case t.Spec().Image != "":
		m.Decide(&change.ImagePinned{TaskRef: t.Ref(), Digest: cmp.Or(t.ImageDigest(), resolved)})
		m.OrderResume(t)
	case t.Adopted():
		// Its submission is lost. A full order shows the host that no digest will come.
		m.OrderAll(t.Host())
	}
}
