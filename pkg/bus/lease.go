package bus

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// LeaseTTL is how long a lease outlives its last renewal. It is the bucket's
// TTL, because a key's own is dropped by an update.
const LeaseTTL = 3 * time.Second

const leaseKey = "writer"

// Lease says which worker should try to write. Safety does not rest on it: the
// ledger's fence refuses a second writer whatever the lease says.
type Lease struct {
	kv       jetstream.KeyValue
	worker   string
	revision uint64
}

// Lease returns a worker's handle on the pool's lease.
func (s *Store) Lease(worker string) *Lease { return &Lease{kv: s.lease, worker: worker} }

// Hold takes or renews the lease. It reports false if another worker has it.
func (l *Lease) Hold(ctx context.Context) (bool, error) {
	if l.revision != 0 {
		if held, err := l.write(ctx, l.revision); held || err != nil {
			return held, err
		}
	}
	// The read may be stale, so it only picks the revision for a checked write.
	entry, err := l.kv.Get(ctx, leaseKey)
	switch {
	case errors.Is(err, jetstream.ErrKeyNotFound):
		return l.write(ctx, 0)
	case err != nil:
		return false, err
	case len(entry.Value()) == 0 || string(entry.Value()) == l.worker:
		return l.write(ctx, entry.Revision())
	}
	return false, nil
}

func (l *Lease) write(ctx context.Context, expected uint64) (bool, error) {
	revision, err := l.kv.Update(ctx, leaseKey, []byte(l.worker), expected)
	if errors.Is(err, jetstream.ErrKeyRevisionMismatch) {
		l.revision = 0
		return false, nil
	}
	if err != nil {
		return false, err
	}
	l.revision = revision
	return true, nil
}

// Release lets another worker take over without waiting for the lease to lapse.
func (l *Lease) Release(ctx context.Context) error {
	if l.revision == 0 {
		return nil
	}
	_, err := l.kv.Update(ctx, leaseKey, nil, l.revision)
	l.revision = 0
	return err
}
