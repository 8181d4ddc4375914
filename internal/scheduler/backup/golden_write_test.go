package backup_test

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
)

var newGolden = flag.String("new-golden", "", "write this release's formats to a new `directory` of "+goldenDir)

// TestWriteGolden lives through a pool's day with real agents, and keeps what was stored.
// When a format changes, add what is new to the day, and run
//
//	go test ./internal/scheduler/backup -run WriteGolden -new-golden 3
func TestWriteGolden(t *testing.T) {
	if *newGolden == "" {
		t.Skip("it only writes fixtures, with -new-golden")
	}
	p := newPool(t)
	cfg := p.config(scheduler.Storage{})
	cfg.ID = "worker"
	cfg.HostTimeout, cfg.ReserveAfter, cfg.BrakeFor = 5*time.Second, 100*time.Millisecond, time.Second
	stop := p.serve(cfg)
	d := day{pool: p, agents: map[string]func(){}}
	d.morning()
	stop()
	loaded := core.New(core.Config{})
	records := p.records()
	_, err := replay(loaded, ledger.Head{}, records)
	p.check(err)
	var reader ledger.Reader
	for i, record := range records {
		_, err := reader.Read(uint64(i+1), record)
		p.check(err)
	}
	label := ledger.NewLabel(reader.Head, loaded, time.Now())
	snapshot, _, err := ledger.EncodeSnapshot(label, loaded.Snapshot())
	p.check(err)
	_, err = p.store().PutSnapshot(p.ctx, label.Head.Seq, label.String(), snapshot)
	p.check(err)

	cfg.KeepFor = 12 * time.Second
	stop = p.serve(cfg)
	d.afternoon()
	// The ledger loses a task's start, and the pool learns of it from the host.
	kept := p.state(bus.Ledger).LastSeq
	d.send(`tasks: [{id: adopted, command: [sleep, "600"], resources: {cpu: 100m}, zone: zone-h2}]`)
	d.await("adopted", api.Running)
	stop()
	p.cutTail(bus.Ledger, kept)
	stop = p.serve(cfg)
	d.await("adopted", api.Running)
	stop()
	p.check(p.publish(10))
	backup, _ := p.backup()
	var file []byte
	for _, record := range p.records() {
		file = append(file, frame(record)...)
	}
	state := core.New(core.Config{})
	events, err := replay(state, ledger.Head{}, frames(file))
	p.check(err)

	dir := filepath.Join(goldenDir, *newGolden)
	p.check(os.Mkdir(dir, 0o755)) // It refuses to replace one.
	for name, data := range map[string][]byte{
		"ledger": file, "snapshot": snapshot, "pool.backup": backup, "events.txt": []byte(events), "state.txt": []byte(describe(state)),
	} {
		p.check(os.WriteFile(filepath.Join(dir, name), data, 0o644))
	}
}

type day struct {
	*pool
	agents map[string]func()
}

func (d day) send(yaml string) {
	d.Helper()
	doc, err := api.ReadDocument("day.yaml", []byte(yaml), api.ForSubmit)
	d.check(err)
	_, err = d.client.Submit(d.ctx, doc)
	d.check(err)
}

func (d day) await(id string, state api.TaskState) {
	d.Helper()
	d.eventually(id+" is "+string(state), func() bool { s, _ := d.client.Status(d.ctx, id); return s.State == state })
}

func (d day) settle(service string) {
	d.Helper()
	_, err := d.client.WaitService(d.ctx, service, nil)
	d.check(err)
}

func (d day) morning() {
	for _, id := range []string{"h1", "h2", "h3", "h4"} {
		cfg := agent.Config{Conn: d.dial(bus.AsHost(id)), DataDir: d.TempDir(), StopTasks: true, Host: api.Host{
			ID: id, Zone: "zone-" + id, MemoryThreshold: 100,
			Capacity: api.Resources{api.CPU: 4 * api.Core, api.Memory: 8 << 30, api.GPU: 0, "licence": 2},
		}}
		d.agents[id] = d.background(func(ctx context.Context) error { return agent.Run(ctx, cfg) })
	}
	settings, err := api.ReadSettings("settings.yaml", []byte(`
queues: [{name: default, percent: 10}, {name: research, percent: 90}]
preemption: {enabled: true, grace: 1s}`))
	d.check(err)
	d.check(d.client.ApplySettings(d.ctx, settings))
	d.send(`
tasks:
  - {id: prepare, context: pipeline, command: ["true"], env: {GREETING: "grüß dich"}, resources: {licence: 1}}
  - {id: crunch, context: pipeline, count: 3, command: ["true"], after: [prepare]}
  - {id: flaky, command: ["false"], retries: 1, zone: zone-h2}
  - {id: orphan, command: ["true"], after: [flaky]}
  - {id: slow, command: [sleep, "600"], timeout: 1s}
  - {id: ring, gang: ring, count: 2, command: [sleep, "600"], resources: {cpu: 100m}, zone: zone-h3}
  - {id: borrower, command: [sleep, "600"], preemptible: true, resources: {cpu: 3}, zone: zone-h1}
  - {id: huge, command: ["true"], resources: {cpu: 64}}
  - {id: later, command: ["true"], after: [huge]}
  - {id: doomed, command: [sleep, "600"], zone: zone-h4}
  - {id: unwanted, command: [sleep, "600"], zone: zone-h2, context: mine}
  - {id: alone, command: ["true"], exclusivity: exclusive, zone: zone-h3, after: [prepare]}
services:
  - {name: kv, partitions: 2, roles: [{name: leader, count: 1}, {name: follower, count: 1}], command: [sleep, "600"], resources: {cpu: 100m}}
  - {name: broken, replicas: 1, command: ["false"], resources: {cpu: 100m}}`)
	if _, err := d.js.Publish(d.ctx, name.Submit("bob"), []byte("{")); err != nil {
		d.Fatal(err)
	}
	d.await("crunch.2", api.Succeeded)
	d.await("orphan", api.Cancelled)
	d.await("slow", api.Failed)
	d.await("borrower", api.Running)
	d.await("doomed", api.Running)
	d.settle("kv")
	d.send(`tasks: [{id: patient, command: ["true"], resources: {cpu: 3900m}, zone: zone-h3}]`)
}

func (d day) afternoon() {
	d.send(`tasks: [{id: owner, queue: research, command: [sleep, "600"], resources: {cpu: 3}, zone: zone-h1}]`)
	d.await("owner", api.Running)
	d.check(d.client.Cancel(d.ctx, "unwanted", "patient"))
	d.check(d.client.Delete(d.ctx, "broken"))
	d.send(`services: [{name: kv, partitions: 3, roles: [{name: leader, count: 1}, {name: follower, count: 1}], command: [sleep, "700"], resources: {cpu: 100m}}]`)
	d.settle("kv")
	d.check(d.client.Drain(d.ctx, "h2", client.DrainOptions{Within: new(20 * time.Second)}))
	_, err := d.client.WaitDrain(d.ctx, "h2", nil)
	d.check(err)
	d.check(d.client.Undrain(d.ctx, "h2"))
	d.agents["h4"]()
	d.eventually("the oldest tasks are forgotten", func() bool { _, err := d.client.Status(d.ctx, "prepare"); return err != nil })
	d.awaitLog("host is lost")
}
