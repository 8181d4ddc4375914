package sim

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/agent/machine/cores"
	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/pkg/api"
)

// agent is a machine and the shell around its reconciler. One that serves is a program that has joined.
type agent struct {
	*world
	node
	host     api.Host
	instance string
	journal  reconcile.State
	// processes outlast the agent, and not a reboot.
	processes map[string]*process

	reconciler *reconcile.Reconciler
	lastTick   time.Duration
	// reports are not yet acknowledged. One message of them is in flight at a time.
	reports []core.Control
	wake    time.Duration
	// runs has the replicas' runs that have not ended, and leads those that gave a top role, by replica.
	runs  map[string]bool
	leads map[string]replica.Action
	// failingUntil is when its replicas pass their checks again.
	failingUntil time.Duration
}

type process struct {
	protocol.Attempt
	report protocol.Report
	cores  cores.Set
}

func (w *world) join(host api.Host) {
	host.Features = append(protocol.AgentFeatures(), protocol.FeatureImages)
	offerCores(&host)
	a := &agent{world: w, node: node{name: host.ID, down: true}, host: host, instance: "first", processes: map[string]*process{}}
	w.agents = append(w.agents, a)
	w.after(w.upTo(pick(w, time.Second, time.Second, 20*time.Second)), a.boot)
}

func (a *agent) crash(reboot bool, span time.Duration) {
	if a.down {
		return
	}
	a.down, a.leads = true, nil
	if reboot {
		a.processes = map[string]*process{}
	}
	a.after(span, a.boot)
}

// vanish takes a host out of touch in one of the ways that there are.
func (a *agent) vanish(span time.Duration) {
	switch a.IntN(3) {
	case 0:
		a.cutUntil = a.now + span
	case 1:
		a.pausedUntil = a.now + span
	default:
		a.crash(true, span)
	}
}

// wipe reboots a host, which comes back with another data directory.
func (a *agent) wipe(span time.Duration) {
	if a.down {
		return
	}
	a.crash(true, span)
	a.instance, a.journal, a.wiped = fmt.Sprint("after-life-", a.life), reconcile.State{}, true
}

func (w *world) agent(name string) *agent {
	return w.agents[slices.IndexFunc(w.agents, func(a *agent) bool { return a.name == name })]
}

func (a *agent) boot() {
	a.runs = map[string]bool{}
	a.life, a.down, a.reports, a.wake, a.leads = a.life+1, false, nil, 0, map[string]replica.Action{}
	if a.serves() {
		a.instance, a.journal = fmt.Sprint("life-", a.life), reconcile.State{}
	}
	a.reconciler = reconcile.New(a.host, a.instance, a.journal)
	a.reconciler.Replicas.Begin(a.now, replica.Config{Seed: fmt.Sprint(a.name, "-", a.life), Calls: a.serves()})
	for _, key := range slices.Sorted(maps.Keys(a.processes)) {
		a.reconciler.Observe(a.processes[key].report)
	}
	for _, key := range slices.Sorted(maps.Keys(a.journal.Entries)) {
		if a.processes[key] == nil {
			a.reconciler.Missing(key, false)
		}
	}
	a.pulse()
}

func (a *agent) pulse() {
	a.after(250*ms, a.own(&a.node, a.pulse))
	if beat := a.reconciler.Heartbeat(); a.now-a.lastTick >= beat.Interval {
		a.lastTick = a.now
		a.reconciler.Tick()
	} else if beat.Resync {
		a.reconciler.Resync()
	}
	a.act()
}

func (a *agent) receive(data []byte) {
	var order protocol.Order
	if err := codec.Unmarshal(data, &order); err != nil {
		a.failf("%v", err)
	}
	verdict := a.reconciler.Order(order)
	a.logf("%s: %s order %d %v full=%v start=%d audit=%v", a.name, verdict, order.Number, order.Token, order.Full, len(order.Start), order.WantInventory != nil)
	a.seen[string(verdict)+" order"]++
	a.act()
}

// act carries out the reconciler's effects.
func (a *agent) act() {
	if wake := a.reconciler.Replicas.Step(a.now); wake != 0 && (a.wake <= a.now || wake < a.wake) {
		a.wake = wake
		a.after(wake-a.now, a.own(&a.node, a.act))
	}
	effects := a.reconciler.Effects()
	if effects.Store != nil {
		a.journal.Apply(*effects.Store)
		for _, key := range effects.Store.Drop {
			a.checkDropped(key)
		}
		a.checkDeclines(effects.Store.Put)
	}
	if len(effects.Start) > 0 && a.troubled(0.1) {
		a.logf("%s crashes between its journal and a start", a.name)
		a.crash(false, a.upTo(time.Second))
		return
	}
	for _, attempt := range effects.Start {
		a.start(attempt)
	}
	for _, key := range effects.Stop {
		a.checkDropped(key)
		if p := a.processes[key]; p != nil {
			a.after(a.upTo(time.Second), func() { a.end(p, protocol.Stopped, 143) })
		}
	}
	for _, key := range effects.Release {
		delete(a.processes, key)
	}
	for _, action := range effects.Actions {
		a.call(action)
	}
	if effects.Heartbeat {
		a.beat()
	}
	if len(effects.Reports)+len(effects.ReplicaReports) > 0 {
		a.reports = append(a.reports, core.Control{Sender: a.name, Reports: effects.Reports, Replicas: effects.ReplicaReports})
		if len(a.reports) == 1 {
			a.report()
		}
	}
}

func (a *agent) start(attempt protocol.Attempt) {
	if attempt.Image != "" && attempt.ImageDigest == "" {
		a.resolve(attempt)
		return
	}
	p := &process{Attempt: attempt, report: protocol.Report{Key: attempt.Key, Started: true}}
	a.logf("%s starts %s attempt %d", a.name, attempt.Task, attempt.Number)
	a.checkStart(a, attempt)
	a.takeCores(p)
	a.processes[p.Key] = p
	code := 0
	if a.chance(0.15) {
		code = 1
	}
	a.after(a.upTo(pick(a.world, 100*ms, 2*time.Second, 8*time.Second, 25*time.Second)), func() { a.end(p, protocol.Exited, code) })
	a.after(a.upTo(5*ms), func() { a.observe(p) })
}

func (a *agent) end(p *process, outcome protocol.Outcome, code int) {
	if a.processes[p.Key] == p && p.report.Outcome == "" {
		p.report.Outcome, p.report.ExitCode = outcome, &code
		if a.storeOutputs(p) && code == 0 {
			a.successes[p.Command[0]+" "+p.Env["BILLET_INDEX"]] = true
		}
		a.observe(p)
	}
}

func (a *agent) observe(p *process) {
	a.own(&a.node, func() { a.reconciler.Observe(p.report); a.act() })()
}

func (a *agent) beat() {
	a.replicate()
	heartbeat := a.reconciler.Heartbeat()
	ticket := a.reconciler.Replicas.Sending(a.now, heartbeat.Interval)
	acknowledged := a.own(&a.node, func() { a.reconciler.Replicas.Acknowledged(a.now, ticket); a.act() })
	a.send(&a.node, func() {
		a.appendBeat(beat{heartbeat: &heartbeat})
		if a.holdsReplicas() {
			a.send(&a.node, acknowledged)
		}
	})
}

// report sends the oldest message until it is acknowledged.
func (a *agent) report() {
	m, done := a.reports[0], false
	acknowledged := a.own(&a.node, func() {
		if !done {
			done, a.reports = true, a.reports[1:]
			if len(a.reports) > 0 {
				a.report()
			}
		}
	})
	var try func()
	try = a.own(&a.node, func() {
		if !done {
			a.send(&a.node, func() { a.appendControl(m); a.send(&a.node, acknowledged) })
			a.after(500*ms, try)
		}
	})
	try()
}
