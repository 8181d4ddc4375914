package filestore

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
)

const (
	// grantLife is the longest for which a right outlasts its cause, and maxGrants bounds those that are remembered.
	grantLife = 5 * time.Second
	maxGrants = 1 << 16
	// maxScope is more bytes than the names in any real scope have.
	maxScope = 1024
	// announcementLife is how long a client counts as one that may submit, once it has shown that.
	announcementLife = time.Hour
	// A request that waits for the state to change looks again after firstPoll, and then ever less often.
	firstPoll, longestPoll = time.Millisecond, 100 * time.Millisecond
)

// rights remembers what senders may do, so that the writer's loop is not asked about each chunk.
type rights struct {
	mu sync.Mutex
	// announced has when each client last showed that it may submit.
	announced map[string]time.Time
	// grants has whose files each right is to. It is emptied at grantsUntil.
	grants      map[right]string
	grantsUntil time.Time
	prunedAt    time.Time
}

// right is to read a tree or, without a manifest, to store.
type right struct {
	client, host string
	scope        protocol.FileScope
	manifest     protocol.Digest
}

// Announce notes that a client may submit. Call it when the client's ControlRequest with Announce is read.
func (s *Store) Announce(client string) {
	r := &s.rights
	now := s.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.announced == nil {
		r.announced = map[string]time.Time{}
	}
	if now.Sub(r.prunedAt) > announcementLife {
		r.prunedAt = now
		maps.DeleteFunc(r.announced, func(_ string, at time.Time) bool { return now.Sub(at) > announcementLife })
	}
	r.announced[client] = now
}

// HasAnnounced reports whether a client has lately shown that it may submit.
func (s *Store) HasAnnounced(client string) bool {
	s.rights.mu.Lock()
	defer s.rights.mu.Unlock()
	return s.Now().Sub(s.rights.announced[client]) <= announcementLife
}

// mayStore returns in whose name a request stores.
func (s *Store) mayStore(c *call, after protocol.Cursor, scope protocol.FileScope) (sender, error) {
	if c.host != "" {
		owner, err := s.grant(c, after, right{host: c.host, scope: scope}, func(state State) (string, bool) {
			return state.MayStoreOutputs(c.host, scope.Key)
		})
		if err == nil && owner == "" {
			err = failure(protocol.Forbidden, "host %s has no attempt %.300q that names outputs", c.host, scope.Key)
		}
		return sender{owner, attempt{c.host, scope.Key}}, err
	}
	if scope.Owner != "" && scope.Owner != c.client {
		return sender{}, failure(protocol.Forbidden, "%s may store only its own files", c.client)
	}
	if !s.HasAnnounced(c.client) {
		// The announcement may still be in the inbox.
		if err := s.read(c, after, func(State) bool { return true }); err != nil {
			return sender{}, err
		}
	}
	if !s.HasAnnounced(c.client) {
		return sender{}, failure(protocol.Unannounced, "%s has not announced an upload, which takes the right to submit", c.client)
	}
	return sender{owner: c.client}, nil
}

// mayRead returns the tree that a request reads. A refusal does not depend on what is stored.
func (s *Store) mayRead(c *call, req *protocol.GetRequest) (protocol.Tree, error) {
	tree := protocol.Tree{Owner: cmp.Or(req.Scope.Owner, c.client), Manifest: req.Manifest}
	if c.host == "" && tree.Owner == c.client {
		return tree, nil
	}
	owner, err := s.grant(c, req.After, right{c.client, c.host, req.Scope, req.Manifest}, func(state State) (string, bool) {
		if c.host != "" {
			return state.MayReadTree(c.host, req.Scope, req.Manifest)
		}
		return tree.Owner, state.MayTouch(c.client, tree.Owner)
	})
	switch {
	case err != nil, owner != "":
	case c.host != "":
		err = failure(protocol.Forbidden, "host %s has not been ordered to use those files", c.host)
	default:
		err = failure(protocol.Forbidden, "those files belong to %.300s, and only their owner or an administrator may read them", tree.Owner)
	}
	return protocol.Tree{Owner: owner, Manifest: req.Manifest}, err
}

// grant returns whose files a right is to, or "" if the sender lacks it. check runs in the writer's loop.
func (s *Store) grant(c *call, after protocol.Cursor, wanted right, check func(State) (owner string, ok bool)) (string, error) {
	if len(wanted.scope.Key)+len(wanted.scope.Source)+len(wanted.scope.Owner) > maxScope {
		return "", nil
	}
	r := &s.rights
	r.mu.Lock()
	if now := s.Now(); now.After(r.grantsUntil) || len(r.grants) >= maxGrants {
		r.grants = map[right]string{}
		r.grantsUntil = now.Add(grantLife)
	}
	grants := r.grants
	owner, ok := grants[wanted]
	r.mu.Unlock()
	if ok {
		return owner, nil
	}
	err := s.read(c, after, func(state State) bool {
		owner, ok = check(state)
		return ok || !mayYetLearn(c, state)
	})
	if err != nil || !ok {
		return "", err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	grants[wanted] = owner
	return owner, nil
}

// mayYetLearn reports whether the sender may run work that the state lacks, as a host can after a rollback.
func mayYetLearn(c *call, state State) bool { return c.host != "" && state.Resyncing() }

// read is readWhen for a request, whose header names a position that the state must reflect.
func (s *Store) read(c *call, after protocol.Cursor, done func(State) bool) error {
	err := s.readWhen(c.patience, func(state State) bool { return state.Cursor().Reached(after) && done(state) })
	if err != nil {
		return failure(protocol.Behind, "the worker has not read that far into the inbox yet")
	}
	return nil
}

// readWhen calls done in the writer's loop until it returns true.
func (s *Store) readWhen(ctx context.Context, done func(State) bool) error {
	for pause := firstPoll; ; pause = min(2*pause, longestPoll) {
		finished := false
		if err := s.Writer.Read(ctx, func(state State) { finished = done(state) }); err != nil || finished {
			return err
		}
		if !wakeup.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}
