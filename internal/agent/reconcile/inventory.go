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

func appendHistory(past []protocol.InventoryEntry, more ...protocol.InventoryEntry) []protocol.InventoryEntry {
	past = append(past, more...)
	return past[max(0, len(past)-maxHistory):]
}

func shortened(r protocol.Report) protocol.Report {
	r.Reason = r.Reason[:min(len(r.Reason), maxListedReason)]
	return r
}

// archive adds a dropped entry to the history, unless it never ran.
func (rc *Reconciler) archive(e *entry) {
	if e.Task != "" && e.Outcome != protocol.Declined {
		h := e.InventoryEntry
		h.Report = shortened(e.Report)
		h.Exclusivity = ""
		h.Resources = nil
		h.GPUs = nil
		h.DedicatedCores = false
		rc.history = appendHistory(rc.history, h)
		rc.newHistory = append(rc.newHistory, h)
	}
}

// reportFromHistory reports again how a dropped attempt ended, if it is remembered. A pool
// whose store was rolled back can order the start of an attempt that has already run.
func (rc *Reconciler) reportFromHistory(key string) bool {
	i := slices.IndexFunc(rc.history, func(h protocol.InventoryEntry) bool { return h.Key == key })
	if i >= 0 {
		rc.end(rc.addBare(key), rc.history[i].Report)
	}
	return i >= 0
}

// beginAudit has the next heartbeat carry a page of the inventory. The pool may since have
// given this host's top roles to others while the lease still runs, so they are withdrawn.
func (rc *Reconciler) beginAudit(a *protocol.InventoryRequest) {
	rc.Resync()
	rc.Replicas.Withdraw()
	rc.auditRequest = a
}

func (rc *Reconciler) inventory() *protocol.Inventory {
	if rc.auditRequest == nil {
		return nil
	}
	all := slices.Clone(rc.history)
	for _, e := range rc.entries {
		h := e.InventoryEntry
		h.Report = shortened(e.Report)
		all = append(all, h)
	}
	all = slices.DeleteFunc(all, func(h protocol.InventoryEntry) bool { return h.Key <= rc.auditRequest.After || h.Task == "" })
	slices.SortStableFunc(all, func(a, b protocol.InventoryEntry) int { return cmp.Compare(a.Key, b.Key) })
	return &protocol.Inventory{
		After:      rc.auditRequest.After,
		Attempts:   all[:min(len(all), protocol.InventoryPage)],
		More:       len(all) > protocol.InventoryPage,
		Incomplete: len(rc.history) == maxHistory,
		Leading:    rc.Replicas.Leading(),
	}
}
