package filestore

import (
	"fmt"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/streams"
)

const (
	// The writer and NATS each keep every object's name in memory. So the store takes at most minObjects,
	// and an owner half as many, or one for each bytesPerObject of their limits if that is more.
	minObjects     = 2_000_000
	bytesPerObject = 128 << 10
	// subjectOverhead is more than the part of a subject that comes before an object's name.
	subjectOverhead = 96
)

// amount is a use of the store, or a limit on it.
type amount struct{ bytes, objects int64 }

func (a amount) plus(b amount, times int64) amount {
	return amount{a.bytes + b.bytes*times, a.objects + b.objects*times}
}

// quotas counts what is stored against the limits. It is part of the index, whose lock guards it.
type quotas struct {
	total, limit amount
	byOwner      map[string]amount
	share        amount
}

// cost returns whose a copy is, and at least what the stream counts for it.
func (n name) cost() (owner string, cost amount) {
	k, size, _, _ := n.parse()
	return k.owner(), amount{int64(size + len(n) + subjectOverhead + streams.FilesOverhead), 1}
}

// charge counts a copy, or with times -1 stops counting it.
func (q *quotas) charge(n name, times int64) {
	owner, cost := n.cost()
	q.total = q.total.plus(cost, times)
	q.byOwner[owner] = q.byOwner[owner].plus(cost, times)
	if q.byOwner[owner].objects == 0 {
		delete(q.byOwner, owner)
	}
}

// overShare is a refusal that no removal of other owners' files would help.
type overShare struct{ error }

func (e overShare) Unwrap() error { return e.error }

// checkRoom refuses a copy that would pass a limit. The refusal has no figure that depends on another owner's files.
func (q *quotas) checkRoom(n name) error {
	const wait = "or wait until tasks have ended and their outputs have expired (--keep-for)"
	owner, cost := n.cost()
	own := q.byOwner[owner].plus(cost, 1)
	total := q.total.plus(cost, 1)
	switch {
	case own.bytes > q.share.bytes:
		return overShare{failure(protocol.NoRoom, "the files of %s would take more than the %s of the pool's store that one owner may use: "+
			"store less, raise the scheduler's --files-per-owner, %s", owner, sizeText(q.share.bytes), wait)}
	case own.objects > q.share.objects:
		return overShare{failure(protocol.NoRoom, "the files of %s would be more than the %d objects in the pool's store that one owner may have: "+
			"keep files of fewer tasks, %s", owner, q.share.objects, wait)}
	case total.bytes > q.limit.bytes-streams.FilesHeadroom:
		return failure(protocol.NoRoom, "the pool's store is full, at its limit of %s: store less, raise the scheduler's --files-size, %s",
			sizeText(q.limit.bytes), wait)
	case total.objects > q.limit.objects:
		return failure(protocol.NoRoom, "the pool's store is full, at its limit of %d objects: keep files of fewer tasks, %s",
			q.limit.objects, wait)
	}
	return nil
}

func (x *index) setLimits(limits streams.FileLimits) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.limit = amount{limits.Bytes, max(minObjects, limits.Bytes/bytesPerObject)}
	x.share = amount{limits.OwnerBytes, max(minObjects/2, limits.OwnerBytes/bytesPerObject)}
}

// room returns how much more a sender may store at most, and the owner's whole share. It counts only what the sender may know of.
func (x *index) room(by sender) (room, share int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	var used int64
	if by.isClient() {
		used = x.byOwner[by.owner].bytes
	} else if u := x.uploads[by.attempt]; u != nil {
		used = u.bytes
	}
	return max(0, x.share.bytes-used), x.share.bytes
}

func (x *index) usage() Usage {
	x.mu.Lock()
	defer x.mu.Unlock()
	return Usage{Bytes: x.total.bytes, Limit: x.limit.bytes, Objects: x.total.objects}
}

func sizeText(bytes int64) string {
	if bytes >= 1<<30 {
		return fmt.Sprintf("%.4g GiB", float64(bytes)/(1<<30))
	}
	return fmt.Sprintf("%.4g MiB", float64(bytes)/(1<<20))
}
