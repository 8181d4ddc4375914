package sim

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/pkg/api"
)

// This file checks the promises about outputs: a task that names some succeeds only with those
// of its last attempt, and the pool forgets no task whose outputs an open one takes.

// newForgetfulWorld returns a world whose pool forgets ended tasks within seconds. A forgotten
// id is free again, so its client sends each document once, and it has no service.
func newForgetfulWorld(seed uint64) *world {
	w := emptyWorld(seed, 3*time.Second)
	w.populate()
	return w
}

func (w *world) forgets() bool { return w.config.KeepFor < config.KeepFor }

// drawFiles may give a task outputs, and have it take those of a recent task, an array or one of an array's tasks.
func (w *world) drawFiles(t *api.Task) {
	if t.ID == "" {
		return
	}
	if w.chance(0.3) || w.forgets() && w.chance(0.5) {
		t.Outputs = []string{"out"}
	}
	source := w.jobs[fmt.Sprint("t", len(w.jobs)-1-w.IntN(3))]
	if source == nil || len(source.Outputs) == 0 || !source.acknowledged || w.rolledBack || t.Gang != "" || w.chance(0.5) {
		return
	}
	id := source.ID
	if source.Count > 0 && w.chance(0.5) {
		id = api.MemberID(id, w.IntN(source.Count))
	}
	t.After, t.AfterFailure, t.Inputs = []string{id}, w.chance(0.7), []api.Input{{Task: id}}
}

func manifestOf(key string) protocol.Digest {
	return protocol.Digest(fmt.Sprintf("%x", sha256.Sum256([]byte(key))))
}

// storeOutputs reports whether an attempt that ends has stored all the outputs that it names.
func (a *agent) storeOutputs(p *process) bool {
	if len(p.Outputs) > 0 && a.chance(0.95) {
		p.report.Outputs = manifestOf(p.Key)
	}
	return len(p.Outputs) == 0 || p.report.Outputs != ""
}

// checkFiles takes the observer's pool after a commit, or a worker's as it comes from a snapshot.
func (w *world) checkFiles(pool *core.State) {
	inUse := slices.Collect(pool.TreesInUse())
	for _, name := range slices.Sorted(maps.Keys(w.jobs)) {
		j := w.jobs[name]
		if len(j.Outputs)+len(j.Inputs) == 0 {
			continue
		}
		// A task that was adopted without its submission has no command and no files.
		status, _ := pool.Task(j.ID)
		if len(status.Command) == 0 {
			continue
		}
		w.checkManifests(pool, j, inUse)
		if len(j.Inputs) > 0 && !status.State.Final() {
			w.checkSource(pool, j)
		}
	}
}

func (w *world) checkManifests(pool *core.State, j *job, inUse []protocol.Tree) {
	outputs, _ := pool.Outputs(j.ID, "", 0, 0)
	for _, o := range outputs {
		if o.State != api.Succeeded {
			continue
		}
		where, _ := pool.Attempt(o.Task, 0)
		if o.Manifest != manifestOf(where.Key) {
			w.failf("%s has succeeded without its outputs: its manifest is %q", o.Task, o.Manifest)
		}
		if !slices.Contains(inUse, protocol.Tree{Owner: o.Owner, Manifest: o.Manifest}) {
			w.failf("the outputs of %s are not kept", o.Task)
		}
	}
}

func (w *world) checkSource(pool *core.State, j *job) {
	id := j.Inputs[0].Task
	want := 1
	if source := w.jobs[id]; source != nil {
		want = max(1, source.Count)
	}
	kept := 0
	if outputs, found := pool.Outputs(id, "", 0, 0); found {
		for range outputs {
			kept++
		}
	}
	if kept != want {
		w.failf("%s is open, and the pool has forgotten its source: it keeps %d of the %d tasks of %s", j.ID, kept, want, id)
	}
	if status, _ := pool.Task(id); status.Ended != nil && w.committed.Sub(*status.Ended) > 2*w.config.KeepFor {
		w.seen["source kept for a dependent"]++
	}
}
