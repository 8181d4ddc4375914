package core

import (
	"iter"
	"slices"
	"strconv"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// These queries tell the file store who may use which files, and which are in use.

// attemptOn returns the task whose attempt has a key on a host, and is active or may yet be reclaimed.
func (s *State) attemptOn(host, key string) *task.Task {
	h := s.replicated.Hosts.Get(host)
	if t := s.replicated.Tasks.ActiveAttempt(h, key); t != nil {
		return t
	}
	return s.replicated.Tasks.GivenUpAttempt(h, key)
}

// MayStoreOutputs reports whether a host may store files for an attempt, and whose they are.
func (s *State) MayStoreOutputs(host, key string) (owner string, ok bool) {
	if t := s.attemptOn(host, key); t != nil && t.NamesOutputs() {
		return t.Owner(), true
	}
	return "", false
}

// MayReadTree reports whether a tree is an input of a host's attempt or replica, and whose it is.
func (s *State) MayReadTree(host string, scope protocol.FileScope, manifest protocol.Digest) (owner string, ok bool) {
	if manifest == "" {
		return "", false
	}
	named := func(in api.Input) bool { return in.Manifest == string(manifest) }
	if t := s.attemptOn(host, scope.Key); t != nil {
		source := s.replicated.Tasks.Get(scope.Source)
		handedOver := source != nil && source.Outputs(0) == manifest &&
			(t.TakesOutputsOf(source.ID()) || t.TakesOutputsOf(source.RequestID()))
		if handedOver || slices.ContainsFunc(t.Spec().Inputs, named) {
			return t.Owner(), true
		}
		return "", false
	}
	if h := s.replicated.Hosts.Get(host); h != nil {
		for r := range s.replicated.Services.On(h) {
			if r.Key() == scope.Key && slices.ContainsFunc(r.Spec().Inputs, named) {
				return r.Service().Owner(), true
			}
		}
	}
	return "", false
}

// TakesOutputsOf reports whether an input of a host's attempt names a task or an array.
func (s *State) TakesOutputsOf(host, key, id string) bool {
	t := s.attemptOn(host, key)
	return t != nil && t.TakesOutputsOf(id)
}

// Outputs yields where the outputs of a task, of an array's tasks or else of a context's are, each with its
// position, from the one that follows a position on. It leaves out tasks that name no outputs, and
// reports false if the pool does not have what is named. The caller checks each one's owner.
func (s *State) Outputs(id, context string, attempt int, after uint64) (iter.Seq2[uint64, protocol.TaskOutputs], bool) {
	table := s.replicated.Tasks
	var tasks iter.Seq[*task.Task]
	var dir func(*task.Task) string
	switch single, array := table.Find(id), table.Array(id); {
	case single != nil:
		tasks = slices.Values([]*task.Task{single})
		dir = func(*task.Task) string { return "" }
	case array != nil:
		tasks = table.NamingOutputs(array, "", after)
		dir = func(t *task.Task) string { return strconv.Itoa(t.Index()) }
	case id == "" && table.Context(context) != nil:
		tasks = table.NamingOutputs(nil, context, after)
		dir = (*task.Task).ID
	default:
		return nil, false
	}
	return func(yield func(uint64, protocol.TaskOutputs) bool) {
		for t := range tasks {
			outputs := protocol.TaskOutputs{Task: t.ID(), Owner: t.Owner(), State: t.State(), Dir: dir(t), Manifest: t.Outputs(attempt)}
			if outputs.Dir == "" {
				outputs.Inputs = t.Spec().Inputs
			}
			if t.NamesOutputs() && t.Serial() > after && !yield(t.Serial(), outputs) {
				return
			}
		}
	}, true
}

// TreesInUse yields the trees that kept tasks and services name, in no order. It may repeat some.
func (s *State) TreesInUse() iter.Seq[protocol.Tree] {
	return func(yield func(protocol.Tree) bool) {
		for tree := range s.replicated.Tasks.Trees {
			if !yield(tree) {
				return
			}
		}
		for _, v := range s.replicated.Services.All() {
			for _, spec := range v.SpecsInUse() {
				for _, in := range spec.Inputs {
					if !yield(protocol.Tree{Owner: v.Owner(), Manifest: protocol.Digest(in.Manifest)}) {
						return
					}
				}
			}
		}
	}
}

// transferOf describes the transfer that a task waits for, or is empty. Only the writer hears of transfers.
func (s *State) transferOf(id string) string {
	if t := s.replicated.Tasks.Get(id); t != nil && s.writer != nil {
		return s.writer.lifecycle.Transfer(t)
	}
	return ""
}

// withTransfer gives a task's transfer as its reason, unless it has another.
func (s *State) withTransfer(status api.TaskStatus) api.TaskStatus {
	if status.Reason == "" && (status.State == api.Assigned || status.State == api.Running) {
		status.Reason = s.transferOf(status.ID)
	}
	return status
}

// explainTransfer adds a task's transfer to the explanation of its placement.
func (s *State) explainTransfer(t *task.Task, e activity.Explanation) activity.Explanation {
	if detail := s.transferOf(t.ID()); detail != "" {
		e.Summary += " Now it is " + detail + "."
		e.Reasons = append(e.Reasons, activity.Reason{Code: activity.Transfer, Count: 1, Hosts: []string{t.Host().ID()}, Detail: detail})
	}
	return e
}
