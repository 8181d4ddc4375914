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
	waits := t.State() == api.Assigned && !t.Stopping() && t.Spec().Image != ""
	if !waits || !imagespec.IsDigest(resolved) {
		return
	}
	m.Decide(&change.ImagePinned{TaskRef: t.Ref(), Digest: cmp.Or(t.ImageDigest(), resolved)})
	m.OrderResume(t)
}
