package agent

import (
	"context"

	"github.com/billet-sched/billet/internal/agent/logship"
	"github.com/billet-sched/billet/internal/agent/output"
	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/transport"
)

// setUpShipper makes the shipper, which sends ended attempts' output to the pool. It must follow setUpCleaner.
func (a *agent) setUpShipper(stored reconcile.State) {
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	a.shipper = logship.New(logship.Config{
		Conn: a.Conn,
		Pool: a.pool,
		Host: a.Host.ID,
		Path: a.dir.UnsentOutput(),
		Log:  a.Log,
		Tail: a.supervisor.Tail,
		Read: func(key string, from output.Offsets) (protocol.Output, error) {
			// Half a message leaves room for the attempt's names.
			limit := min(logship.PageSize, chunkLimit(transport.PartSize(a.Conn)/2))
			page, err := a.supervisor.Read(noWait, key, from, limit)
			return outputOf(page), err
		},
	}, stored)
	a.cleaner.Spare = a.shipper.Awaits
}

// shipOutput sends output until ctx ends, and then what is left.
func (a *agent) shipOutput(ctx context.Context) {
	a.shipper.Run(ctx)
	a.shipper.Flush()
}
