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
	// restoringKey is in the metadata of the marked streams until a restore is complete.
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

// marked lists the streams that show a restore. The first of them that exists counts. There are two
// so that a waiting worker still finds one while a second restore replaces the other.
func marked() []bus.Stream { return []bus.Stream{bus.Ledger, bus.Snapshots} }

// unmarked lists the other durable streams, in their order.
func unmarked() []bus.Stream { return durable()[len(marked()):] }

// optional lists the streams that a pool has only once it needs them.
func optional() []bus.Stream { return []bus.Stream{Files, Logs} }

func isRestoring(stream jetstream.Stream) bool {
	return stream.CachedInfo().Config.Metadata[restoringKey] != ""
}

// findLedger returns nil if there is no ledger, and errRestoring if a restore is under way or was interrupted.
func (s *Store) findLedger(ctx context.Context) (jetstream.Stream, error) {
	ledger, err := s.find(ctx, s.pool.StreamName(bus.Ledger))
	counts := ledger
	if err == nil && ledger == nil {
		counts, err = s.find(ctx, s.pool.StreamName(bus.Snapshots))
	}
	if counts != nil && isRestoring(counts) {
		return nil, errRestoring
	}
	return ledger, err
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
	// first and inbox are NewRestorer's arguments.
	first map[bus.Stream]uint64
	inbox int64
	// left has the streams that an interrupted restore has left.
	left map[bus.Stream]bool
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
	r := &Restorer{Store: s, id: rand.Text(), first: first, inbox: inbox}
	r.left, err = r.leftovers(ctx)
	if err != nil {
		return nil, err
	}
	// The unmarked streams go first, so that half an inbox is never beside another ledger.
	for _, name := range slices.Backward(append(unmarked(), optional()...)) {
		if err := r.removeLeftover(ctx, name); err != nil {
			return nil, err
		}
	}
	if err := r.replaceMarked(ctx); err != nil {
		return nil, err
	}
	for _, name := range unmarked() {
		s.streams[name], err = s.ensure(ctx, r.config(name))
		if err != nil {
			return nil, err
		}
	}
	for _, name := range durable() {
		if err := AwaitListener(ctx, nc, s.streams[name]); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// replaceMarked makes the marked streams anew, one at a time. The leftover that keeps
// workers away goes last, when the other stream has the mark.
func (r *Restorer) replaceMarked(ctx context.Context) (err error) {
	order := []bus.Stream{bus.Ledger, bus.Snapshots}
	if r.left[bus.Ledger] {
		order = []bus.Stream{bus.Snapshots, bus.Ledger}
	}
	for _, name := range order {
		if err := r.removeLeftover(ctx, name); err != nil {
			return err
		}
		r.streams[name], err = r.ensure(ctx, r.config(name))
		if err != nil {
			return err
		}
		if name == bus.Ledger && r.streams[name].CachedInfo().Config.Metadata[restoringKey] != r.id { // A worker was quicker.
			return fmt.Errorf("pool %s: %w", r.pool, ErrPoolExists)
		}
	}
	return nil
}

// config is a stream as it is while it is filled.
func (r *Restorer) config(name bus.Stream) jetstream.StreamConfig {
	cfg := streamConfig(r.pool, name)
	if r.first[name] > 1 {
		cfg.FirstSeq = r.first[name]
	}
	if slices.Contains(marked(), name) {
		cfg.Metadata = map[string]string{restoringKey: r.id}
	}
	if name != bus.Control && name != bus.Submissions {
		return cfg
	}
	if r.inbox > cfg.MaxBytes {
		cfg.MaxBytes = -1 // The first writer sets one.
	}
	cfg.SubjectTransform = &jetstream.SubjectTransformConfig{
		Source:      naming.Subject(r.pool, restoring+">"),
		Destination: naming.Subject(r.pool, ">"),
	}
	for i, subject := range cfg.Subjects {
		cfg.Subjects[i] = naming.Subject(r.pool, restoring+Relative(r.pool, subject))
	}
	return cfg
}

// leftovers returns the streams that an interrupted restore has left. It refuses any other pool.
func (r *Restorer) leftovers(ctx context.Context) (map[bus.Stream]bool, error) {
	_, err := r.findLedger(ctx)
	interrupted := errors.Is(err, errRestoring)
	if err != nil && !interrupted {
		return nil, err
	}
	left := map[bus.Stream]bool{}
	for _, name := range append(durable(), optional()...) {
		_, err := r.info(ctx, r.pool.StreamName(name))
		switch {
		case errors.Is(err, jetstream.ErrStreamNotFound):
		case err != nil:
			return nil, err
		case interrupted:
			left[name] = true
		default:
			return nil, fmt.Errorf("pool %s: %w", r.pool, ErrPoolExists)
		}
	}
	return left, nil
}

func (r *Restorer) removeLeftover(ctx context.Context, name bus.Stream) error {
	if !r.left[name] {
		return nil
	}
	if err := r.js.DeleteStream(ctx, r.pool.StreamName(name)); err != nil {
		return fmt.Errorf("remove %s, which an interrupted restore left: %w", r.pool.StreamName(name), err)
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
	for _, name := range slices.Backward(marked()) {
		ours := false
		err := r.update(ctx, name, func(info *jetstream.StreamInfo) {
			ours = info.Config.Metadata[restoringKey] == r.id
			if ours {
				info.Config.Metadata = maps.Clone(info.Config.Metadata)
				delete(info.Config.Metadata, restoringKey)
			}
		})
		if err != nil {
			return err
		}
		if !ours {
			return errors.New("another restore of this pool has begun")
		}
	}
	return nil
}
