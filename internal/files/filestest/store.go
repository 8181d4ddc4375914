// Package filestest has a file store in memory, for tests.
package filestest

import (
	"context"
	"math"
	"slices"
	"sync"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
)

// Store implements files.Store, and its Get is a files.Getter. The zero value is empty, and has no limit.
type Store struct {
	mutex  sync.Mutex
	chunks map[protocol.Digest][]byte
}

// Len returns how many chunks are stored.
func (s *Store) Len() int {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return len(s.chunks)
}

// Missing implements files.Store.
func (s *Store) Missing(ctx context.Context, chunks []protocol.Digest) (protocol.MissingReply, error) {
	reply := protocol.MissingReply{Room: math.MaxInt64}
	for i, chunk := range chunks {
		if _, err := s.Get(ctx, chunk); err != nil {
			reply.Missing = append(reply.Missing, i)
		}
	}
	return reply, nil
}

// Put implements files.Store.
func (s *Store) Put(_ context.Context, chunk protocol.Digest, compressed []byte) error {
	if err := files.Verify(chunk, compressed); err != nil {
		return &protocol.Failure{Code: protocol.BadQuery, Message: err.Error()}
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.chunks == nil {
		s.chunks = map[protocol.Digest][]byte{}
	}
	s.chunks[chunk] = slices.Clone(compressed)
	return nil
}

// Commit implements files.Store.
func (s *Store) Commit(ctx context.Context, manifest protocol.Digest) error {
	chunks, err := files.ListChunks(ctx, manifest, s.Get)
	if err != nil {
		return err
	}
	for _, chunk := range chunks {
		if _, err := s.Get(ctx, chunk); err != nil {
			return err
		}
	}
	return nil
}

// Get returns a compressed chunk.
func (s *Store) Get(_ context.Context, chunk protocol.Digest) ([]byte, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	compressed, ok := s.chunks[chunk]
	if !ok {
		return nil, &protocol.Failure{Code: protocol.NotFound, Message: "the store has no such chunk"}
	}
	return compressed, nil
}
