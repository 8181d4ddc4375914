package reconcile

import (
	"cmp"
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
)

const (
	// maxHistory is how many attempts are remembered after the pool has confirmed their end,
	// for a pool whose store is then rolled back.
	maxHistory = 1024
	// maxListedReason keeps a page of the inventory within a heartbeat.
	maxListedReason = 200
)

func appendHistory(past []protocol.Holding, more ...protocol.Holding) []protocol.Holding {
	past = append(past, more...)
	return past[max(0, len(past)-maxHistory):]
}

func shortened(r protocol.Report) protocol.Report {
	r.Reason = r.Reason[:min(len(r.Reason), maxListedReason)]
	return r
}

// archive adds a dropped entry to the history, unless it never ran.
func (d *Desk) archive(e *entry) {
	if e.Task != "" && e.Outcome != protocol.Declined {
		h := e.Holding
		h.Report = shortened(e.Report)
		h.Exclusivity = ""
		h.Resources = nil
		h.GPUs = nil
		d.history = appendHistory(d.history, h)
		d.newHistory = append(d.newHistory, h)
	}
}

// reportFromHistory reports again how a dropped attempt ended, if it is remembered. A pool
// whose store was rolled back can order the start of an attempt that has already run.
func (d *Desk) reportFromHistory(key string) bool {
	i := slices.IndexFunc(d.history, func(h protocol.Holding) bool { return h.Key == key })
	if i >= 0 {
		d.end(d.addBare(key), d.history[i].Report)
	}
	return i >= 0
}

// beginAudit has the next heartbeat carry a page of the inventory. The pool may since have
// given this host's top roles to others while the lease still runs, so they are withdrawn.
func (d *Desk) beginAudit(a *protocol.Audit) {
	d.Resync()
	d.Replicas.Withdraw()
	d.auditRequest = a
}

func (d *Desk) inventory() *protocol.Inventory {
	if d.auditRequest == nil {
		return nil
	}
	all := slices.Clone(d.history)
	for _, e := range d.entries {
		h := e.Holding
		h.Report = shortened(e.Report)
		all = append(all, h)
	}
	all = slices.DeleteFunc(all, func(h protocol.Holding) bool { return h.Key <= d.auditRequest.After || h.Task == "" })
	slices.SortStableFunc(all, func(a, b protocol.Holding) int { return cmp.Compare(a.Key, b.Key) })
	return &protocol.Inventory{
		After:     d.auditRequest.After,
		Attempts:  all[:min(len(all), protocol.InventoryPage)],
		More:      len(all) > protocol.InventoryPage,
		Forgetful: len(d.history) == maxHistory,
		Leading:   d.Replicas.Leading(),
	}
}
