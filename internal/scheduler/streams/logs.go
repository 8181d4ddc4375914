package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/bus"
)

// Logs is the stream that holds the output of ended attempts. A pool has it only once
// there is output to store, so a server that has no room for it stops nothing else.
const Logs bus.Stream = "logs"

// By default the stream takes 1/logsParts of the server's room, within these bounds.
const (
	logsParts          = 16
	minLogsBytes       = 1 << 20
	maxFittedLogsBytes = 1 << 30
)

func logSubject(p bus.Pool, rest string) string { return naming.Subject(p, "logs."+rest) }

// LogStream is a handle on the logs stream. Its subjects and filters leave out what all of them begin with.
type LogStream struct {
	store  *Store
	stream jetstream.Stream
}

// FindLogs returns nil if the pool has no logs stream.
func (s *Store) FindLogs(ctx context.Context) (*LogStream, error) {
	stream, err := s.FindFitted(ctx, s.pool.StreamName(Logs))
	if stream == nil {
		return nil, err
	}
	return &LogStream{s, stream}, nil
}

// EnsureLogs creates the logs stream if it is missing, with the default limit or room for so many bytes, whichever is more.
func (s *Store) EnsureLogs(ctx context.Context, bytes int64) (*LogStream, error) {
	cfg := jetstream.StreamConfig{
		Name: s.pool.StreamName(Logs), Subjects: []string{logSubject(s.pool, ">")}, Storage: jetstream.FileStorage,
		DenyDelete: true,
	}
	stream, err := s.EnsureFitted(ctx, cfg, Fit{Parts: logsParts, Least: max(minLogsBytes, bytes), Most: maxFittedLogsBytes})
	if err != nil {
		return nil, err
	}
	return &LogStream{s, stream}, nil
}

// Limit sets the stream's age, and its size unless that is zero.
func (l *LogStream) Limit(ctx context.Context, age time.Duration, bytes int64) error {
	defer l.store.sharingRoom()()
	return l.store.update(ctx, Logs, func(info *jetstream.StreamInfo) {
		cfg := &info.Config
		cfg.MaxBytes = cmp.Or(bytes, cfg.MaxBytes)
		cfg.MaxAge = age
		cfg.Duplicates = min(cfg.Duplicates, age)
	})
}

// Halve removes the older half of the stream's sequences, and reports whether it had any messages.
func (l *LogStream) Halve(ctx context.Context) (bool, error) {
	held, err := l.Extent(ctx)
	if err != nil || held.First > held.Last {
		return false, err
	}
	return true, l.stream.Purge(ctx, jetstream.WithPurgeSequence((held.First+held.Last)/2+1))
}

// Extent asks the stream's leader what it holds.
func (l *LogStream) Extent(ctx context.Context) (Extent, error) { return l.store.Extent(ctx, Logs) }

// totalHeader has a LogMessage's Total.
const totalHeader = "Billet-Total"

// LogMessage is a message of the stream.
type LogMessage struct {
	Seq uint64
	// Total is a running count that the writer keeps with each message.
	Total int64
	Data  []byte
}

// Append stores a message.
func (l *LogStream) Append(ctx context.Context, subject string, total int64, data []byte) error {
	msg := nats.NewMsg(logSubject(l.store.pool, subject))
	msg.Header.Set(totalHeader, strconv.FormatInt(total, 10))
	msg.Data = data
	reply, err := l.store.nc.RequestMsgWithContext(ctx, msg)
	if err == nil {
		_, err = transport.Acknowledgement(reply)
	}
	return err
}

// Next returns the first message that matches a filter from a sequence on. Its Seq is zero if there is none.
func (l *LogStream) Next(ctx context.Context, filter string, from uint64) (LogMessage, error) {
	return logMessage(untilAnswered(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return l.stream.GetMsg(ctx, max(from, 1), jetstream.WithGetMsgSubject(logSubject(l.store.pool, filter)))
	}))
}

// Last returns the newest message that matches a filter. Its Seq is zero if there is none.
func (l *LogStream) Last(ctx context.Context, filter string) (LogMessage, error) {
	return logMessage(untilAnswered(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return l.stream.GetLastMsgForSubject(ctx, logSubject(l.store.pool, filter))
	}))
}

func logMessage(msg *jetstream.RawStreamMsg, err error) (LogMessage, error) {
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return LogMessage{}, nil
	}
	if err != nil {
		return LogMessage{}, fmt.Errorf("read the stored output: %w", err)
	}
	total, _ := strconv.ParseInt(msg.Header.Get(totalHeader), 10, 64)
	return LogMessage{Seq: msg.Sequence, Total: total, Data: msg.Data}, nil
}

// Subjects lists the subjects that have messages.
func (l *LogStream) Subjects(ctx context.Context) ([]string, error) {
	// Info changes its handle, so this one must be its own.
	stream, err := fromLeader(ctx, l.store.js, l.store.pool.StreamName(Logs))
	if err != nil {
		return nil, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(">"))
	if err != nil {
		return nil, err
	}
	subjects := slices.Collect(maps.Keys(info.State.Subjects))
	for i := range subjects {
		subjects[i] = subjects[i][len(logSubject(l.store.pool, "")):]
	}
	return subjects, nil
}

// Remove removes the messages that match a filter, up to and including a sequence.
func (l *LogStream) Remove(ctx context.Context, filter string, through uint64) error {
	return l.stream.Purge(ctx, jetstream.WithPurgeSubject(logSubject(l.store.pool, filter)), jetstream.WithPurgeSequence(through+1))
}
