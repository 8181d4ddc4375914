package reconcile

import (
	"cmp"
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
)

const (
	// maxPast is how many attempts are remembered after the pool has confirmed their end,
	// for a pool whose store then goes back in time.
	maxPast = 1024
	// maxListedReason keeps a page of the inventory within a heartbeat.
	maxListedReason = 200
)

func remember(past []protocol.Holding, more ...protocol.Holding) []protocol.Holding {
	past = append(past, more...)
	return past[max(0, len(past)-maxPast):]
}

func brief(r protocol.Report) protocol.Report {
	r.Reason = r.Reason[:min(len(r.Reason), maxListedReason)]
	return r
}

// retire keeps the memory of a dropped entry, unless it never ran.
func (d *Desk) retire(e *entry) {
	if e.Task != "" && e.Outcome != protocol.Declined {
		h := e.Holding
		h.Report, h.Exclusivity, h.Resources, h.GPUs = brief(e.Report), "", nil, nil
		d.past, d.retired = remember(d.past, h), append(d.retired, h)
	}
}

// recall reports again how a dropped attempt ended, if it is remembered. A pool that
// went back in time can order the start of one that the lost time had finished with.
func (d *Desk) recall(key string) bool {
	i := slices.IndexFunc(d.past, func(h protocol.Holding) bool { return h.Key == key })
	if i >= 0 {
		d.end(d.add(Entry{Holding: protocol.Holding{Report: protocol.Report{Key: key}}}), d.past[i].Report)
	}
	return i >= 0
}

// audit has the next heartbeat carry a page of the inventory. The pool may since have
// given this host's top roles to others, and no lease says so.
func (d *Desk) audit(a *protocol.Audit) {
	d.Resync()
	d.Replicas.Withdraw()
	d.asked = a
}

func (d *Desk) inventory() *protocol.Inventory {
	if d.asked == nil {
		return nil
	}
	all := slices.Clone(d.past)
	for _, e := range d.entries {
		all = append(all, e.Holding)
		all[len(all)-1].Report = brief(e.Report)
	}
	all = slices.DeleteFunc(all, func(h protocol.Holding) bool { return h.Key <= d.asked.After || h.Task == "" })
	slices.SortStableFunc(all, func(a, b protocol.Holding) int { return cmp.Compare(a.Key, b.Key) })
	return &protocol.Inventory{
		After: d.asked.After, Attempts: all[:min(len(all), protocol.InventoryPage)], More: len(all) > protocol.InventoryPage,
		Forgetful: len(d.past) == maxPast, Leading: d.Replicas.Leading(),
	}
}
