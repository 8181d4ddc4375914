package filestore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/scheduler/streams"
)

const (
	// writeTimeout is for one write, whose sender asks again if it fails.
	writeTimeout = 5 * time.Second
	// outputsPerPage fits a message, whatever the tasks' ids.
	outputsPerPage = 500
)

func (s *Store) missing(ctx context.Context, c *call, req *protocol.MissingRequest) (*protocol.MissingReply, error) {
	if len(req.Chunks) > protocol.MaxPage {
		return nil, failure(protocol.BadQuery, "%d chunks are too many: ask about at most %d", len(req.Chunks), protocol.MaxPage)
	}
	by, err := s.beginUpload(ctx, c, req.After, req.Scope, req.Chunks...)
	if err != nil {
		return nil, err
	}
	if s.sweeps.beginsAgain(by) {
		s.index.abandon(by) // Puts that were on their way at the refusal have been stored since.
	}
	missing := s.index.missing(by, req.Chunks)
	room, err := s.roomFor(c, by, len(missing), len(req.Chunks) == protocol.MaxPage)
	return &protocol.MissingReply{Missing: missing, Room: room}, err
}

// roomFor returns the room that a sender is told of. It may give up for lack of room, so what could be removed must
// not count against it. A client therefore hears of less than its share only after a sweep that has left nothing spare.
func (s *Store) roomFor(c *call, by sender, missing int, morePages bool) (int64, error) {
	for {
		swept, spare := s.sweeps.doneFor(by)
		room, share := s.index.room(by)
		mayNotFit := int64(missing)*files.MaxCompressed > room || morePages && room < share/2
		switch {
		case !by.isClient(), room == share, swept && spare[by.owner].IsZero():
			return room, nil
		case swept, !mayNotFit:
			return share, nil
		case !s.sweeps.await(c.patience, by):
			return 0, errCollecting
		}
	}
}

func (s *Store) put(ctx context.Context, c *call, req *protocol.PutRequest) (*protocol.EmptyReply, error) {
	by, err := s.beginUpload(ctx, c, req.After, req.Scope, req.Chunk)
	if err != nil {
		return nil, err
	}
	return &protocol.EmptyReply{}, s.withRoom(c, by, func() error {
		// A chunk that the store has is checked too, since a host proves with it that it has the content.
		if err := files.Verify(req.Chunk, req.Data); err != nil {
			return failure(protocol.BadQuery, "%v", err)
		}
		return s.write(ctx, c, by, req.Data, func() (write, error) { return s.index.beginPut(by, req.Chunk, len(req.Data)) })
	})
}

func (s *Store) commit(ctx context.Context, c *call, req *protocol.CommitRequest) (*protocol.EmptyReply, error) {
	by, err := s.beginUpload(ctx, c, req.After, req.Scope, req.Manifest)
	if err != nil {
		return nil, err
	}
	err = s.withRoom(c, by, func() error {
		chunks, err := s.readTree(ctx, by, req.Manifest)
		if err != nil {
			return explainTree(err)
		}
		err = s.write(ctx, c, by, nil, func() (write, error) { return s.index.beginCommit(by, req.Manifest, chunks) })
		if err == nil && by.isClient() {
			s.index.committed(by.owner, chunks)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	s.sweeps.noteCommit(by)
	// A successor that takes over from now on finds the marker. One that already has may have removed the chunks.
	return &protocol.EmptyReply{}, s.confirm(ctx)
}

func (s *Store) get(ctx context.Context, c *call, req *protocol.GetRequest) (*protocol.GetReply, error) {
	if err := checkDigests(req.Manifest, req.Chunk); err != nil {
		return nil, err
	}
	tree, err := s.mayRead(c, req)
	if err != nil {
		return nil, err
	}
	reply := new(protocol.GetReply)
	return reply, s.inTurn(c, tree.Owner, func() error {
		chunks, err := s.chunksOf(ctx, tree)
		if err != nil {
			return explainTree(err)
		}
		if _, ok := slices.BinarySearch(chunks, req.Chunk); !ok {
			return errNoChunk
		}
		reply.Data, err = s.readChunk(ctx, sender{owner: tree.Owner}, req.Chunk)
		return err
	})
}

// beginUpload checks a request that is part of an upload, and returns in whose name it stores.
func (s *Store) beginUpload(
	ctx context.Context, c *call, after protocol.Cursor, scope protocol.FileScope, digests ...protocol.Digest,
) (sender, error) {
	if err := checkDigests(digests...); err != nil {
		return sender{}, err
	}
	by, err := s.mayStore(c, after, scope)
	if err != nil {
		return by, err
	}
	err = s.ensureStream(ctx)
	if errors.Is(err, streams.ErrServerLimit) {
		return by, failure(protocol.NoRoom, "the pool cannot store files: %v", err)
	}
	return by, err
}

func checkDigests(digests ...protocol.Digest) error {
	for _, digest := range digests {
		if !digest.Valid() {
			return failure(protocol.BadQuery, "%.80q is not a SHA-256 digest in hexadecimal", digest)
		}
	}
	return nil
}

// explainTree makes a fault of a manifest final, which asking again would not mend.
func explainTree(err error) error {
	if errors.Is(err, errNoChunk) || errors.Is(err, errUnreadable) || errors.Is(err, context.Canceled) {
		return err
	}
	return failure(protocol.BadQuery, "%v", err)
}

// inTurn runs work as one of the transfers that run at once.
func (s *Store) inTurn(c *call, owner string, work func() error) error {
	if !s.turns.enter(c.patience, owner) {
		return errBusy
	}
	defer s.turns.leave(owner)
	return work()
}

var errCollecting = failure(protocol.Behind, "the pool's file store is removing unused files")

// withRoom is inTurn for work that stores. If that finds no room, it is tried again
// after a sweep, and then after each that removes spare objects, for as long as there are any.
func (s *Store) withRoom(c *call, by sender, work func() error) error {
	for {
		swept, spare := s.sweeps.doneFor(by)
		err := s.inTurn(c, by.owner, work)
		if refusal, ok := errors.AsType[*protocol.Failure](err); !ok || refusal.Code != protocol.NoRoom {
			return err
		}
		whose := everyOwner
		if errors.As(err, new(overShare)) {
			whose = by.owner
		}
		if cutoff, ok := spare[whose]; ok {
			s.sweeps.removeSpare(whose, cutoff)
		} else if swept {
			s.index.abandon(by)
			s.sweeps.noteRefusal(by)
			return err
		}
		if !s.sweeps.await(c.patience, by) {
			return errCollecting
		}
	}
}

// write stores an object if begin says that it must.
func (s *Store) write(ctx context.Context, c *call, by sender, data []byte, begin func() (write, error)) error {
	w, err := begin()
	for w.wait != nil {
		select {
		case <-w.wait:
			w, err = begin()
		case <-c.patience.Done():
			return errBusy
		}
	}
	if w.name == "" {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	err = nats.ErrNoResponders
	if stream := s.stream.Load(); stream != nil {
		err = stream.Put(ctx, string(w.name), data)
	}
	s.index.finish(by, w.name, err == nil)
	switch {
	case transport.StoreFull(err):
		return failure(protocol.NoRoom, "the NATS server is at its storage limit: raise max_file_store or the account's limit")
	case transport.InboxFull(err):
		return failure(protocol.NoRoom, "the pool's store is full: store less, or raise the scheduler's --files-size")
	case errors.Is(err, nats.ErrNoResponders):
		s.sweeps.request() // It finds out whether the stream has been deleted.
		return fmt.Errorf("the files stream does not answer: %w", err)
	}
	return err
}

func (s *Store) outputs(_ context.Context, c *call, req *protocol.OutputsRequest) (reply *protocol.OutputsReply, refusal error) {
	after, err := strconv.ParseUint(cmp.Or(req.Page, "0"), 10, 64)
	if err != nil {
		return nil, failure(protocol.BadQuery, "%.80q is not a page of outputs", req.Page)
	}
	err = s.read(c, req.After, func(state State) bool {
		reply, refusal = s.listOutputs(state, c, req, after)
		return refusal == nil || !mayYetLearn(c, state)
	})
	return reply, cmp.Or(err, refusal)
}

// listOutputs runs in the writer's loop. Of a context that several owners share, a client gets the tasks that it may read.
func (s *Store) listOutputs(state State, c *call, req *protocol.OutputsRequest, after uint64) (*protocol.OutputsReply, error) {
	if c.host != "" && (req.Attempt != 0 || !state.TakesOutputsOf(c.host, req.Scope.Key, req.Task)) {
		return nil, failure(protocol.Forbidden, "host %s has no attempt that takes the outputs of %.300q", c.host, req.Task)
	}
	all, found := state.Outputs(req.Task, req.Context, req.Attempt, after)
	switch {
	case !found && req.Task != "":
		return nil, failure(protocol.NotFound, "pool %s has no task %.300q", s.Pool, req.Task)
	case !found:
		return nil, failure(protocol.NotFound, "pool %s has no context %.300q", s.Pool, req.Context)
	}
	reply := new(protocol.OutputsReply)
	var forbidden error
	seen := 0
	for position, outputs := range all {
		if seen == outputsPerPage {
			reply.Page = strconv.FormatUint(after, 10)
			break
		}
		seen++
		after = position
		if c.host != "" || state.MayTouch(c.client, outputs.Owner) {
			reply.Outputs = append(reply.Outputs, outputs)
		} else if forbidden == nil {
			forbidden = failure(protocol.Forbidden,
				"%s belongs to %s, and only its owner or an administrator may read its outputs", outputs.Task, outputs.Owner)
		}
	}
	mayHaveOwn := req.Task == "" && (len(reply.Outputs) > 0 || req.Page != "" || reply.Page != "")
	if mayHaveOwn {
		return reply, nil
	}
	return reply, forbidden
}
