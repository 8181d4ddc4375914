package backup_test

import (
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// An account with max_bytes_required gives the ledger a limit.
func TestALedgerAtItsLimitIsTrimmedAndLosesNothing(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	storage := scheduler.Storage{EventsSync: time.Nanosecond}
	stop := p.worker(storage)
	cfg := p.stream(bus.Ledger).CachedInfo().Config
	cfg.MaxBytes = 200 << 10
	_, err := p.js.UpdateStream(p.ctx, cfg)
	p.check(err)
	for range 10 {
		p.check(p.publish(60 << 10))
		p.eventually("the task is accepted", func() bool {
			status, _ := p.client.Status(p.ctx, p.accepted[len(p.accepted)-1])
			return status.State == api.Pending
		})
	}
	p.awaitLog("raise max_bytes of stream billet_default_ledger")
	stop()
	p.worker(storage)
	p.checkTasks()
}
