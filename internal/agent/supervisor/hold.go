package supervisor

import (
	"maps"
	"slices"
	"time"
)

// agentAbsence is how long holds last while no agent is attached, since their followers
// cannot renew them then.
const agentAbsence = 30 * time.Minute

// awaitedFollower names the hold that an attempt begins with, for a follower yet to arrive.
const awaitedFollower = ""

// Hold keeps the output that one follower has not read. The task's writes wait rather than
// push that out, and a Janitor leaves the directory alone.
type Hold struct {
	Key      string `json:"key"`
	Follower string `json:"follower"`
	// Read is how far the follower has come. It never goes back.
	Read Offsets `json:"read"`
	// For is how long the hold lasts unless it is repeated. Zero ends it.
	For time.Duration `json:"for,omitempty"`
}

// hold is the supervisor's side of a Hold.
type hold struct {
	read  Offsets
	lease time.Duration
	lapse time.Time
}

type followerOf struct{ key, follower string }

// Hold makes, renews or ends a hold. Shared logs take none: no reader slows a service.
func (r *Runner) Hold(h Hold) {
	r.mu.Lock()
	defer r.mu.Unlock()
	who := followerOf{h.Key, h.Follower}
	if h.For > 0 {
		r.followers[who] = time.Now().Add(h.For)
	} else {
		delete(r.followers, who)
	}
	if r.live[h.Key] != nil {
		r.put(command{Hold: &h})
	}
}

// followedKeys returns the keys that have a hold, and forgets the holds that have lapsed.
func (r *Runner) followedKeys() map[string]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.followers, func(_ followerOf, lapse time.Time) bool { return time.Now().After(lapse) })
	keys := map[string]bool{}
	for who := range r.followers {
		keys[who.key] = true
	}
	return keys
}

func (o *outputLog) hold(h Hold) {
	o.mu.Lock()
	defer o.mu.Unlock()
	defer o.moved.Fire()
	read := o.holds[h.Follower].read.furthest(h.Read)
	maps.DeleteFunc(o.holds, func(follower string, earlier hold) bool {
		return follower == h.Follower || follower == awaitedFollower || time.Now().After(earlier.lapse)
	})
	if h.For <= 0 {
		return
	}
	if o.holds == nil {
		o.holds = map[string]hold{}
	}
	o.holds[h.Follower] = hold{read: read, lease: h.For, lapse: time.Now().Add(h.For)}
}

// renewHolds starts each follower's lease again, with some extra time.
func (o *outputLog) renewHolds(extra time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	defer o.moved.Fire()
	for follower, h := range o.holds {
		if follower != awaitedFollower && time.Now().Before(h.lapse) {
			h.lapse = time.Now().Add(h.lease + extra)
			o.holds[follower] = h
		}
	}
}

// heldUntil reports whether a follower has yet to read a stream up to an offset, and when its hold lapses.
func (o *outputLog) heldUntil(stream int, offset int64) (lapse time.Time, held bool) {
	for _, h := range o.holds {
		if h.read.of(stream) < offset && time.Now().Before(h.lapse) {
			return h.lapse, true
		}
	}
	return time.Time{}, false
}

// awaitFollowers waits until a hold changes or lapses. It unlocks mu meanwhile.
func (o *outputLog) awaitFollowers(lapse time.Time) {
	moved := o.moved.Next()
	o.stalled++
	o.mu.Unlock()
	select {
	case <-moved:
	case <-time.After(time.Until(lapse)):
	}
	o.mu.Lock()
	o.stalled--
}

// drain is for an attempt whose processes are gone. What is left in its pipes is stored at
// once, over the limit if need be, so that no follower delays the end.
func (o *outputLog) drain() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.draining = true
	o.moved.Fire()
}

// renewHolds is for when an agent comes or goes.
func (s *supervisor) renewHolds(extra time.Duration) {
	s.mu.Lock()
	attempts := slices.Collect(maps.Values(s.attempts))
	s.mu.Unlock()
	for _, a := range attempts {
		if a.output != nil {
			a.output.renewHolds(extra)
		}
	}
}
