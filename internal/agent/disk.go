package agent

import (
	"maps"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/agent/workdir"
)

const (
	// journalWait is how long a journal that has used up its room waits for more, before the agent gives up.
	journalWait  = time.Minute
	journalPause = 100 * time.Millisecond
)

// measureDisk keeps new work away while the disk is short, and restores the reserve afterwards.
func (a *agent) measureDisk() {
	short := a.dir.Shortage()
	switch {
	case short == "" && a.shortage != "":
		a.Log.Info().Msg("the disk has room again")
	case short != a.shortage:
		a.Log.Warn().Msg("this host takes no new work while it is short of " + short)
	}
	a.shortage = short
	a.reconciler.SetShortage(short)
	a.dir.KeepReserve()
}

// awaitRoom is called each time that the journal finds the disk full, with the number of times
// before. It frees the reserve, and then waits for the cleaner and the supervisor to free more.
func (a *agent) awaitRoom(tries int) (again bool) {
	workdir.Layout(a.DataDir).FreeReserve()
	if tries == 1 {
		a.Log.Warn().Str("data_dir", a.DataDir).Msg("the disk has no room for the journal; waiting for some")
	}
	if tries > 0 {
		time.Sleep(journalPause)
	}
	return time.Duration(tries)*journalPause < journalWait
}

// setUpCleaner makes the cleaner, and pins the directories of all that the journal holds. An attempt stays
// there until the pool has confirmed its end.
func (a *agent) setUpCleaner(stored reconcile.State) {
	a.cleaner = workdir.NewCleaner(a.dir, a.supervisor, *a.Retention, func(err error) {
		a.Log.Warn().Err(err).Msg("cannot remove an old directory")
	})
	a.updatePins(reconcile.Change{
		Put:         slices.Collect(maps.Values(stored.Entries)),
		PutReplicas: slices.Collect(maps.Values(stored.Replicas)),
	})
}

func (a *agent) updatePins(stored reconcile.Change) {
	for _, e := range stored.Put {
		a.cleaner.PinAttempt(e.Key)
	}
	for _, r := range stored.PutReplicas {
		a.cleaner.PinReplica(r.Key, r.Service, r.Partition)
	}
	for _, key := range slices.Concat(stored.Drop, stored.DropReplicas) {
		a.cleaner.Unpin(key)
	}
}
