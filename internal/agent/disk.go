package agent

import (
	"time"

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
	case short == "" && a.short != "":
		a.Log.Info().Msg("the disk has room again")
	case short != a.short:
		a.Log.Warn().Msg("this host takes no new work while it is short of " + short)
	}
	a.short = short
	a.desk.SetShort(short)
	a.dir.KeepReserve()
}

// awaitRoom is called each time that the journal finds the disk full, with the number of times
// before. It frees the reserve, and then waits for the janitor and the supervisor to free more.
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
