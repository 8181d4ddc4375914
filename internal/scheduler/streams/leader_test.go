package streams

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/platform/wakeup"
)

func TestRetriesOutlastElectionsAndSlowServers(t *testing.T) {
	const never = time.Hour
	for name, row := range map[string]struct {
		// try says how long the nth try takes, from 1, and how it ends.
		try   func(n int32) (time.Duration, error)
		after time.Duration
		err   error
	}{
		"slow":     {func(int32) (time.Duration, error) { return 5 * time.Second, nil }, 5 * time.Second, nil},
		"election": {func(n int32) (time.Duration, error) { return never * time.Duration(max(0, 4-n)), nil }, firstRetry + 2*laterRetry, nil},
		"missing":  {func(int32) (time.Duration, error) { return 0, jetstream.ErrStreamNotFound }, 0, jetstream.ErrStreamNotFound},
		"deposed":  {func(int32) (time.Duration, error) { return 0, errNoLeader }, time.Minute, errNoLeader},
		"silent":   {func(int32) (time.Duration, error) { return never, nil }, time.Minute, context.DeadlineExceeded},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			var tries atomic.Int32
			began := time.Now()
			_, err := untilAnswered(ctx, func(ctx context.Context) (int, error) {
				takes, err := row.try(tries.Add(1))
				if !wakeup.Sleep(ctx, takes) {
					return 0, ctx.Err()
				}
				return 0, err
			})
			if took := time.Since(began); !errors.Is(err, row.err) || took != row.after {
				t.Errorf("%s: got %v after %s, want %v after %s", name, err, took, row.err, row.after)
			}
		})
	}
}

func TestOnlyALeaderInTouchWithAMajorityIsFollowed(t *testing.T) {
	for name, row := range map[string]struct {
		leader string
		b, c   time.Duration
		want   bool
	}{
		"sound":        {"a", time.Second, time.Second, true},
		"one is down":  {"a", time.Minute, time.Second, true},
		"cut off":      {"a", 4 * time.Second, time.Minute, false},
		"never heard":  {"a", 0, 0, false},
		"no leader":    {"", time.Second, time.Second, false},
		"not a leader": {"b", time.Second, time.Second, false},
	} {
		peers := []*jetstream.PeerInfo{{Name: "b", Active: row.b}, {Name: "c", Active: row.c}}
		if got := hasQuorum(&jetstream.ClusterInfo{Leader: row.leader, Replicas: peers}); got != row.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
