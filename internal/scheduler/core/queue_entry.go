package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

func (s *State) isLeaf(path string) bool {
	q := s.queues[cmp.Or(path, api.DefaultQueue)]
	return q != nil && q.leaf()
}

// queueFor finds the leaf that a client's task enters. One that names none goes to
// "default" or else to the only leaf that is open to the client.
func (s *State) queueFor(path, client string) (*queue, error) {
	q := s.queues[cmp.Or(path, api.DefaultQueue)]
	if q != nil && q.leaf() {
		return q, s.closedTo(q, client)
	}
	var open []string
	for _, path := range slices.Sorted(maps.Keys(s.queues)) {
		if q := s.queues[path]; q.leaf() && s.closedTo(q, client) == nil {
			open = append(open, path)
		}
	}
	advice := "use " + strings.Join(open[:min(len(open), 20)], ", ")
	switch {
	case len(open) == 1 && path == "":
		return s.queues[open[0]], nil
	case len(open) == 0:
		advice = "no queue is open to " + client
	}
	switch {
	case path == "":
		return nil, fmt.Errorf("the task names no queue, and the pool has no %q: %s", api.DefaultQueue, advice)
	case q != nil:
		return nil, fmt.Errorf("queue %q has queues beneath it, and tasks enter at the leaves: %s", path, advice)
	}
	return nil, refuse(protocol.CodeNotFound, "the pool has no queue %q: %s", path, advice)
}

func (s *State) closedTo(leaf *queue, client string) error {
	admitted := s.administers(client)
	for q := leaf; q != nil; q = q.parent {
		switch listed := q.spec.Submitters; {
		case q.spec.Stopped:
			return refuse(protocol.CodeConflict, "queue %q is stopped, and takes no new tasks", q.path)
		case slices.Contains(listed, client):
			admitted = true
		case len(listed) > 0 && !admitted:
			return refuse(protocol.CodeForbidden, "%s is not among the submitters of queue %q: ask an administrator, or choose another queue", client, q.path)
		}
	}
	return nil
}

// keepsQueues refuses settings that would leave a task without its leaf.
func (s *State) keepsQueues(settings *api.Settings) error {
	_, next := plant(settings.Queues, s.index)
	for _, t := range s.arrivals {
		if q := next[t.queue.path]; t.open() && (q == nil || !q.leaf()) {
			return refuse(protocol.CodeConflict, "queue %q still has tasks, such as %s: keep it as a leaf, with stopped: true if you like, until they have ended", t.queue.path, t.id)
		}
	}
	return nil
}
