package logstore

import (
	"context"
	"fmt"
	"strings"

	"github.com/billet-sched/billet/internal/scheduler/streams"
)

// Each message carries the total that its account has ever stored, itself included. So an account's oldest
// and newest messages tell what it holds, whatever has aged out and whichever writer stored it.

const (
	// messageOverhead is more than the server adds to a message and its subject.
	messageOverhead = 128
	// evictedShare divides the stream's limit, to give what one eviction frees.
	evictedShare = 16
)

// usage is what a writer knows of how full the stream is.
type usage struct {
	// room is how much can be stored before the stream is measured again.
	room int64
	// totals has the accounts' running totals, as far as they have been looked up.
	totals map[string]int64
	// listed means that totals has every account.
	listed bool
}

func accountOf(subject string) string { return subject[:max(0, strings.LastIndexByte(subject, '.'))] }

// append stores one message, after making room for it.
func (s *Store) append(ctx context.Context, subject string, data []byte) error {
	stream, err := s.open(ctx, true)
	if err != nil {
		return err
	}
	size := int64(len(data) + len(s.Pool) + len(subject) + messageOverhead)
	if s.usage.room < size {
		if err := s.makeRoom(ctx, stream, size); err != nil {
			return fmt.Errorf("make room for output: %w", err)
		}
	}
	account := accountOf(subject)
	if err := s.lookUpTotal(ctx, stream, account); err != nil {
		return err
	}
	s.usage.room -= size
	if err := stream.Append(ctx, subject, s.usage.totals[account]+size, data); err != nil {
		return fmt.Errorf("store output: %w", err)
	}
	s.usage.totals[account] += size
	return nil
}

func (s *Store) lookUpTotal(ctx context.Context, stream *streams.LogStream, account string) error {
	if _, known := s.usage.totals[account]; known {
		return nil
	}
	last, err := stream.Last(ctx, account+".*")
	if err == nil {
		s.usage.totals[account] = last.Total
	}
	return err
}

// makeRoom evicts until so many bytes fit. Left to itself, NATS would drop the oldest output of anyone.
func (s *Store) makeRoom(ctx context.Context, stream *streams.LogStream, size int64) error {
	for {
		held, err := stream.Extent(ctx)
		if err != nil {
			return err
		}
		if held.Limit <= 0 || held.Bytes == 0 || held.Bytes+size <= held.Limit {
			// Measuring now and then notices a limit that an operator has changed.
			s.usage.room = min(held.Limit-held.Bytes, held.Limit/evictedShare)
			return nil
		}
		if err := s.evict(ctx, stream, held.Limit/evictedShare); err != nil {
			return err
		}
	}
}

// evict removes the oldest messages of the account that holds most: so many bytes, but no more than half of it.
func (s *Store) evict(ctx context.Context, stream *streams.LogStream, bytes int64) error {
	account, oldest, holds, err := s.largestAccount(ctx, stream)
	if err != nil {
		return err
	}
	filter := account + ".*"
	newest, err := stream.Last(ctx, filter)
	if err != nil {
		return err
	}
	// A binary search for the last message to remove, which lies from low to high.
	goal := oldest.Total + min(bytes, holds/2)
	low, high := oldest.Seq, newest.Seq
	for low < high {
		middle := high - (high-low)/2
		msg, err := stream.Next(ctx, filter, middle)
		if err != nil {
			return err
		}
		if msg.Seq == 0 || msg.Seq > high || msg.Total > goal {
			high = middle - 1
		} else {
			low = msg.Seq
		}
	}
	return stream.Remove(ctx, filter, low)
}

func (s *Store) largestAccount(ctx context.Context, stream *streams.LogStream) (largest string, oldest streams.LogMessage, most int64, err error) {
	if err := s.listAccounts(ctx, stream); err != nil {
		return "", oldest, 0, err
	}
	for account, total := range s.usage.totals {
		first, err := stream.Next(ctx, account+".*", 0)
		if err != nil {
			return "", oldest, 0, err
		}
		holds := total - first.Total + int64(len(first.Data))
		if first.Seq == 0 {
			delete(s.usage.totals, account)
		} else if largest == "" || holds > most {
			largest, oldest, most = account, first, holds
		}
	}
	if largest == "" {
		s.usage.listed = false
		return "", oldest, 0, fmt.Errorf("no owner has any in the %s stream", streams.Logs)
	}
	return largest, oldest, most, nil
}

func (s *Store) listAccounts(ctx context.Context, stream *streams.LogStream) error {
	if s.usage.listed {
		return nil
	}
	subjects, err := stream.Subjects(ctx)
	if err != nil {
		return err
	}
	for _, subject := range subjects {
		if err := s.lookUpTotal(ctx, stream, accountOf(subject)); err != nil {
			return err
		}
	}
	s.usage.listed = true
	return nil
}
