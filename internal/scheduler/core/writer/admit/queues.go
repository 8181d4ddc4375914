package admit

import (
	"reflect"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/queue"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/api"
)

// maxNamedQueues is how many queues a refusal suggests.
const maxNamedQueues = 20

// QueueFor finds the leaf that a client's task enters. One that names none goes to
// "default" or else to the only leaf that is open to the client.
func (g *Gate) QueueFor(path, client string) (*queue.Queue, error) {
	q := g.Queues.Get(path)
	if q != nil && q.IsLeaf() {
		return q, g.checkEntry(q, client)
	}
	open := slices.DeleteFunc(g.Queues.LeafPaths(), func(path string) bool { return g.checkEntry(g.Queues.Get(path), client) != nil })
	if path == "" && len(open) == 1 {
		return g.Queues.Get(open[0]), nil
	}
	advice := "use " + strings.Join(open[:min(len(open), maxNamedQueues)], ", ")
	if len(open) == 0 {
		advice = "no queue is open to " + client
	}
	switch {
	case path == "":
		return nil, step.Refuse(protocol.CodeInvalid, "the task names no queue, and the pool has no %q: %s", api.DefaultQueue, advice)
	case q != nil:
		return nil, step.Refuse(protocol.CodeInvalid, "queue %q has queues beneath it, and tasks enter at the leaves: %s", path, advice)
	}
	return nil, step.Refuse(protocol.CodeNotFound, "the pool has no queue %q: %s", path, advice)
}

// checkEntry refuses a client that may not submit to a leaf. The nearest list of submitters decides.
func (g *Gate) checkEntry(leaf *queue.Queue, client string) error {
	admitted := g.Config.Administers(g.Settings(), client)
	for q := leaf; q != nil; q = q.Parent() {
		switch listed := q.Spec().Submitters; {
		case q.Spec().Stopped:
			return step.Refuse(protocol.CodeConflict, "queue %q is stopped, and takes no new tasks", q.Path())
		case slices.Contains(listed, client):
			admitted = true
		case len(listed) > 0 && !admitted:
			return step.Refuse(protocol.CodeForbidden,
				"%s is not among the submitters of queue %q: ask an administrator, or choose another queue", client, q.Path())
		}
	}
	return nil
}

// Configure replaces the pool's settings, and reports whether they were different.
func (g *Gate) Configure(settings *api.Settings, client, trace string) (changed bool, err error) {
	if err := g.CheckOperator(client, "change the settings"); err != nil {
		return false, err
	}
	if err := settings.Validate(); err != nil {
		return false, err
	}
	if reflect.DeepEqual(settings.WithDefaults(), g.Settings().WithDefaults()) {
		return false, nil
	}
	next := queue.NewStore(settings.Queues)
	for _, t := range g.Tasks.Entries() {
		if path := t.Queue().Path(); t.Open() && !next.HasLeaf(path) {
			return false, step.Refuse(protocol.CodeConflict,
				"queue %q still has tasks, such as %s: keep it as a leaf, with stopped: true if you like, until they have ended", path, t.ID())
		}
	}
	g.Decide(&change.SettingsChanged{Settings: settings, Client: client, Trace: g.replicas.HostsChanged("the settings changed", trace)})
	return true, nil
}
