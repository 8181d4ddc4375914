package sim

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// promises is what an observer who sees everything keeps, to check each step against.
type promises struct {
	// pool follows the stored ledger. commits has the events of each record that ends one.
	pool    *core.State
	reader  ledger.Reader
	commits [][]api.Event
	// committed is the time of the last commit.
	committed time.Time
	// published is how far the relay is known to have come in commits.
	published int
	history
	data [partitions]partitionData

	keys      map[string]bool
	attempts  map[string]bool
	starts    map[string]int
	successes map[string]bool
	epochs    [partitions]uint64
	service   *job
	// rough means that the store went back while hosts were out of touch, so a task may run again.
	rolledBack, rough bool
	latestSkew        time.Duration
}

func newPromises(config core.Config) promises {
	p := promises{
		pool: core.New(config), history: newHistory(),
		keys: map[string]bool{}, attempts: map[string]bool{}, starts: map[string]int{}, successes: map[string]bool{},
	}
	for i := range p.data {
		p.data[i] = newPartitionData()
	}
	return p
}

// audit reads the ledger from a record on. From 0 it begins afresh.
func (w *world) audit(from int) {
	if from == 0 {
		w.pool, w.reader, w.commits, w.published = core.New(w.config), ledger.Reader{}, nil, 0
		w.history = newHistory()
	}
	for i := from; i < len(w.store.ledger); i++ {
		commit, err := w.reader.Read(uint64(i+1), w.store.ledger[i])
		w.commits = append(w.commits, nil)
		if err == nil && commit != nil {
			w.commits[i] = commit.Events()
			err = w.pool.Replay(commit)
		}
		if err != nil {
			w.failf("the ledger is broken: %v", err)
		}
		if commit == nil {
			continue
		}
		w.committed = commit.Time
		if from > 0 {
			w.checkCommit(commit, w.commits[i])
		}
		w.followCommit(commit)
		w.checkCopies(w.commits[i])
	}
}

// checkCommit demands that the ledger gives out no capacity twice, apart from what it adopts.
func (w *world) checkCommit(commit *core.Commit, events []api.Event) {
	for _, e := range events {
		w.seen[string(e.Kind)]++
		if *verbose && e.Partition != nil {
			w.logf("  event %d %s %s/%d %s %s %s", e.Seq, e.Kind, e.Service, *e.Partition, e.Host, e.Role, e.Reason)
		} else if *verbose {
			w.logf("  event %d %s %s %s %s", e.Seq, e.Kind, e.Task, e.Host, e.Reason)
		}
	}
	w.checkFiles(w.pool)
	checked := map[string]bool{}
	for _, c := range commit.Changes {
		if c.Kind == "outputs-expired" {
			w.seen["outputs expired"]++
		}
		switch {
		case c.Why == nil:
		case c.Why.Code == activity.Adopted:
			w.seen["adopted"]++
		case !checked[c.Host]:
			checked[c.Host] = true
			w.checkCapacity(c.Host)
		}
	}
}

func (w *world) checkCapacity(host string) {
	var active []protocol.Attempt
	for _, t := range w.pool.Tasks(0, protocol.TaskFilter{Host: host}) {
		if (t.State == api.Assigned || t.State == api.Running) && t.ExitCode == nil {
			active = append(active, protocol.Attempt{Task: t.ID, Context: t.Context, Exclusivity: t.Exclusivity, Resources: t.Resources, GPUs: t.GPUs})
		}
	}
	for _, a := range w.agents {
		if a.name == host && !w.rough {
			w.checkFit("the ledger", a.host, active)
		}
	}
}

func (w *world) checkFit(where string, host api.Host, attempts []protocol.Attempt) {
	cpu, devices := api.Quantity(0), map[int]api.Quantity{}
	for i, a := range attempts {
		cpu += a.Resources[api.CPU]
		if cpu > host.Capacity[api.CPU] {
			w.failf("%s has given out the cpu of %s twice, to %s", where, host.ID, a.Task)
		}
		for _, device := range a.GPUs {
			devices[device] += min(a.Resources[api.GPU], api.Device)
			if devices[device] > api.Device {
				w.failf("%s has given out device %d of %s twice, to %s", where, device, host.ID, a.Task)
			}
		}
		if a.Exclusivity != api.Exclusive && a.Exclusivity != api.ContextExclusive {
			continue
		}
		for j, b := range attempts {
			if i != j && (a.Exclusivity == api.Exclusive || a.Context != b.Context) {
				w.failf("%s has given out %s twice: %s shares it with %s", where, host.ID, a.Task, b.Task)
			}
		}
	}
}

func (w *world) checkStart(a *agent, attempt protocol.Attempt) {
	w.seen["starts"]++
	j, task := w.jobs[attempt.Command[0]], attempt.Command[0]+" "+attempt.Env["BILLET_INDEX"]
	numbered := task + " " + strconv.Itoa(attempt.Number)
	w.starts[task]++
	switch {
	case w.keys[attempt.Key] || w.attempts[numbered] && !w.rough:
		w.failf("attempt %d of %s starts twice", attempt.Number, attempt.Task)
	case w.starts[task] > 1+j.Retries && j.Gang == "" && !j.Preemptible && !w.rough:
		w.failf("%s has %d retries, and start %d runs it twice", attempt.Task, j.Retries, w.starts[task])
	}
	w.checkImage(j, attempt)
	w.keys[attempt.Key], w.attempts[numbered] = true, true
	running := []protocol.Attempt{attempt}
	for _, key := range slices.Sorted(maps.Keys(a.processes)) {
		if p := a.processes[key]; p.report.Outcome == "" {
			running = append(running, p.Attempt)
		}
	}
	w.checkFit("the agent", a.host, running)
}

func (w *world) checkLead(a *agent, call replica.Action) {
	partition, epoch := call.Replica.Partition, call.Run.Role.Epoch
	if w.rough || !a.leading(call) {
		return
	}
	for _, other := range w.agents {
		for key, earlier := range other.leads {
			if key != call.Run.Key && earlier.Replica.Partition == partition && other.leading(earlier) {
				w.failf("partition %d has two leaders, on %s and %s", partition, other.name, a.name)
			}
		}
	}
	if epoch < w.epochs[partition] {
		w.failf("partition %d is led in epoch %d after %d", partition, epoch, w.epochs[partition])
	}
	w.epochs[partition] = epoch
}

// relay publishes the events of the ledger up to a record, each at its own sequence.
func (w *world) relay(upTo uint64) {
	for ; w.published < min(int(upTo), len(w.commits)); w.published++ {
		for _, e := range w.commits[w.published] {
			switch stored := uint64(len(w.store.events)); {
			case e.Seq == stored+1:
				w.store.events = append(w.store.events, e)
			case e.Seq > stored:
				w.failf("the events stream has a gap from %d to %d", stored, e.Seq)
			case !reflect.DeepEqual(e, w.store.events[e.Seq-1]):
				w.failf("event %d is given out twice", e.Seq)
			}
		}
	}
}

// unfinished says what keeps the pool from being at rest. Once nothing does, it checks the results.
func (w *world) unfinished() string {
	if w.pool.Cursor().Submissions < uint64(len(w.store.submissions)) || w.published < len(w.commits) || w.pool.Behind() {
		return "the inbox or the events lag"
	}
	kept := map[string]int{}
	for _, t := range w.pool.Tasks(0, protocol.TaskFilter{}) {
		if !t.State.Final() {
			why, _ := w.pool.Why(t.ID)
			return fmt.Sprintf("%s is %s: %s", t.ID, t.State, why.Summary)
		}
		if len(t.Command) == 0 {
			continue
		}
		if strings.Contains(t.Reason, "shutting down") && !w.rolledBack {
			w.failf("%s was stopped for no reason", t.ID)
		}
		kept[t.Command[0]]++
		index := ""
		if t.Array != "" {
			index = t.ID[len(t.Array)+1:]
		}
		if t.State == api.Succeeded && !w.successes[t.Command[0]+" "+index] {
			w.failf("%s is recorded as a success that never happened", t.ID)
		}
	}
	if left := w.busyHosts(); left != "" {
		return left
	}
	for _, name := range slices.Sorted(maps.Keys(w.jobs)) {
		j := w.jobs[name]
		if !j.acknowledged && w.repeats(j) {
			return name + " is not acknowledged"
		}
		if j.stored > 0 && !w.forgets() && kept[name] < max(1, j.Count) && !w.superseded(j) {
			w.failf("the submission of %s is lost", name)
		}
	}
	w.checkEvents()
	return ""
}

// superseded reports whether a rollback has rightly kept a stored submission from adding its tasks:
// what it is to follow is gone, or the pool has adopted one of them without it.
func (w *world) superseded(j *job) bool {
	adopted := w.pool.TaskState(j.ID) != ""
	for index := range j.Count {
		adopted = adopted || w.pool.TaskState(api.MemberID(j.ID, index)) != ""
	}
	return w.rolledBack && (adopted || len(j.After) > 0)
}

func (w *world) busyHosts() string {
	for _, a := range w.agents {
		if a.down || len(a.processes)+len(a.journal.Entries) > 0 {
			return a.name + " is down, or holds attempts"
		}
	}
	return w.unsettledService()
}

// checkEvents reads the stream as a subscriber would.
func (w *world) checkEvents() {
	last := map[string]api.EventKind{}
	for _, e := range w.store.events {
		if w.rolledBack || e.Task == "" {
			continue
		}
		before := last[e.Task]
		last[e.Task] = e.Kind
		if api.TaskState(before).Final() || e.Kind == before && (e.Kind == api.EventAssigned || e.Kind == api.EventStarted) {
			w.failf("the events tell of %s twice: %s follows %s", e.Task, e.Kind, before)
		}
	}
	for _, t := range w.pool.Tasks(0, protocol.TaskFilter{}) {
		if !w.rolledBack && api.TaskState(last[t.ID]) != t.State {
			w.failf("%s is %s, and its last event is %q", t.ID, t.State, last[t.ID])
		}
	}
}
