package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/singleflight"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
)

// The time for one try of a request to the store doubles from the first to the longest, since
// one chunk can take many seconds on a slow link.
const (
	firstStoreTimeout   = 2 * replyTimeout
	longestStoreTimeout = 2 * time.Minute
)

// fileStore is the pool's file store, for the time of one call. It implements files.Store.
type fileStore struct {
	c *Client
	// timeout is zero until a try has timed out.
	timeout    atomic.Int64
	announcing singleflight.Group
}

// ask sends a request to the store until that answers or refuses it.
func ask[Request protocol.Query, Reply any](
	ctx context.Context, s *fileStore, op protocol.Op[Request, Reply], request Request,
) (*Reply, error) {
	var retry backoff
	var firstRefusal time.Time
	for {
		reply, err := callWith(ctx, s.c, op, request, untilCancelled, s.try)
		failure, refused := errors.AsType[*protocol.Failure](err)
		if !refused {
			return reply, err
		}
		firstRefusal = cmp.Or(firstRefusal, time.Now())
		switch {
		case time.Since(firstRefusal) > behindTimeouts*s.c.timeout:
			return nil, err
		case failure.Code == protocol.Unannounced:
			err = s.announce(ctx)
		case failure.Code == protocol.Unavailable:
			err = nil
		case failure.Code == protocol.BadQuery && strings.Contains(failure.Message, "knows no query"):
			err = fmt.Errorf("the workers of pool %s are too old to store files: upgrade them", s.c.pool)
		}
		if err == nil {
			err = retry.pause(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
}

func (s *fileStore) try(ctx context.Context, msg *nats.Msg) (*nats.Msg, error) {
	timeout := max(firstStoreTimeout, time.Duration(s.timeout.Load()))
	reply, err := s.c.request(ctx, msg, timeout)
	if errors.Is(err, nats.ErrTimeout) {
		s.timeout.Store(int64(min(2*timeout, longestStoreTimeout)))
	}
	if errors.Is(err, nats.ErrMaxPayload) {
		err = fmt.Errorf("files need a max_payload of at least 1 MiB on the NATS server: %w", err)
	}
	return reply, err
}

// announce shows the store that this client may submit.
func (s *fileStore) announce(ctx context.Context) error {
	_, err, _ := s.announcing.Do("", func() (any, error) {
		return nil, s.c.control(ctx, protocol.ControlRequest{Announce: true}, "request to upload", "the files were not stored")
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if errors.Is(err, ErrStored) || errors.Is(err, ErrUnconfirmed) {
		// The store's next answer tells whether it arrived. From Submit, these errors would mean that the document did.
		return nil
	}
	return err
}

func (s *fileStore) Missing(ctx context.Context, chunks []protocol.Digest) (protocol.MissingReply, error) {
	reply, err := ask(ctx, s, protocol.OpFilesMissing, &protocol.MissingRequest{Chunks: chunks})
	if err != nil {
		return protocol.MissingReply{}, err
	}
	return *reply, nil
}

func (s *fileStore) Put(ctx context.Context, chunk protocol.Digest, compressed []byte) error {
	_, err := ask(ctx, s, protocol.OpFilesPut, &protocol.PutRequest{Chunk: chunk, Data: compressed})
	return err
}

func (s *fileStore) Commit(ctx context.Context, manifest protocol.Digest) error {
	_, err := ask(ctx, s, protocol.OpFilesCommit, &protocol.CommitRequest{Manifest: manifest})
	return err
}

// getter reads the chunks of one tree.
func (s *fileStore) getter(tree protocol.Tree) files.Getter {
	return func(ctx context.Context, chunk protocol.Digest) ([]byte, error) {
		request := &protocol.GetRequest{Scope: protocol.FileScope{Owner: tree.Owner}, Manifest: tree.Manifest, Chunk: chunk}
		reply, err := ask(ctx, s, protocol.OpFilesGet, request)
		if err != nil {
			return nil, err
		}
		return reply.Data, nil
	}
}
