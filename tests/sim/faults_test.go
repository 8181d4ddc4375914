package sim

import (
	"time"

	"github.com/billet-sched/billet/internal/protocol"
)

// fault does one bad thing, and plans the next.
func (w *world) fault() {
	if w.now >= stormFor {
		return
	}
	defer w.after(w.upTo(4*time.Second), w.fault)
	k, a, span := pick(w, w.workers...), pick(w, w.agents...), w.upTo(pick(w, time.Second, 12*time.Second))
	if writer := w.writer(); writer != nil && w.chance(0.7) {
		k = writer
	}
	kind := pick(w, "crash worker", "pause worker", "pause worker", "cut worker", "skew clock", "step clock", "lapse lease",
		"crash agent", "reboot host", "pause agent", "cut agent", "cut all", "restart store", "copy store", "copy store", "roll back",
		"lose host", "lose host", "lose partition", "lose partition", "wipe host", "drain host", "accept loss")
	if w.now < w.calmUntil {
		return
	}
	w.logf("FAULT %s (%s, %s, %s)", kind, k.name, a.name, span)
	w.seen["fault: "+kind]++
	switch kind {
	case "crash worker", "skew clock":
		if kind == "skew clock" {
			k.skew = w.upTo(2*time.Hour) - time.Hour
		}
		if !k.down {
			k.down = true
			w.after(span, k.boot)
		}
	case "pause worker":
		k.pausedUntil = w.now + span
	case "cut worker":
		k.cutUntil = w.now + span
	case "step clock":
		// A running worker measures spans on a clock that only goes forward.
		k.skew += w.upTo(pick(w, time.Second, time.Hour))
	case "lapse lease":
		w.store.holder = nil
	case "crash agent", "reboot host":
		a.crash(kind == "reboot host", span)
	case "pause agent":
		a.pausedUntil = w.now + span
	case "cut agent":
		a.cutUntil = w.now + span
	case "lose host":
		a.vanish(config.HostTimeout + w.upTo(15*time.Second))
	case "lose partition":
		w.losePartition(span)
	case "wipe host":
		a.wipe(span)
	case "drain host":
		w.request(protocol.ControlRequest{Drain: &protocol.Drain{Host: a.name, Within: pick(w, nil, new(w.upTo(4*time.Second)))}})
		w.after(2*span, func() { w.request(protocol.ControlRequest{Drain: &protocol.Drain{Host: a.name, Undo: true}}) })
	case "accept loss":
		w.request(protocol.ControlRequest{AcceptLoss: &protocol.AcceptLoss{Service: serviceName}})
	case "cut all":
		for _, a := range w.agents {
			a.cutUntil = w.now + 2*span
		}
	case "restart store":
		w.restartStore()
	case "copy store":
		if len(w.store.ledger) > 1 {
			w.store.copy = w.store.clone()
		}
	case "roll back":
		w.rollBack()
	}
}

func (w *world) writer() *worker {
	if k := w.store.holder; k != nil && !k.down && k.writing {
		return k
	}
	return nil
}

// restartStore ends every connection, and loses the buckets.
func (w *world) restartStore() {
	w.era++
	w.store.holder, w.store.beats = nil, nil
	for _, k := range w.workers {
		if !k.down {
			k.boot()
		}
	}
	for _, a := range w.agents {
		w.after(w.upTo(400*ms), w.own(&a.node, func() { a.reconciler.Resync(); a.act() }))
	}
}

// rollBack puts an older copy in the place of the store, or of some of its streams.
func (w *world) rollBack() {
	old := w.store.copy
	if old == nil {
		return
	}
	w.store.copy, w.rolledBack = nil, true
	w.store.ledger, w.store.snapshot = old.ledger, old.snapshot
	if w.chance(0.5) {
		w.store.events = old.events
	}
	if w.chance(0.7) {
		for _, m := range w.store.submissions[len(old.submissions):] {
			m.job.stored--
		}
		w.store.submissions, w.store.control = old.submissions, old.control
	}
	if w.chance(0.7) {
		// The conditions under which nothing runs twice: every host is in touch.
		w.calmUntil = w.now + 4*config.HostTimeout
		for _, k := range w.workers {
			k.pausedUntil, k.cutUntil = 0, 0
		}
		for _, a := range w.agents {
			w.rough = w.rough || a.down || a.pausedUntil > w.now
			a.cutUntil = 0
		}
		w.rough = w.rough || w.wiped || !w.anyWorkerUp()
	} else {
		w.rough = true
	}
	w.logf("rolled back to record %d; rough: %v", len(old.ledger), w.rough)
	w.audit(0)
	w.restartStore()
}

func (w *world) anyWorkerUp() bool {
	for _, k := range w.workers {
		if !k.down {
			return true
		}
	}
	return false
}

// heal stops the faults. What is down, paused or cut off comes back by itself.
func (w *world) heal() {
	w.logf("HEAL")
	w.trouble = 0
	for _, k := range w.workers {
		k.skew = w.latestSkew
	}
}
