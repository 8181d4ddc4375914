package logstore

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/logbatch"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/streams"
)

const (
	// maxIndexes is how many subjects' indexes are kept, each for indexLifetime at most.
	maxIndexes    = 128
	indexLifetime = 10 * time.Second
	// maxInline is the size up to which an index holds a page itself.
	maxInline = 1 << 10
)

// Read answers a request for an attempt's output as its host would. It returns nil if the store has nothing to add.
func (s *Store) Read(ctx context.Context, where core.Whereabouts, request protocol.OutputRequest) (*protocol.Output, error) {
	ctx, cancel := context.WithTimeout(ctx, streamTimeout)
	defer cancel()
	stream, err := s.open(ctx, false)
	if stream == nil {
		return nil, err
	}
	id := identity{where.Key, where.Task, where.Fingerprint}
	for _, subject := range []string{sharedSubject(where.Owner, where.Key), ownSubject(where.Owner, where.Key)} {
		out, err := s.indexes.of(subject).read(ctx, stream, id, request)
		if out != nil || err != nil {
			return out, err
		}
	}
	return nil, nil
}

// identity names an attempt. The key alone could repeat, if the store and a worker's clock both went back.
type identity struct {
	key, task   string
	fingerprint uint64
}

func identityOf(page protocol.LogPage) identity {
	return identity{page.Key, page.Task, page.Fingerprint}
}

// indexCache has the indexes of subjects that were read lately. Its zero value is ready to use.
type indexCache struct {
	mu      sync.Mutex
	indexes []*index
}

func (c *indexCache) of(subject string) *index {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.indexes = slices.DeleteFunc(c.indexes, func(x *index) bool { return time.Since(x.made) > indexLifetime })
	if i := slices.IndexFunc(c.indexes, func(x *index) bool { return x.subject == subject }); i >= 0 {
		return c.indexes[i]
	}
	if len(c.indexes) == maxIndexes {
		c.indexes = slices.Delete(c.indexes, 0, 1)
	}
	x := &index{subject: subject, made: time.Now(), pages: map[identity][]location{}}
	c.indexes = append(c.indexes, x)
	return x
}

// index says where the pages on one subject are. It reads the subject only as far as a request needs.
type index struct {
	subject string
	made    time.Time

	mu sync.Mutex
	// last is the sequence up to which the subject has been read.
	last uint64
	// pages has each attempt's in the order stored. After a takeover, some may come a second time.
	pages map[identity][]location
}

// location is where one page is.
type location struct {
	seq uint64
	// nth is the page's place in its message.
	nth int
	// out lacks its data and runs unless inline is set.
	out    protocol.Output
	inline bool
}

func (x *index) read(ctx context.Context, stream *streams.LogStream, id identity, request protocol.OutputRequest) (*protocol.Output, error) {
	for {
		at, err := x.find(ctx, stream, id, request)
		if at.seq == 0 {
			return nil, err
		}
		if at.inline {
			return answer(at.out, request), nil
		}
		msg, err := stream.Next(ctx, x.subject, at.seq)
		if err != nil {
			return nil, err
		}
		if msg.Seq == at.seq {
			pages, err := logbatch.Unpack(msg.Data)
			if err != nil || at.nth >= len(pages) || identityOf(pages[at.nth]) != id {
				return nil, err
			}
			return answer(pages[at.nth].Output, request), nil
		}
		// It has been evicted meanwhile.
		x.mu.Lock()
		x.pages[id] = slices.DeleteFunc(x.pages[id], func(l location) bool { return l.seq <= at.seq })
		x.mu.Unlock()
	}
}

// find returns the first page that answers a request. Its seq is zero if there is none.
func (x *index) find(ctx context.Context, stream *streams.LogStream, id identity, request protocol.OutputRequest) (location, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for seen := 0; ; {
		for _, at := range x.pages[id][seen:] {
			if answers(at.out, request) {
				return at, nil
			}
		}
		seen = len(x.pages[id])
		msg, err := stream.Next(ctx, x.subject, x.last+1)
		if msg.Seq == 0 {
			return location{}, err
		}
		x.add(msg)
	}
}

// add passes over a damaged message, whose pages then count as missing.
func (x *index) add(msg streams.LogMessage) {
	x.last = msg.Seq
	pages, _ := logbatch.Unpack(msg.Data)
	for nth, page := range pages {
		at := location{seq: msg.Seq, nth: nth, out: page.Output, inline: logbatch.Size(page) <= maxInline}
		if !at.inline {
			at.out.Stdout.Data = nil
			at.out.Stderr.Data = nil
			at.out.Runs = nil
		}
		x.pages[identityOf(page)] = append(x.pages[identityOf(page)], at)
	}
}
