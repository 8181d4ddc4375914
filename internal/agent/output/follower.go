package output

import (
	"maps"
	"time"
)

// expectedFollower is the id of the lease that Expect makes.
const expectedFollower = ""

// Follower is a reader's lease on the output that it has not read. While the lease lasts, the task's
// writes wait rather than push that output out, and the attempt's directory is not cleaned up.
type Follower struct {
	// Key is the attempt's.
	Key string `json:"key"`
	ID  string `json:"follower"`
	// Read is how far the follower has come. It never goes back.
	Read Offsets `json:"read"`
	// For is how long the lease lasts unless it is renewed. Zero ends it.
	For time.Duration `json:"for,omitempty"`
}

// lease is what a Log keeps of a Follower.
type lease struct {
	read   Offsets
	length time.Duration
	expiry time.Time
}

// Expect keeps all output for a while, so that a first follower has time to arrive.
func (o *Log) Expect(wait time.Duration) { o.Follow(Follower{ID: expectedFollower, For: wait}) }

// Follow makes, renews or ends a follower's lease.
func (o *Log) Follow(f Follower) {
	o.mu.Lock()
	defer o.mu.Unlock()
	defer o.leasesChanged.Fire()
	now := time.Now()
	read := o.leases[f.ID].read.furthest(f.Read)
	maps.DeleteFunc(o.leases, func(id string, l lease) bool {
		return id == f.ID || id == expectedFollower || now.After(l.expiry)
	})
	if f.For <= 0 {
		return
	}
	if o.leases == nil {
		o.leases = map[string]lease{}
	}
	o.leases[f.ID] = lease{read: read, length: f.For, expiry: now.Add(f.For)}
}

// ExtendLeases restarts each follower's lease, with some extra time.
func (o *Log) ExtendLeases(extra time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	defer o.leasesChanged.Fire()
	now := time.Now()
	for id, l := range o.leases {
		if id != expectedFollower && now.Before(l.expiry) {
			l.expiry = now.Add(l.length + extra)
			o.leases[id] = l
		}
	}
}

// unreadUntil reports whether a follower has yet to read a stream up to an offset, and when its lease expires.
func (o *Log) unreadUntil(stream int, offset int64) (expiry time.Time, unread bool) {
	for _, l := range o.leases {
		if l.read.of(stream) < offset && time.Now().Before(l.expiry) {
			return l.expiry, true
		}
	}
	return time.Time{}, false
}

// awaitFollowers waits until a lease changes or expires. It unlocks mu meanwhile.
func (o *Log) awaitFollowers(expiry time.Time) {
	leasesChanged := o.leasesChanged.Next()
	o.stalled++
	o.mu.Unlock()
	select {
	case <-leasesChanged:
	case <-time.After(time.Until(expiry)):
	}
	o.mu.Lock()
	o.stalled--
}

// Drain is for an attempt whose processes are gone. What is left in its pipes is stored at
// once, over the limit if need be, so that no follower delays the end.
func (o *Log) Drain() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.draining = true
	o.leasesChanged.Fire()
}
