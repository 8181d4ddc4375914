package streams

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol/transport"
)

// LeaseTTL is how long a lease outlives its last renewal. It is the bucket's
// TTL, because a key's own is dropped by an update.
const LeaseTTL = 2500 * time.Millisecond

const leaseBucket, leaseKey, waitingKey = "lease", "writer", "waiting"

// errContested means that the lease changed between a look and a write, so that
// who holds it is not known.
var errContested = errors.New("the lease has just changed")

// Lease says which worker should try to write. Safety does not rest on it: the
// ledger's fence refuses a second writer whatever the lease says.
type Lease struct {
	kv     jetstream.KeyValue
	worker string
	// revision and renewed are those of the last write, while this worker may hold the lease.
	revision uint64
	renewed  time.Time
	// otherRevision is that at which Hold last found another worker's lease.
	otherRevision uint64
}

// Holder is who has a lease, and how many pools that worker writes in all.
type Holder struct {
	Worker string
	Pools  int
}

// Lease returns a worker's handle on the pool's lease.
func (s *Store) Lease(worker string) *Lease { return &Lease{kv: s.lease, worker: worker} }

// Hold takes or renews the lease unless another worker has it, and returns its
// holder. pools is how many this worker writes, with this one.
func (l *Lease) Hold(ctx context.Context, pools int) (Holder, error) {
	if l.revision != 0 {
		holder, err := l.write(ctx, l.revision, pools)
		if !errors.Is(err, errContested) {
			return holder, err
		}
	}
	// The read may be stale, so it only picks the revision for a checked write.
	entry, err := l.kv.Get(ctx, leaseKey)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return l.write(ctx, 0, pools)
	}
	if err != nil {
		return Holder{}, err
	}
	worker, count, _ := strings.Cut(string(entry.Value()), " ")
	switch {
	case worker == "" || worker == l.worker:
		return l.write(ctx, entry.Revision(), pools)
	case entry.Revision() < l.revision && time.Since(l.renewed) < LeaseTTL:
		// A replica that lags still shows the predecessor.
		return Holder{}, errContested
	}
	l.revision = 0
	l.otherRevision = entry.Revision()
	pools, _ = strconv.Atoi(count)
	return Holder{worker, pools}, nil
}

// Look returns the lease's holder without taking it. It finds the lease free only
// when another worker could have taken it, which is not so during an election.
func (l *Lease) Look(ctx context.Context) (Holder, error) {
	entry, err := l.kv.Get(ctx, leaseKey)
	if err != nil && !errors.Is(err, jetstream.ErrKeyNotFound) {
		return Holder{}, err
	}
	if err == nil && len(entry.Value()) > 0 {
		worker, _, _ := strings.Cut(string(entry.Value()), " ")
		return Holder{Worker: worker}, nil
	}
	// A read may be answered without a leader. Only a write shows that the bucket has one.
	if _, err := l.kv.Put(ctx, waitingKey, nil); err != nil && !transport.StoreFull(err) {
		return Holder{}, err
	}
	return Holder{}, nil
}

// Seize takes the lease from the holder that Hold has just returned.
func (l *Lease) Seize(ctx context.Context, pools int) (Holder, error) {
	return l.write(ctx, l.otherRevision, pools)
}

func (l *Lease) write(ctx context.Context, expected uint64, pools int) (Holder, error) {
	revision, err := l.kv.Update(ctx, leaseKey, []byte(l.worker+" "+strconv.Itoa(pools)), expected)
	if errors.Is(err, jetstream.ErrKeyRevisionMismatch) {
		err = errContested
	}
	if transport.StoreFull(err) {
		// Only a writer can make room, so every worker tries to be one until a lease can be stored.
		return Holder{l.worker, pools}, nil
	}
	if err != nil {
		return Holder{}, err
	}
	l.revision = revision
	l.renewed = time.Now()
	return Holder{l.worker, pools}, nil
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
