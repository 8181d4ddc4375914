package client

import (
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/platform/uptime"
)

func TestHeldReadsTheClockRatherThanATimer(t *testing.T) {
	m := &member{base: t.Context()}
	lasting := replica.Lease{Term: "t", Expiry: uptime.Now() + time.Hour}
	m.enforce(lasting)
	defer m.term.end()
	lease := m.term.grant()
	if !lease.Held() {
		t.Fatal("a new lease is not held")
	}
	// After a suspend the lapse has passed, and the timer has not fired.
	m.term.lapse.Store(int64(uptime.Now()))
	if lease.Held() || lease.Context().Err() == nil {
		t.Error("the lease outlasts its lapse")
	}
	m.enforce(lasting)
	if lease.Held() {
		t.Error("the lease came back")
	}
}
