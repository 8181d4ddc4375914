package storage_test

// This file wrote the files beside it. It ran in internal/storage of commit f1571c2, together
// with golden_details_test.go, and drives that commit's core on simulated time.

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/codec"
	"github.com/billet-sched/billet/internal/core"
	"github.com/billet-sched/billet/internal/ledger"
	"github.com/billet-sched/billet/internal/streams"
	"github.com/billet-sched/billet/internal/wire"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

func TestWriteSecondGolden(t *testing.T) {
	w := &script{pool: newPool(t), now: time.Unix(1_790_000_000, 0), beats: map[string]*wire.Heartbeat{}, silent: map[string]bool{}}
	var err error
	w.into, err = streams.Open(w.ctx, w.nc, name, streams.Options{})
	w.check(err)
	w.core = core.New(core.Config{
		HostTimeout: 15 * time.Second, ReserveAfter: time.Minute, KeepFor: 20 * time.Minute, KeepTasks: 1000, BrakeFor: 5 * time.Minute, Secret: "golden",
	})
	takeover := w.core.Takeover(w.now, core.Streams{}, "")
	w.commit(takeover)
	w.check(w.core.Replay(takeover))
	w.core.Resume(core.Streams{})
	w.pass(20 * time.Second)
	w.join("old", "old", 2)
	w.join("a1", "a", 2)
	w.join("b1", "b", 2)
	w.join("c1", "c", 1)
	w.join("c2", "c", 1)
	w.join("g1", "g", 4)
	w.join("g2", "g", 4)

	// A host that is drained, put back, lost, and in the end forgotten.
	w.request(wire.Request{Drain: &wire.Drain{Host: "old"}})
	w.pass(time.Second)
	w.request(wire.Request{Drain: &wire.Drain{Host: "old", Undo: true}})
	w.silent["old"] = true

	// What ends here is forgotten by the time of the snapshot.
	w.send("ann", `
tasks:
  - {id: whole, context: past, count: 2, command: [whole], zone: g, resources: {cpu: 1}}
  - {id: sweep, context: study, count: 8, command: [sweep], env: {SEED: "7"}, zone: a, resources: {cpu: 1}}
  - {id: summary, context: study, command: [summary], after: [sweep]}
  - {id: clean, context: tidy, count: 5, command: [clean], zone: b, resources: {cpu: 1}}
  - {id: sequel, context: tidy, count: 3, command: [sequel], after: [clean], zone: b, resources: {cpu: 1}}
  - {id: early, context: mixed, command: [early], zone: g, resources: {cpu: 100m}}
  - {id: late, context: mixed, command: [late], zone: g, resources: {cpu: 100m}}`)
	w.exit(0, "whole.0", "whole.1", "sweep.1", "sweep.2", "clean.0")
	w.exit(3, "early")
	w.start("sweep.0", "sweep.3", "clean.1", "clean.2", "late")
	w.send("ann", `tasks: [{id: spoiled, context: spoiled, count: 3, command: [spoiled], zone: g, resources: {cpu: 100m}}]`)
	w.exit(2, "spoiled.1")
	w.start("spoiled.0", "spoiled.2")

	// A retry stays off the host where it failed, until that is forgiven.
	w.send("bob", `tasks: [{id: blocker, command: [blocker], zone: c, resources: {cpu: 1}}, {id: picky, command: [picky], zone: c, retries: 2, resources: {cpu: 1}}]`)
	w.start("blocker")
	w.exit(1, "picky")
	w.pass(70 * time.Second)
	w.exit(0, "picky", "blocker")

	// A host that fails what runs well on another is quarantined, tried and released.
	w.join("q1", "q1", 1)
	w.join("q2", "q2", 1)
	w.send("bob", `tasks: [{id: proof, command: [same], zone: q1, resources: {cpu: 1}}]`)
	w.exit(0, "proof")
	for _, id := range []string{"f1", "f2", "f3", "f4", "f5"} {
		w.send("bob", `tasks: [{id: `+id+`, command: [same], zone: q2, resources: {cpu: 1}}]`)
		w.exit(1, id)
	}
	w.pass(70 * time.Second)
	w.send("bob", `tasks: [{id: trial, command: [same], zone: q2, resources: {cpu: 1}}]`)
	w.exit(0, "trial")

	// A reservation moves, since no work leaves its host.
	w.join("r1", "r", 1)
	w.send("bob", `tasks: [{id: small, command: [small], zone: r, resources: {cpu: 600m}}, {id: large, command: [large], zone: r, resources: {cpu: 1}}]`)
	w.start("small")
	w.pass(70 * time.Second)
	w.send("bob", `tasks: [{id: urgent, priority: 10, command: [urgent], zone: r, resources: {cpu: 600m}}]`)
	w.join("r2", "r", 1)
	w.start("urgent")
	w.request(wire.Request{Drain: &wire.Drain{Host: "q1"}})
	w.pass(22 * time.Minute)

	w.exit(0, "sweep.3")
	w.exit(9, "sweep.4")
	w.start("sweep.5")
	w.request(wire.Request{Cancel: []string{"sweep.7"}})
	w.send("ann", `
tasks:
  - {id: waiting, context: backlog, count: 40, command: [waiting], resources: {cpu: 64}}
  - {id: dropped, context: backlog, count: 4, command: [dropped], resources: {cpu: 64}}
  - {id: done, context: finished, count: 2, command: [done], zone: g, resources: {cpu: 100m}}
  - {id: ring, context: mpi, gang: ring, count: 3, retries: 1, command: [ring], zone: g, resources: {cpu: 1, gpu: 1}}
  - {id: head, context: mpi, gang: pair, command: [head], zone: g, resources: {cpu: 1}}
  - {id: tail, context: mpi, gang: pair, count: 2, command: [tail], zone: g, resources: {cpu: 1}}
  - {id: crowd, context: mpi, gang: crowd, count: 6, command: [crowd], zone: g, resources: {cpu: 1}}
  - {context: unnamed, count: 2, command: [unnamed], resources: {cpu: 64}}`)
	w.request(wire.Request{Cancel: []string{"dropped", "waiting.17"}})
	w.exit(0, "done.0", "done.1")
	w.start("ring.0", "ring.1", "ring.2", "head", "tail.0", "tail.1")
	w.exit(0, "tail.0")

	// Two owners share a context's name, and one of them holds a host with it.
	w.send("ann", `tasks: [{id: bench-ann, context: bench, exclusivity: context-exclusive, command: [bench], zone: q2, resources: {cpu: 100m}}]`)
	w.send("bob", `tasks: [{id: bench-bob, context: bench, command: [bench], zone: g, resources: {cpu: 100m}}]`)
	w.start("bench-ann", "bench-bob")

	// One host is lost alone, with its tasks.
	w.join("l1", "l", 2)
	w.send("bob", `tasks: [{id: once, command: [once], zone: l, resources: {cpu: 1}}, {id: twice, retries: 1, command: [twice], zone: l, resources: {cpu: 1}}]`)
	w.start("once", "twice")
	w.silent["l1"] = true
	w.pass(20 * time.Second)

	// Most hosts vanish together, so that their work is kept.
	vanished := []string{"a1", "b1", "c1", "c2", "q2", "r1", "r2"}
	w.send("bob", `tasks: [{id: spared, count: 2, command: [spared], zone: c, resources: {cpu: 1}}]`)
	w.start("spared.0", "spared.1")
	for _, id := range vanished {
		w.silent[id] = true
	}
	w.pass(20 * time.Second)

	label := ledger.NewLabel(w.head, w.core, w.now)
	snapshot, _, err := ledger.EncodeSnapshot(label, w.core.Snapshot())
	w.check(err)
	_, err = w.into.PutSnapshot(w.ctx, label.Head.Seq, label.String(), snapshot)
	w.check(err)
	then := w.replayed()

	// Some come back. The others' work is given up.
	for _, id := range []string{"a1", "b1", "q2", "r1"} {
		w.silent[id] = false
	}
	w.pass(6 * time.Minute)
	w.exit(0, "sweep.0", "sweep.5", "sweep.6", "clean.1", "clean.2", "clean.3", "clean.4", "sequel.0", "late", "spoiled.0", "spoiled.2")
	w.exit(1, "ring.1")
	w.report(wire.Report{Started: true, Outcome: wire.Stopped}, "ring.0", "ring.2")
	w.request(wire.Request{Cancel: []string{"waiting.3"}})
	// This commit takes several records.
	w.send("ann", `tasks: [{id: bulky, command: [bulky], resources: {cpu: 64}, env: {FILL: `+strings.Repeat("x", 10_000)+`}}]`)
	w.pass(15 * time.Minute)

	backup, _ := w.backup()
	var file []byte
	for _, record := range w.records() {
		file = append(file, frame(record)...)
	}
	events, err := replay(core.New(core.Config{}), ledger.Head{}, frames(file))
	w.check(err)
	end := w.replayed()
	dir := filepath.Join(goldenDir, "2")
	w.check(os.Mkdir(dir, 0o755))
	for name, data := range map[string][]byte{
		"ledger": file, "snapshot": snapshot, "pool.backup": backup, "events.txt": []byte(events), "state.txt": []byte(describe(end)),
		"details-at-snapshot.txt": []byte(details(then)), "details-at-end.txt": []byte(details(end)),
	} {
		w.check(os.WriteFile(filepath.Join(dir, name), data, 0o644))
	}
}

// script stands in for a writer's loop and its agents.
type script struct {
	*pool
	into   *streams.Store
	core   *core.State
	head   ledger.Head
	now    time.Time
	hosts  []string
	beats  map[string]*wire.Heartbeat
	silent map[string]bool
}

func (w *script) replayed() *core.State {
	state := core.New(core.Config{})
	_, err := replay(state, ledger.Head{}, w.records())
	w.check(err)
	return state
}

func (w *script) commit(commit *core.Commit) {
	write := ledger.NewWrite(w.head, "worker/golden", commit, 8<<10)
	for !write.Done() {
		w.check(w.into.AppendLedger(w.ctx, write.Record(), write.Head.Seq))
		write.Stored()
	}
	w.head = write.Head
}

func (w *script) step(feed func(*core.State)) {
	w.now = w.now.Add(time.Millisecond)
	w.core.Begin(w.now)
	feed(w.core)
	effects := w.core.Finish()
	if effects.Commit != nil {
		w.commit(effects.Commit)
	}
	for _, order := range effects.Orders {
		if beat := w.beats[order.Host]; order.Stamp != (wire.Stamp{}) {
			beat.Stamp, beat.Number, beat.Resync = order.Stamp, order.Number, false
		}
	}
}

func (w *script) pass(d time.Duration) {
	for end := w.now.Add(d); w.now.Before(end); {
		w.now = w.now.Add(750 * time.Millisecond)
		w.step(func(s *core.State) {
			for _, id := range slices.DeleteFunc(slices.Clone(w.hosts), func(id string) bool { return w.silent[id] }) {
				s.Heartbeat(new(*w.beats[id]))
			}
			s.Probed(w.now)
			s.Tick()
		})
	}
}

func (w *script) join(id, zone string, cores api.Quantity) {
	host := api.Host{ID: id, Zone: zone, Capacity: api.Resources{api.CPU: cores * api.Core, api.Memory: 64 << 30}}
	if zone == "g" {
		host.Capacity[api.GPU] = 2 * api.Device
	}
	w.hosts = append(w.hosts, id)
	w.beats[id] = &wire.Heartbeat{Host: host, Instance: "instance-" + id, Resync: true, Interval: 3 * time.Second}
	w.pass(time.Second)
}

func (w *script) send(client, yaml string) {
	w.Helper()
	doc, err := api.ReadDocument("day.yaml", []byte(yaml), api.ForSubmit)
	w.check(err)
	msg, err := bus.NewMessage(name.Submit(client), doc, api.MessagePack, "")
	w.check(err)
	ack, err := w.js.PublishMsg(w.ctx, msg)
	w.check(err)
	w.step(func(s *core.State) {
		s.Submit(core.Submission{Seq: ack.Sequence, Client: client, Documents: []api.Decoded{{Document: doc}}})
	})
}

func (w *script) control(subject string, body any, m core.Control) {
	ack, err := w.js.Publish(w.ctx, subject, codec.MustMarshal(body))
	w.check(err)
	m.Seq = ack.Sequence
	w.step(func(s *core.State) { s.Control(m) })
}

func (w *script) request(r wire.Request) {
	r.Version = wire.Version
	w.control(name.Control("ann"), r, core.Control{Sender: "ann", Request: r})
}

func (w *script) report(r wire.Report, ids ...string) {
	w.Helper()
	for _, id := range ids {
		where, ok := w.core.Attempt(id, 0)
		if !ok || where.Ended {
			w.Fatalf("task %s is not active:\n%s", id, describe(w.core))
		}
		r.Key = where.Key
		reports := []wire.Report{r}
		w.control(name.Report(where.Host), wire.Reports{Version: wire.Version, Reports: reports}, core.Control{Sender: where.Host, Reports: reports})
	}
}

func (w *script) start(ids ...string) {
	w.Helper()
	w.report(wire.Report{Started: true}, ids...)
}

func (w *script) exit(code int, ids ...string) {
	w.Helper()
	w.report(wire.Report{Started: true, Outcome: wire.Exited, ExitCode: &code}, ids...)
}
