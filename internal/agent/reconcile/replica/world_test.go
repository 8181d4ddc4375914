package replica

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// world is a Reconciler with a model of all around it: the journal, the supervisor or
// the program, and JetStream. It checks the promises of package wire as it goes.
type world struct {
	// fetches counts the Fetch actions, which a test ends itself.
	fetches int
	*Reconciler
	t       *testing.T
	inCalls bool
	time    Time
	beat    time.Duration
	boots   int
	disk    map[string]Record
	runs    []*process
	// added holds the replicas of a program, with the role that each is in.
	added map[string]Role
	// granted holds the top roles that a program has not been told to give up.
	granted  map[string]Role
	reports  map[string]protocol.ReplicaReport
	promised map[string]uint64
	// givenUp holds the top roles that a report has given up.
	givenUp map[grant]bool
	led     map[string]Role
	slots   map[string]slot

	tickets  []heartbeat
	lastTerm string
	// lapses is each term's end, worked out from the heartbeats alone.
	lapses map[string]Time
	acked  map[string]bool
	// horizon is when a worker that saw only the last heartbeat would expect no leader.
	horizon Time
}

type grant struct {
	key  string
	role Role
}

type heartbeat struct {
	HeartbeatID
	term     string
	interval time.Duration
}

type process struct {
	Run
	// acts is the role that a Main really has, which its Run may lag behind.
	acts     Role
	fence    Time
	stopped  bool
	end      *End
	observed bool
}

func newWorld(t *testing.T, inCalls bool) *world {
	w := &world{
		t: t, inCalls: inCalls, time: time.Hour, beat: time.Second, disk: map[string]Record{},
		added: map[string]Role{}, granted: map[string]Role{}, reports: map[string]protocol.ReplicaReport{}, promised: map[string]uint64{},
		givenUp: map[grant]bool{}, led: map[string]Role{}, slots: map[string]slot{}, lapses: map[string]Time{}, acked: map[string]bool{},
	}
	w.boot()
	return w
}

func (w *world) boot() {
	w.boots++
	w.tickets, w.lastTerm = nil, ""
	w.Reconciler = New(fleet.NewHost(api.Host{ID: "h", Serves: []string{"s"}}), w.disk)
	w.Begin(w.time, Config{Seed: fmt.Sprint("boot", w.boots), Calls: w.inCalls})
	for _, p := range w.runs {
		w.Adopt(p.Run)
		p.observed = false
	}
	w.observe()
	w.send()
	w.step()
}

func (w *world) order(o protocol.Order) {
	w.lastTerm = o.Term
	for _, spec := range o.Replicas {
		w.slots[spec.Key] = slot{spec.Service, spec.Partition}
	}
	w.Order(o, func(fleet.Claim) []string { return nil })
}

func (w *world) send() {
	h := heartbeat{w.Sending(w.time, w.beat), w.Lease().Term, w.beat}
	w.tickets, w.horizon = append(w.tickets, h), w.time+protocol.FenceBeats*w.beat
	if _, begun := w.lapses[h.term]; !begun {
		w.lapses[h.term] = w.time + protocol.LeaseBeats*w.beat
	}
	w.enforce()
}

func (w *world) acknowledge(i int) {
	h := w.tickets[i]
	w.tickets = slices.Delete(w.tickets, i, i+1)
	if w.time < w.lapses[h.term] {
		w.lapses[h.term], w.acked[h.term] = max(w.lapses[h.term], h.Sent+protocol.LeaseBeats*h.interval), true
	}
	w.Acknowledged(w.time, h.HeartbeatID)
}

func (w *world) leased(term string) bool {
	return term == w.lastTerm && w.acked[term] && w.time < w.lapses[term]
}

func (w *world) enforce() {
	for _, p := range w.runs {
		if lease := w.Lease(); p.Fence == lease.Term || lease.KillAt < p.fence {
			p.fence = lease.KillAt
		}
	}
}

// pass lets time go by without the Reconciler, as when its agent is dead or paused.
func (w *world) pass(d time.Duration) {
	w.time += d
	for _, p := range w.live("", "") {
		if !w.inCalls && p.Fence != "" && p.fence <= w.time {
			p.end = &End{Stopped: true, Reason: "fenced"}
		}
	}
	for _, p := range w.live("", "") {
		if !w.inCalls && p.acts.Top() && (w.time >= w.horizon || w.time >= w.lapses[p.acts.Term]+maxBeat) {
			w.t.Fatalf("%+v leads past its fence", *p)
		}
	}
}

func (w *world) live(key string, kind Kind) (found []*process) {
	for _, p := range w.runs {
		if p.end == nil && (key == "" || p.Key == key) && (kind == "" || p.Kind == kind) {
			found = append(found, p)
		}
	}
	return found
}

// takeEffect has a hook change its process's role, which it may do before it ends or fails.
func (w *world) takeEffect(hook *process) {
	for _, p := range w.live(hook.Key, Main) {
		p.acts = hook.Role
		w.acting(p.Key, p.acts)
	}
}

func (w *world) finish(p *process, ok bool) {
	switch {
	case !ok:
	case w.inCalls && p.Kind == Drop:
		delete(w.added, p.Key)
	case w.inCalls:
		w.added[p.Key] = p.Role
	case p.Kind == Change:
		w.takeEffect(p)
	}
	p.end = &End{OK: ok, Stopped: p.stopped}
	if !ok {
		p.end.Reason = "broke"
	}
}

func (w *world) observe() {
	for _, p := range w.runs {
		w.Started(w.time, p.ID, 1)
		if p.end != nil && !p.observed {
			p.observed = true
			w.Ended(w.time, p.ID, *p.end)
		}
	}
}

func (w *world) acting(key string, role Role) {
	if role.Epoch != 0 && role.Epoch < w.promised[key] || w.givenUp[grant{key, role}] {
		w.t.Fatalf("%s acts in %+v after reporting %+v", key, role, w.reports[key])
	}
	if role.Top() {
		w.led[key] = role
	}
}

func (w *world) step() (wake Time) {
	wake = w.Step(w.time)
	effects := w.Effects()
	for _, r := range effects.Put {
		w.disk[r.Key] = r
	}
	for _, key := range effects.Drop {
		delete(w.disk, key)
	}
	w.enforce()
	for _, a := range effects.Actions {
		w.carryOut(a)
	}
	if effects.Heartbeat {
		w.send()
	}
	for _, r := range effects.Reports {
		w.hear(r)
	}
	w.checkWithdrawals()
	return wake
}

func (w *world) carryOut(a Action) {
	i := slices.IndexFunc(w.runs, func(p *process) bool { return p.ID == a.Run.ID })
	switch a.Op {
	case Start:
		w.checkStart(a.Run)
		p := &process{Run: a.Run, fence: w.Lease().KillAt}
		if p.Kind == Main {
			p.acts = p.Role
		}
		w.runs = append(w.runs, p)
		if w.inCalls && p.Role.Top() {
			w.granted[p.Key] = p.Role
		}
	case Claim:
	case Fetch:
		w.fetches++
	case Revoke:
		delete(w.granted, a.Run.Key)
	case Release:
		w.runs = slices.Delete(w.runs, i, i+1)
	case Stop:
		w.runs[i].stopped = true
	case Kill:
		if p := w.runs[i]; p.end == nil {
			p.end = &End{Stopped: true}
		}
	case Update:
		if w.inCalls {
			return
		}
		p := w.runs[i]
		if p.Fence != a.Run.Fence {
			p.fence = 0
			if a.Run.Fence == w.Lease().Term {
				p.fence = w.Lease().KillAt
			}
		}
		p.Run = a.Run
	}
}

func (w *world) checkStart(run Run) {
	if run.Kind != Check && run.Role.Top() && !w.leased(run.Role.Term) {
		w.t.Fatalf("%+v starts without a lease", run)
	}
	if run.Kind != Check {
		w.acting(run.Key, run.Role)
	}
	if _, added := w.added[run.Key]; w.reports[run.Key].State == protocol.ReplicaGone || w.inCalls && added == (run.Kind == Main) {
		w.t.Fatalf("%+v starts out of turn", run)
	}
	for _, p := range w.live("", "") {
		switch {
		case w.slots[p.Key] != w.slots[run.Key]:
		case p.Key != run.Key || w.inCalls || run.Kind == Main || run.Kind == p.Kind:
			w.t.Fatalf("%+v starts beside %+v", run, *p)
		case run.Kind == Change && p.Kind == Main && !p.Up:
			w.t.Fatalf("a hook is run for %+v, which has not been ready", *p)
		}
	}
}

func (w *world) hear(r protocol.ReplicaReport) {
	role, added := w.added[r.Key]
	if r.State == protocol.ReplicaGone && (added || len(w.live(r.Key, "")) > 0) {
		w.t.Fatalf("%s is gone, and still runs", r.Key)
	}
	w.reports[r.Key], w.promised[r.Key] = r, max(w.promised[r.Key], r.Epoch)
	if r.Epoch == 0 && w.led[r.Key].Top() && len(w.live(r.Key, Change)) == 0 && !w.promoted(r.Key) {
		w.givenUp[grant{r.Key, w.led[r.Key]}] = true
	}
	if added && r.Epoch == 0 && role.Top() && !w.promoted(r.Key) {
		w.t.Fatalf("%s reports its role withheld, and has %+v", r.Key, role)
	}
	if added {
		w.acting(r.Key, role)
	}
	for _, p := range w.live(r.Key, Main) {
		// Only a promotion that has not been confirmed can be ahead of a report of zero.
		w.acting(p.Key, p.acts)
		if r.Epoch == 0 && p.acts == p.Role && p.acts.Top() {
			w.t.Fatalf("%s reports its role withheld, and has %+v", r.Key, p.acts)
		}
	}
}

// promoted reports whether a replica has been told a top role and has not confirmed it.
func (w *world) promoted(key string) bool {
	r := w.byKey[key]
	return r != nil && r.mayLead() && !r.role.Top()
}

// checkWithdrawals demands that whatever leads without a lease is being ended.
func (w *world) checkWithdrawals() {
	for _, key := range slices.Sorted(maps.Keys(w.granted)) {
		if !w.leased(w.granted[key].Term) {
			w.t.Fatalf("%s keeps %+v without a lease", key, w.granted[key])
		}
	}
	if w.inCalls {
		return
	}
	for _, p := range w.live("", Main) {
		r := w.byKey[p.Key]
		if p.acts.Top() && !w.leased(p.acts.Term) && !p.stopped && r.helper == nil && r.spec != nil {
			w.t.Fatalf("%+v leads without a lease, undisturbed", *p)
		}
	}
	for _, p := range w.live("", Change) {
		if p.Role.Top() && w.time >= w.lapses[p.Role.Term] {
			w.t.Fatalf("%+v goes on promoting after the lapse", *p)
		}
	}
}
