package state

import (
	"fmt"
	"io"
	"slices"

	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/snapshot"
)

// Snapshot copies the state. Call it between commits.
func (v *View) Snapshot() *snapshot.Snapshot {
	out := &snapshot.Snapshot{Pool: snapshot.Pool{
		Version: snapshot.Version, Time: snapshot.At(v.committed), Token: v.at.Token, NextEvent: v.at.NextEvent,
		Secret: v.secret, Writers: slices.Clone(v.writers), EpochLift: v.epochLift,
		Cursor: v.cursor, Encoding: v.encoding, Settings: v.settings,
		Rejected: slices.Clone(v.rejections.list), Dropped: v.rejections.dropped,
	}}
	v.Hosts.Save(out)
	v.Tasks.Save(out)
	v.Services.Save(out)
	out.Pool.Parts = len(out.Parts)
	return out
}

// Restore returns the state that a snapshot holds. Replay goes on with the next commit.
func Restore(from io.Reader) (s *State, err error) {
	// Damage is for a checksum to find. What passes that and refers to things that
	// the snapshot lacks ends here, rather than in a check beside every reference.
	defer func() {
		if fault := recover(); fault != nil {
			s, err = nil, fmt.Errorf("the snapshot contradicts itself: %v", fault)
		}
	}()
	s = New()
	if err := s.load(from); err != nil {
		return nil, fmt.Errorf("read the snapshot: %w", err)
	}
	return s, nil
}

func (s *State) load(from io.Reader) error {
	r, err := snapshot.NewReader(from)
	if err != nil {
		return err
	}
	pool := &r.Pool
	s.at = change.Position{Now: pool.Time.Time(), Token: pool.Token, NextEvent: pool.NextEvent}
	s.committed = s.at.Now
	s.cursor = pool.Cursor
	s.encoding = pool.Encoding
	s.history = history{secret: pool.Secret, writers: pool.Writers, epochLift: pool.EpochLift}
	s.rejections.dropped = pool.Dropped
	for _, rejection := range pool.Rejected {
		s.rejections.add(rejection)
	}
	s.configure(&pool.Settings)

	hosts, tasks, services := s.hosts.Loader(), s.tasks.Loader(pool), s.services.Loader()
	err = r.EachPart(func(part *snapshot.Part) error {
		hosts.Load(part)
		tasks.Load(part)
		return services.Load(part)
	})
	if err != nil {
		return err
	}
	tasks.Finish(pool)
	services.Finish(pool)
	hosts.Finish(pool)
	return nil
}
