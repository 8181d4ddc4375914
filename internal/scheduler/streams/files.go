package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/bus"
)

// The files stream holds the file store's objects. Each is one message without headers, on the subject
// billet.POOL.files.NAME. Package filestore chooses the names. A name's first token is two hexadecimal digits,
// by which the stream is listed in parts. A name is never used twice, and nothing refers to a sequence or to the pool.
//
// A backup copies each message's NAME and data, in the order of the stream, both before and after it copies the
// ledger. It leaves out FilesFence, and has nothing to copy if the stream is missing. A restore calls EnsureFiles with
// the total of the messages' sizes, subjects and FilesOverhead, and publishes each on FilesSubject, in the same order.

// Files is the file store's stream. A pool has it only once a file has been stored, or a limit on files set.
const Files bus.Stream = "files"

// FilesFence is the name of the one message that is no object. It says which writer may remove objects.
const FilesFence = "fence"

const (
	// FilesOverhead is more than the stream counts for a message beside its subject and data.
	FilesOverhead = 64
	// FilesHeadroom is the part of the stream's limit that objects leave free for the fence.
	FilesHeadroom = 512 << 10
	// MinFilesBytes is the least limit, and maxFittedFilesBytes the largest that is chosen by default.
	MinFilesBytes       = 4 << 20
	maxFittedFilesBytes = 256 << 30
	// filesParts leaves the ledger room even if the stream takes twice its limit on disk. It can, since a
	// server rewrites a block only when half of it has been removed.
	filesParts = 4
	// listAtOnce is how many names are listed in one request.
	listAtOnce = 20_000
)

// These name the metadata that keeps FileLimits with the pool.
const filesBytesKey, filesOwnerBytesKey = "billet.files_size", "billet.files_per_owner"

// FileLimits bound the file store. A zero leaves a limit as it is, and at first means the default.
type FileLimits struct {
	// Bytes is by default a quarter of the server's room, and OwnerBytes half of Bytes.
	Bytes, OwnerBytes int64
}

// FilesSubject returns the subject of a name in the files stream.
func FilesSubject(p bus.Pool, name string) string { return naming.Subject(p, "files."+name) }

func filesConfig(p bus.Pool) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: p.StreamName(Files), Subjects: []string{FilesSubject(p, ">")}, Storage: jetstream.FileStorage,
		Discard: jetstream.DiscardNew, MaxMsgsPerSubject: 1, DenyDelete: true,
		// Objects never change, so any replica that has one may answer.
		AllowDirect: true,
	}
}

// FileStream is a handle on the files stream.
type FileStream struct {
	store  *Store
	stream jetstream.Stream
}

// On returns a handle on the same pool that uses another connection.
func (s *Store) On(nc *nats.Conn) (*Store, error) {
	other, err := newStore(nc, s.pool, s.options)
	other.streams = s.streams
	return other, err
}

// FindFiles returns nil if the pool has no files stream.
func (s *Store) FindFiles(ctx context.Context) (*FileStream, error) {
	stream, err := s.FindFitted(ctx, s.pool.StreamName(Files))
	if stream == nil {
		return nil, err
	}
	return &FileStream{s, stream}, nil
}

// EnsureFiles creates the files stream if it is missing, with the default limit or room for so many bytes, whichever is more.
func (s *Store) EnsureFiles(ctx context.Context, bytes int64) (*FileStream, error) {
	fit := Fit{Parts: filesParts, Least: max(MinFilesBytes, bytes+FilesHeadroom), Most: maxFittedFilesBytes}
	stream, err := s.EnsureFitted(ctx, filesConfig(s.pool), fit)
	if err != nil {
		return nil, err
	}
	return &FileStream{s, stream}, nil
}

// Limit applies limits, and returns those in force, even with an error.
//
// A server drops the oldest messages of a stream whose limit falls below what it holds. So the stream keeps
// its higher limit until it is well within the lower one, which the file store enforces meanwhile.
func (f *FileStream) Limit(ctx context.Context, asked FileLimits) (FileLimits, error) {
	defer f.store.sharingRoom()()
	before := f.stream.CachedInfo().Config
	after := before
	err := f.store.update(ctx, Files, func(info *jetstream.StreamInfo) {
		cfg := &info.Config
		before = *cfg
		size := cmp.Or(asked.Bytes, metadataNumber(*cfg, filesBytesKey), cfg.MaxBytes)
		raises := cfg.MaxBytes > 0 && size > cfg.MaxBytes
		if size == cfg.MaxBytes || raises || int64(info.State.Bytes) <= size/2 {
			cfg.MaxBytes = size
			size = 0
		}
		cfg.Metadata = withMetadata(cfg.Metadata, filesBytesKey, size)
		cfg.Metadata = withMetadata(cfg.Metadata, filesOwnerBytesKey, cmp.Or(asked.OwnerBytes, metadataNumber(*cfg, filesOwnerBytesKey)))
		after = *cfg
	})
	if err != nil {
		after = before
	}
	size := cmp.Or(metadataNumber(after, filesBytesKey), max(after.MaxBytes, 0), maxFittedFilesBytes)
	return FileLimits{Bytes: size, OwnerBytes: min(size, cmp.Or(metadataNumber(after, filesOwnerBytesKey), size/2))}, err
}

// Put stores an object. It tries once, so after an error the object may be stored or not.
func (f *FileStream) Put(ctx context.Context, name string, data []byte) error {
	reply, err := f.store.nc.RequestWithContext(ctx, f.subject(name), data)
	if err == nil {
		_, err = transport.Acknowledgement(reply)
	}
	return err
}

// Get reads an object. It returns jetstream.ErrMsgNotFound only if the stream's leader lacks it.
func (f *FileStream) Get(ctx context.Context, name string) ([]byte, error) {
	msg, err := f.last(ctx, name)
	if err != nil {
		return nil, err
	}
	return msg.Data, nil
}

func (f *FileStream) last(ctx context.Context, name string) (*jetstream.RawStreamMsg, error) {
	return untilAnswered(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		msg, err := f.stream.GetLastMsgForSubject(ctx, f.subject(name))
		if !errors.Is(err, jetstream.ErrMsgNotFound) && !errors.Is(err, nats.ErrNoResponders) {
			return msg, err
		}
		held, listErr := f.list(ctx, name)
		if len(held) > 0 { // A replica that lags has answered, or none has.
			return nil, errNoLeader
		}
		return nil, cmp.Or(listErr, error(jetstream.ErrMsgNotFound))
	})
}

// Remove removes an object, if the stream has it, and does not overwrite its data. It tries once.
func (f *FileStream) Remove(ctx context.Context, name string) error {
	return f.stream.Purge(ctx, jetstream.WithPurgeSubject(f.subject(name)))
}

// Count returns how many messages the stream has, or an error that is jetstream.ErrStreamNotFound.
func (f *FileStream) Count(ctx context.Context) (int, error) {
	info, err := f.store.info(ctx, f.store.pool.StreamName(Files))
	if err != nil {
		return 0, err
	}
	return int(info.State.Msgs), nil
}

// Names lists the objects. The server answers from its index of subjects, and reads no data.
func (f *FileStream) Names(ctx context.Context) ([]string, error) {
	count, err := f.Count(ctx)
	if err != nil {
		return nil, err
	}
	if count <= listAtOnce {
		return f.list(ctx, "*.>")
	}
	all := make([]string, 0, count)
	for part := range 256 {
		names, err := f.list(ctx, fmt.Sprintf("%02x.>", part))
		if err != nil {
			return nil, err
		}
		all = append(all, names...)
	}
	return all, nil
}

// FileNames lists the objects that match a pattern, of which a pool without a files stream has none.
func (s *Store) FileNames(ctx context.Context, pattern string) ([]string, error) {
	stream, err := s.find(ctx, s.pool.StreamName(Files))
	if stream == nil {
		return nil, err
	}
	return (&FileStream{s, stream}).list(ctx, pattern)
}

// list asks the stream's leader for the names that match a pattern.
func (f *FileStream) list(ctx context.Context, pattern string) ([]string, error) {
	info, err := untilAnswered(ctx, func(ctx context.Context) (*jetstream.StreamInfo, error) {
		// A handle of its own, since Info changes the one that it is called on.
		stream, err := f.store.js.Stream(ctx, f.store.pool.StreamName(Files))
		if err != nil {
			return nil, err
		}
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(f.subject(pattern)))
		if err == nil && !hasQuorum(info.Cluster) {
			return nil, errNoLeader
		}
		return info, err
	})
	if err != nil {
		return nil, fmt.Errorf("list the stored files: %w", err)
	}
	prefix := f.subject("")
	names := make([]string, 0, len(info.State.Subjects))
	for subject := range info.State.Subjects {
		names = append(names, strings.TrimPrefix(subject, prefix))
	}
	return names, nil
}

// Fence returns the fence's data and sequence, or zeros if there is none. They may be out of date.
func (f *FileStream) Fence(ctx context.Context) (data []byte, seq uint64, err error) {
	msg, err := f.last(ctx, FilesFence)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, 0, nil
	}
	if err != nil {
		return nil, 0, fmt.Errorf("read the file store's fence: %w", err)
	}
	return msg.Data, msg.Sequence, nil
}

// SetFence replaces the fence, and returns its new sequence. It returns ErrFenced unless the old one's is after.
func (f *FileStream) SetFence(ctx context.Context, data []byte, after uint64) (uint64, error) {
	ack, err := f.store.js.Publish(ctx, f.subject(FilesFence), data, jetstream.WithExpectLastSequencePerSubject(after))
	if wrongSequence(err) {
		return 0, ErrFenced
	}
	if err != nil {
		return 0, fmt.Errorf("write the file store's fence: %w", err)
	}
	return ack.Sequence, nil
}

func (f *FileStream) subject(name string) string { return FilesSubject(f.store.pool, name) }
