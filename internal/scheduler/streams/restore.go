package streams

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// restoringKey is in the ledger's metadata until a restore is complete.
	restoringKey = "billet.restoring"
	// restoring comes before an inbox's subjects while it is filled, so that it takes
	// nothing from anyone else.
	restoring    = "restoring."
	storedHeader = "Billet-Stored"
)

var (
	// errRestoring refuses to open half a pool.
	errRestoring = errors.New(`the pool is being restored; if "billet restore" was interrupted, run it again`)
	// ErrNoPool is Inspect's error for a pool that the server does not have.
	ErrNoPool = errors.New("the server has no such pool")
	// ErrPoolExists is NewRestorer's refusal to overwrite.
	ErrPoolExists = errors.New("the server already has this pool")
)

func isRestoring(ledger jetstream.Stream) bool {
	return ledger.CachedInfo().Config.Metadata[restoringKey] != ""
}

// Relative returns a subject without the pool's prefix.
func Relative(p bus.Pool, subject string) string {
	return strings.TrimPrefix(subject, naming.Subject(p, ""))
}

// FirstStored returns when a submission was stored, before any restore. That time is part of the
// fingerprint by which a pool recognises the tasks that agents ran after the backup. A sender
// who forges the header affects only its own tasks.
func FirstStored(msg Stored) time.Time {
	if ns, err := strconv.ParseInt(msg.Header.Get(storedHeader), 10, 64); err == nil {
		return time.Unix(0, ns)
	}
	return msg.Time
}

// Restorer fills a new pool. Until Finish, no worker opens it and its inbox takes nothing.
type Restorer struct {
	*Store
	id string
}

// NewRestorer creates a pool's streams, each to begin at the sequence given. It removes
// what an interrupted restore has left, and nothing else. inbox is the most bytes that an
// inbox stream is to be filled with.
func NewRestorer(
	ctx context.Context, nc *nats.Conn, pool bus.Pool, options Options, first map[bus.Stream]uint64, inbox int64,
) (*Restorer, error) {
	s, err := newStore(nc, pool, options)
	if err != nil {
		return nil, err
	}
	r := &Restorer{Store: s, id: rand.Text()}
	if err := r.clear(ctx); err != nil {
		return nil, err
	}
	for _, name := range durable() {
		cfg := streamConfig(pool, name)
		if first[name] > 1 {
			cfg.FirstSeq = first[name]
		}
		switch name { //nolint:exhaustive // The rest are as usual.
		case bus.Ledger:
			cfg.Metadata = map[string]string{restoringKey: r.id}
		case bus.Control, bus.Submissions:
			if inbox > cfg.MaxBytes {
				cfg.MaxBytes = -1 // The first writer sets one.
			}
			cfg.SubjectTransform = &jetstream.SubjectTransformConfig{
				Source:      naming.Subject(pool, restoring+">"),
				Destination: naming.Subject(pool, ">"),
			}
			for i, subject := range cfg.Subjects {
				cfg.Subjects[i] = naming.Subject(pool, restoring+Relative(pool, subject))
			}
		}
		s.streams[name], err = s.ensure(ctx, cfg)
		if err != nil {
			return nil, err
		}
		if s.streams[bus.Ledger].CachedInfo().Config.Metadata[restoringKey] != r.id { // A worker was quicker.
			return nil, fmt.Errorf("pool %s: %w", pool, ErrPoolExists)
		}
	}
	for _, name := range durable() {
		if err := r.awaitListener(ctx, name); err != nil {
			return nil, fmt.Errorf("wait for stream %s to answer: %w", pool.StreamName(name), err)
		}
	}
	return r, nil
}

// awaitListener returns once messages reach a new stream. In a cluster, it exists before it
// has a leader whose subscriptions this server knows of. The stream refuses the probe for
// naming another, and stores nothing.
func (r *Restorer) awaitListener(ctx context.Context, name bus.Stream) error {
	for _, subject := range r.streams[name].CachedInfo().Config.Subjects {
		_, err := untilAnswered(ctx, func(ctx context.Context) (*nats.Msg, error) {
			probe := nats.NewMsg(strings.NewReplacer("*", "probe", ">", "probe").Replace(subject))
			probe.Header.Set(jetstream.ExpectedStreamHeader, "probe")
			return r.nc.RequestMsgWithContext(ctx, probe)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// clear deletes what an interrupted restore has left. It refuses a pool that is whole.
func (r *Restorer) clear(ctx context.Context) error {
	var found []string
	interrupted := false
	for _, name := range durable() {
		stream, err := fromLeader(ctx, r.js, r.pool.StreamName(name))
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			continue
		}
		if err != nil {
			return fmt.Errorf("look at stream %s: %w", r.pool.StreamName(name), err)
		}
		if name == bus.Ledger {
			interrupted = isRestoring(stream)
		}
		if !interrupted {
			return fmt.Errorf("pool %s: %w", r.pool, ErrPoolExists)
		}
		found = append(found, r.pool.StreamName(name))
	}
	for _, name := range slices.Backward(found) {
		if err := r.js.DeleteStream(ctx, name); err != nil {
			return fmt.Errorf("remove %s, which an interrupted restore left: %w", name, err)
		}
	}
	return nil
}

// Add stores consecutive messages of one stream, whose subjects are relative.
func (r *Restorer) Add(ctx context.Context, stream bus.Stream, messages []Stored) error {
	prefix := ""
	if stream == bus.Control || stream == bus.Submissions {
		prefix = restoring
	}
	batch := make([]*nats.Msg, len(messages))
	for i, m := range messages {
		batch[i] = nats.NewMsg(naming.Subject(r.pool, prefix+m.Subject))
		batch[i].Data = m.Data
		for name, values := range m.Header {
			// JetStream would obey its own headers a second time.
			if !strings.HasPrefix(name, "Nats-") {
				batch[i].Header[name] = values
			}
		}
		if stream == bus.Submissions {
			batch[i].Header.Set(storedHeader, strconv.FormatInt(m.Time.UnixNano(), 10))
		}
	}
	if err := r.Append(ctx, batch, messages[0].Seq-1); err != nil {
		return fmt.Errorf("store messages %d to %d of the %s stream: %w", messages[0].Seq, messages[len(messages)-1].Seq, stream, err)
	}
	return nil
}

// Finish hands the pool to the workers, the first of which opens its inbox.
func (r *Restorer) Finish(ctx context.Context) error {
	ours := false
	err := r.update(ctx, bus.Ledger, func(info *jetstream.StreamInfo) {
		ours = info.Config.Metadata[restoringKey] == r.id
		if ours {
			info.Config.Metadata = maps.Clone(info.Config.Metadata)
			delete(info.Config.Metadata, restoringKey)
		}
	})
	if err == nil && !ours {
		return errors.New("another restore of this pool has begun")
	}
	return err
}
