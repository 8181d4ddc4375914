package sim

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
)

// partSize is small, so that many commits span records.
const partSize = 1500

var epoch = time.Unix(1_800_000_000, 0)

// worker does what package scheduler does, with the same core and commit protocol.
type worker struct {
	*world
	node
	skew time.Duration
	session
}

type session struct {
	state  *core.State
	reader ledger.Reader
	term   string
	since  time.Duration
	// write is the commit in flight.
	write                 *ledger.Write
	writing, woken, ticks bool
	nextBeat              int
	solved                func(*core.State)
	// heard is when each agent's last heartbeat was fed to the core, and probedSteps counts the steps with a probe.
	heard       map[directory]time.Duration
	probedSteps int
	// tookOver is when it began to write.
	tookOver time.Duration
}

func (w *world) addWorker() {
	k := &worker{world: w, node: node{name: fmt.Sprint("w", len(w.workers))}}
	w.workers = append(w.workers, k)
	k.boot()
}

func (k *worker) clock() time.Time {
	k.latestSkew = max(k.latestSkew, k.skew)
	return epoch.Add(k.now + k.skew)
}

func (k *worker) cut() bool { return k.now < k.cutUntil }

// boot begins a session, from the snapshot or from the start of the ledger.
func (k *worker) boot() {
	k.life, k.down = k.life+1, false
	k.session = session{state: core.New(k.config), since: k.now, term: fmt.Sprint(k.name, "/", k.life), heard: map[directory]time.Duration{}}
	if s := k.store.snapshot; s != nil && k.chance(0.7) {
		state, err := core.Restore(k.config, bytes.NewReader(s.data))
		if err != nil {
			k.failf("%v", err)
		}
		k.state, k.reader.Head = state, s.head
		k.seen["restored"]++
		k.checkFiles(state)
	}
	k.after(k.upTo(core.ProbeInterval), k.own(&k.node, k.tick))
}

func (k *worker) tick() {
	k.after(core.ProbeInterval, k.own(&k.node, k.tick))
	if k.writing {
		// A writer that has been paused goes on before it next looks at its lease.
		k.ticks = true
		k.step()
		if !k.cut() {
			k.appendBeat(beat{writer: k.term, sent: k.clock()})
		}
	}
	if k.cut() {
		return
	}
	held := k.holdLease(k)
	switch {
	case k.writing && !held && k.chance(0.3):
		k.boot()
	case !k.writing && k.write == nil:
		k.follow()
		if held {
			k.takeOver()
		}
	}
}

func (k *worker) follow() {
	for seq := k.reader.Head.Seq + 1; seq <= uint64(len(k.store.ledger)); seq++ {
		commit, err := k.reader.Read(seq, k.store.ledger[seq-1])
		if err == nil && commit != nil {
			err = k.state.Replay(commit)
		}
		if err != nil {
			k.failf("%s cannot follow the ledger: %v", k.name, err)
		}
	}
}

func (k *worker) takeOver() {
	found := core.Streams{
		Inbox:     protocol.Cursor{Submissions: uint64(len(k.store.submissions)), Control: uint64(len(k.store.control))},
		LastEvent: uint64(len(k.store.events)), Followed: k.now-k.since > time.Second,
	}
	commit := k.state.Takeover(k.clock(), found, "")
	k.commit(commit, func() {
		if err := k.state.Replay(commit); err != nil {
			k.failf("%v", err)
		}
		k.state.Resume(found)
		k.tookOver = k.now
		k.logf("%s writes", k.term)
		for k.nextBeat < len(k.store.beats) && k.now-k.store.beats[k.nextBeat].stored > config.HostTimeout/4 {
			k.nextBeat++
		}
		k.writing, k.ticks = true, true
	})
}

// step takes some of what has gathered.
func (k *worker) step() {
	k.woken = false
	if k.write != nil || !k.writing {
		return
	}
	s := k.state
	s.Begin(k.clock())
	if s.Behind() {
		s.Continue()
	}
	if !k.cut() {
		probed := false
		for ; k.nextBeat < len(k.store.beats); k.nextBeat++ {
			if b := k.store.beats[k.nextBeat]; b.heartbeat != nil {
				s.Heartbeat(new(*b.heartbeat))
				k.heard[directory{b.heartbeat.Host.ID, b.heartbeat.Instance}] = k.now
			} else if b.writer == k.term {
				s.Probed(b.sent)
				probed = true
			}
		}
		if probed {
			k.probedSteps++
		}
		// Now and then a consumer delivers a message again.
		from := s.Cursor()
		for _, m := range k.store.control[max(0, int(from.Control)-k.IntN(2)):] {
			s.Control(m)
		}
		waiting := k.store.submissions[max(0, int(from.Submissions)-k.IntN(2)):]
		for _, m := range waiting[:min(len(waiting), 4)] {
			s.Submit(m.Submission)
		}
	}
	if k.solved != nil {
		k.solved(s)
	}
	if k.ticks {
		s.Tick()
	}
	// A new writer does nothing on its ticks until it has heard from its hosts.
	judged := k.ticks && k.probedSteps > 20
	k.ticks, k.solved = false, nil
	effects := s.Finish()
	then := func() {
		if judged && int(k.reader.Head.Seq) == len(k.store.ledger) {
			k.noteMissedWrites()
			k.checkCatchUp()
		}
		k.carryOut(effects)
	}
	if effects.Commit == nil {
		then()
		return
	}
	k.commit(effects.Commit, then)
}

func (k *worker) carryOut(effects core.Effects) {
	for _, order := range effects.Orders {
		data := codec.MustMarshal(order)
		for _, a := range k.agents {
			if a.name == order.Host && !k.cut() {
				k.send(&a.node, k.own(&a.node, func() { a.receive(data) }))
			}
		}
	}
	if !k.cut() {
		k.relay(k.reader.Head.Seq)
	}
	if job := k.state.NextJob(k.clock()); job != nil {
		result, err := job.Solve(context.Background())
		k.after(k.upTo(300*ms), k.own(&k.node, func() { k.solved = func(s *core.State) { s.Solved(job, result, err) } }))
	}
	if effects.Commit != nil && !k.cut() && k.chance(0.03) {
		var data bytes.Buffer
		if err := k.state.Snapshot().Encode(&data); err != nil {
			k.failf("%v", err)
		}
		k.store.snapshot = &snapshot{k.reader.Head, data.Bytes()}
	}
}

func (k *worker) commit(commit *core.Commit, then func()) {
	k.write = ledger.NewWrite(k.reader.Head, k.term, commit, partSize)
	k.publish(then)
}

// publish sends a record until its outcome is known.
func (k *worker) publish(then func()) {
	write, record, after := k.write, k.write.Record(), k.write.Head.Seq
	answered := false
	once := func(do func()) func() {
		return k.own(&k.node, func() {
			if !answered {
				answered = true
				do()
			}
		})
	}
	next := func() {
		if !write.Done() {
			k.publish(then)
			return
		}
		k.write, k.reader = nil, ledger.Reader{Head: write.Head}
		then()
		k.news()
	}
	stored := once(func() { write.Stored(); next() })
	refused := once(func() {
		var found []byte
		if int(after) < len(k.store.ledger) {
			found = k.store.ledger[after]
		}
		if write.Found(found) != nil {
			k.boot()
			return
		}
		k.seen["landed unacknowledged"]++
		next()
	})
	k.after(500*ms, once(func() { k.publish(then) }))
	k.send(&k.node, func() {
		if k.appendLedger(record, after) {
			k.send(&k.node, stored)
		} else {
			k.send(&k.node, refused)
		}
	})
}
