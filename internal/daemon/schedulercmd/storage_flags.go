package schedulercmd

import (
	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/internal/text/sizeflag"
	"github.com/billet-sched/billet/pkg/api"
)

func registerStorage(cmd *cobra.Command, s *scheduler.Storage) {
	flags := cmd.Flags()
	flags.DurationVar(&s.EventsAge, "events-for", 0, "how long events are kept (default: as it is, at first 168h)")
	flags.Var((*size)(&s.EventsBytes), "events-size", "how much of the events is kept (default: as it is, at first 1Gi)")
	flags.Var((*size)(&s.LogsBytes), "logs-size",
		"how much of tasks' stdout and stderr is stored (default: as it is, at first a sixteenth of the server's free storage, up to 1Gi)")
	flags.Var((*size)(&s.InboxBytes), "inbox-size",
		"how much each inbox stream holds before it refuses more (default: as it is, at first 256Mi)")
	flags.Var((*size)(&s.Files.Bytes), "files-size",
		"how much the file store holds (default: as it is, at first a quarter of the server's free storage, up to 256Gi)")
	flags.Var((*size)(&s.Files.OwnerBytes), "files-per-owner", "how much of the file store one owner may use (default: as it is, at first half)")
	flags.Var((*size)(&s.SnapshotAfter), "snapshot-after", "least growth of the ledger between snapshots (default 8Mi)")
	flags.DurationVar(&s.SnapshotEvery, "snapshot-every", scheduler.DefaultSnapshotEvery, "longest time that a change waits for a snapshot")
	flags.DurationVar(&s.EventsSync, "events-sync", scheduler.DefaultEventsSync,
		"how long the ledger keeps published events; must exceed a lone server's sync timer")
}

// size is a flag for a number of bytes, written as memory is.
type size int64

func (s *size) Type() string { return "SIZE" }

func (s *size) String() string {
	if *s == 0 {
		return ""
	}
	return api.Quantity(*s).Text(api.Memory)
}

func (s *size) Set(text string) error {
	q, err := sizeflag.Parse(text)
	*s = size(q)
	return err
}
