package scheduler

import (
	"context"

	"github.com/billet-sched/billet/internal/scheduler/filestore"
	"github.com/billet-sched/billet/internal/scheduler/logstore"
)

// newLogStore returns the store of tasks' output. The file store runs it, on its connection.
func (w *writer) newLogStore() *logstore.Store {
	return logstore.New(logstore.Config{
		Pool: w.pool, Limits: w.Storage.Limits, KeepFor: w.KeepFor, Log: w.Log, DiskFull: w.Storage.DiskFull, Confirm: w.Confirm,
		InLoop: func(ctx context.Context, read func(logstore.Ledger)) error {
			return w.Read(ctx, func(filestore.State) { read(w.state) })
		},
	})
}
