package core

import (
	"bytes"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/scheduler/core/snapshot"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

var testConfig = Config{HostTimeout: 10 * time.Second, ReserveAfter: time.Minute, KeepFor: time.Hour, KeepTasks: 1000, BrakeFor: 30 * time.Second, Secret: "secret"}

// world drives a writer on simulated time, and has a follower replay every commit
// from its stored form.
type world struct {
	fatalf           func(string, ...any)
	writer, follower *State
	now              time.Time
	inbox            protocol.Cursor
	beats            map[string]*protocol.Heartbeat
	// hostOrder lists the hosts as they joined, and silent those that do not beat.
	hostOrder []string
	silent    map[string]bool
	lastBeat  map[string]time.Time
	agents    map[string]*fakeAgent
	afterStep func()
	// fromSnapshots has each new writer begin with a snapshot rather than a replay.
	fromSnapshots bool
	// reviewBudget is what Review gets after each step.
	reviewBudget int

	ledger  [][]byte
	events  []api.Event
	orders  []protocol.Order
	records []*activity.Record
}

func newWorld(fatalf func(string, ...any)) *world {
	w := &world{
		fatalf: fatalf, writer: New(testConfig), follower: New(testConfig), now: time.Unix(1_800_000_000, 0),
		beats: map[string]*protocol.Heartbeat{}, silent: map[string]bool{},
		lastBeat: map[string]time.Time{}, agents: map[string]*fakeAgent{}, afterStep: func() {}, reviewBudget: 1 << 20,
	}
	w.takeOver()
	return w
}

// newTwins returns two worlds that must come out the same, though one's writers begin with snapshots.
func newTwins(fatalf func(string, ...any)) (w, twin *world) {
	w, twin = newWorld(fatalf), newWorld(fatalf)
	twin.fromSnapshots = true
	return w, twin
}

func (w *world) replay(s *State, stored []byte) {
	commit := new(Commit)
	if err := codec.Unmarshal(stored, commit); err != nil {
		w.fatalf("%v", err)
	}
	if err := s.Replay(commit); err != nil {
		w.fatalf("%v", err)
	}
}

// takeOver makes the follower the writer, and starts a new follower from the ledger.
func (w *world) takeOver() {
	if w.fromSnapshots {
		w.follower = w.restored(w.writer)
	}
	commit := w.follower.Takeover(w.now, Streams{Inbox: w.inbox, LastEvent: uint64(len(w.events))}, "")
	w.ledger = append(w.ledger, codec.MustMarshal(commit))
	w.writer, w.follower = w.follower, New(testConfig)
	w.replay(w.writer, w.ledger[len(w.ledger)-1])
	w.writer.Resume(Streams{Followed: true})
	for _, stored := range w.ledger {
		w.replay(w.follower, stored)
	}
	for w.writer.resyncing() {
		w.step(func(s *State) {
			for _, id := range w.hostOrder {
				if !w.silent[id] {
					s.Heartbeat(w.nextBeat(id))
				}
			}
			s.Probed(w.now)
		})
		if w.writer.resyncing() {
			w.now = w.now.Add(ProbeInterval)
		}
	}
}

func (w *world) encoded(s *State) []byte {
	var stored bytes.Buffer
	if err := s.Snapshot().Encode(&stored); err != nil {
		w.fatalf("%v", err)
	}
	return stored.Bytes()
}

// restored returns what a worker makes of a snapshot of s.
func (w *world) restored(s *State) *State {
	stored := w.encoded(s)
	restored, err := Restore(s.cfg, bytes.NewReader(stored))
	if err != nil {
		w.fatalf("%v", err)
	}
	if cursor, next, err := snapshot.Check(bytes.NewReader(stored)); err != nil || cursor != s.Cursor() || next != s.NextEvent() {
		w.fatalf("the snapshot checks as %v and event %d: %v", cursor, next, err)
	}
	return restored
}

func (w *world) step(feed func(*State)) {
	w.now = w.now.Add(time.Millisecond)
	w.writer.Begin(w.now)
	feed(w.writer)
	effects := w.writer.Finish()
	if effects.Commit != nil {
		w.ledger = append(w.ledger, codec.MustMarshal(effects.Commit))
		w.replay(w.follower, w.ledger[len(w.ledger)-1])
		w.events = append(w.events, effects.Commit.Events()...)
	}
	for _, order := range effects.Orders {
		beat := w.beats[order.Host]
		if order.Instance != beat.Instance || order.Token == (protocol.FencingToken{}) {
			continue
		}
		if !order.Full && order.Number != beat.Number+1 {
			w.fatalf("host %s got order %d after %d", order.Host, order.Number, beat.Number)
		}
		w.agent(order.Host).inbox = append(w.agent(order.Host).inbox, order)
		beat.Token, beat.Number, beat.Resync = order.Token, order.Number, false
	}
	w.orders = append(w.orders, effects.Orders...)
	w.records = append(w.records, effects.Records...)
	w.records = append(w.records, w.writer.Review(w.now, w.reviewBudget)...)
	w.afterStep()
}

// nextBeat begins a new term if the host's lease has lapsed.
func (w *world) nextBeat(id string) *protocol.Heartbeat {
	beat := w.beats[id]
	if w.now.Sub(w.lastBeat[id]) >= protocol.LeaseBeats*beat.Interval && w.writer.replicated.Services.Len() > 0 {
		beat.Term = w.now.String()
	}
	w.lastBeat[id] = w.now
	return new(*beat)
}

func (w *world) join(host api.Host) {
	if w.beats[host.ID] == nil {
		w.hostOrder = append(w.hostOrder, host.ID)
		w.beats[host.ID] = &protocol.Heartbeat{Instance: "first", Resync: true, Interval: w.writer.cfg.BeatInterval()}
	}
	w.beats[host.ID].Host = host
	w.beat(host.ID)
}

func (w *world) beat(id string) {
	w.step(func(s *State) { s.Heartbeat(w.nextBeat(id)) })
}

func (w *world) measure(id string, use *fleet.MemoryUse) {
	w.beats[id].Memory = use
	w.beat(id)
}

func (w *world) submit(client string, tasks ...api.Task) {
	w.submitDocument(client, api.Document{Tasks: tasks})
}

func (w *world) submitDocument(client string, doc api.Document) {
	w.inbox.Submissions++
	w.step(func(s *State) {
		s.Submit(Submission{Seq: w.inbox.Submissions, Client: client, Documents: []api.Decoded{{Document: doc}}})
	})
}

func (w *world) control(messages ...Control) {
	w.step(func(s *State) {
		for _, m := range messages {
			w.inbox.Control++
			m.Seq = w.inbox.Control
			s.Control(m)
		}
	})
}

// reportOf is a report from the host of one of a task's attempts.
func (w *world) reportOf(id string, attempt int, r protocol.Report) Control {
	where, ok := w.writer.Attempt(id, attempt)
	if !ok {
		w.fatalf("task %s has no attempt %d", id, attempt)
	}
	r.Key = where.Key
	return Control{Sender: where.Host, Reports: []protocol.Report{r}}
}

// pass lets time go by. A blind writer sees no heartbeats and no probes meanwhile.
func (w *world) pass(d time.Duration, blind bool) {
	for end := w.now.Add(d); w.now.Before(end); {
		w.now = w.now.Add(BlindAfter * 3 / 4)
		w.step(func(s *State) {
			if !blind {
				for _, id := range w.hostOrder {
					if !w.silent[id] {
						s.Heartbeat(w.nextBeat(id))
					}
				}
				s.Probed(w.now)
			}
			s.Tick()
		})
	}
}

func (s *State) resyncing() bool { return s.writer.resync.Resyncing() }

func (s *State) activeOn(id string) []*task.Task {
	return s.replicated.Tasks.ActiveInOrder(s.replicated.Hosts.Get(id))
}

// asInt is 1 for true, for adding up the things that hold.
func asInt(holds bool) int {
	if holds {
		return 1
	}
	return 0
}
