package streams

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/bus"
)

// Snapshots are written with the library's object store, and read and dropped through
// its stream. The library's Get waits for ever for a chunk that is lost, and its Delete
// leaves a marker for good, which a full store has no room for.

const labelKey = "billet.label"

// ErrIncomplete means that a snapshot's chunks are not all there.
var ErrIncomplete = errors.New("some of its chunks are missing")

// Snapshot is an object in the pool's snapshot bucket.
type Snapshot struct {
	Name, Label string
	// Stored orders snapshots by when they were complete.
	Stored       uint64
	size         uint64
	meta, chunks string
}

func objects(p bus.Pool, rest string) string {
	return "$O." + naming.Stream(p, string(bus.Snapshots)) + "." + rest
}

// PutSnapshot stores a snapshot of the ledger up to seq, and returns its name.
func (s *Store) PutSnapshot(ctx context.Context, seq uint64, label string, data []byte) (string, error) {
	meta := jetstream.ObjectMeta{
		Name: fmt.Sprintf("%020d-%s", seq, rand.Text()[:8]), Metadata: map[string]string{labelKey: label},
		Opts: &jetstream.ObjectMetaOptions{ChunkSize: uint32(min(transport.PartSize(s.nc), 256<<10))},
	}
	bucket, err := s.js.ObjectStore(ctx, naming.Stream(s.pool, string(bus.Snapshots)))
	if err == nil {
		_, err = bucket.Put(ctx, meta, bytes.NewReader(data))
	}
	if transport.StoreFull(err) || transport.InboxFull(err) {
		// The library removes the chunks, but not a description that was small enough to be stored.
		description := objects(s.pool, "M."+base64.URLEncoding.EncodeToString([]byte(meta.Name)))
		err = errors.Join(err, s.streams[bus.Snapshots].Purge(ctx, jetstream.WithPurgeSubject(description)))
	}
	if err != nil {
		return "", fmt.Errorf("store a snapshot: %w", err)
	}
	return meta.Name, nil
}

// Snapshots lists the bucket, from the furthest in the ledger down.
func (s *Store) Snapshots(ctx context.Context) ([]Snapshot, error) {
	stream, err := fromLeader(ctx, s.js, s.pool.StreamName(bus.Snapshots))
	if err != nil {
		return nil, fmt.Errorf("list the snapshots: %w", err)
	}
	var list []Snapshot
	for msg, err := range messagesOn(ctx, stream, objects(s.pool, "M.>")) {
		if err != nil {
			return nil, fmt.Errorf("list the snapshots: %w", err)
		}
		var info jetstream.ObjectInfo
		if json.Unmarshal(msg.Data, &info) == nil && !info.Deleted && info.NUID != "" && !strings.ContainsAny(info.NUID, ".*> ") {
			list = append(list, Snapshot{
				Name: info.Name, Label: info.Metadata[labelKey], Stored: msg.Sequence,
				size: info.Size, meta: msg.Subject, chunks: objects(s.pool, "C."+info.NUID),
			})
		}
	}
	slices.Reverse(list)
	slices.SortStableFunc(list, func(a, b Snapshot) int {
		seqA, _, _ := strings.Cut(a.Name, "-")
		seqB, _, _ := strings.Cut(b.Name, "-")
		return strings.Compare(seqB, seqA)
	})
	return list, nil
}

// ReadSnapshot returns what PutSnapshot was given, or ErrIncomplete.
func (s *Store) ReadSnapshot(ctx context.Context, snapshot Snapshot) ([]byte, error) {
	var data []byte
	for msg, err := range messagesOn(ctx, s.streams[bus.Snapshots], snapshot.chunks) {
		if err != nil {
			return nil, fmt.Errorf("read snapshot %s: %w", snapshot.Name, err)
		}
		data = append(data, msg.Data...)
	}
	if uint64(len(data)) != snapshot.size {
		return nil, ErrIncomplete
	}
	return data, nil
}

// DropSnapshots removes some snapshots, and what unfinished ones have left before
// the first of those that are kept.
func (s *Store) DropSnapshots(ctx context.Context, drop, keep []Snapshot) error {
	stream := s.streams[bus.Snapshots]
	for _, snapshot := range drop {
		for _, subject := range []string{snapshot.meta, snapshot.chunks} {
			if err := stream.Purge(ctx, jetstream.WithPurgeSubject(subject)); err != nil {
				return fmt.Errorf("drop snapshot %s: %w", snapshot.Name, err)
			}
		}
	}
	var starts []uint64
	for _, snapshot := range keep {
		msg, err := stream.GetMsg(ctx, 1, jetstream.WithGetMsgSubject(snapshot.chunks))
		if err != nil {
			return fmt.Errorf("look at snapshot %s: %w", snapshot.Name, err)
		}
		starts = append(starts, msg.Sequence)
	}
	if len(starts) == 0 {
		return nil
	}
	// The filter spares the reserve, whose subjects are longer.
	snapshotsOnly := jetstream.WithPurgeSubject(objects(s.pool, "*.*"))
	if err := stream.Purge(ctx, snapshotsOnly, jetstream.WithPurgeSequence(slices.Min(starts))); err != nil {
		return fmt.Errorf("drop unfinished snapshots: %w", err)
	}
	return nil
}
