package topology

import "iter"

// TaskCount counts one owner's tasks.
type TaskCount struct {
	Active int
	// Known counts those too that have been released and not yet forgotten.
	Known int
}

func (n TaskCount) plus(m TaskCount) TaskCount {
	return TaskCount{n.Active + m.Active, n.Known + m.Known}
}

// OwnerCounts has a TaskCount for each owner on a host or in a group. The zero value is empty.
//
// Most hosts have few owners, which are kept inline. With the map alone, user-dispersing takes about
// 15% longer on 10,000 hosts (BenchmarkTopologyPlaceAndRelease).
type OwnerCounts struct {
	inline [3]struct {
		owner string
		count TaskCount
	}
	rest map[string]TaskCount
}

func (c *OwnerCounts) of(owner string) TaskCount {
	for i := range c.inline {
		if c.inline[i].owner == owner {
			return c.inline[i].count
		}
	}
	return c.rest[owner]
}

// Add changes the counts of an owner, whose name must not be empty.
func (c *OwnerCounts) Add(owner string, n TaskCount) {
	vacant := -1
	for i := range c.inline {
		slot := &c.inline[i]
		if slot.owner == owner {
			slot.count = slot.count.plus(n)
			if slot.count == (TaskCount{}) {
				slot.owner = ""
			}
			return
		}
		if slot.owner == "" && vacant < 0 {
			vacant = i
		}
	}
	old, inRest := c.rest[owner]
	switch {
	case old.plus(n) == (TaskCount{}):
		delete(c.rest, owner)
	case !inRest && vacant >= 0:
		c.inline[vacant].owner = owner
		c.inline[vacant].count = n
	case c.rest == nil:
		c.rest = map[string]TaskCount{owner: n}
	default:
		c.rest[owner] = old.plus(n)
	}
}

// all yields the owners in no particular order.
func (c *OwnerCounts) all() iter.Seq2[string, TaskCount] {
	return func(yield func(string, TaskCount) bool) {
		for _, slot := range c.inline {
			if slot.owner != "" && !yield(slot.owner, slot.count) {
				return
			}
		}
		for owner, n := range c.rest {
			if !yield(owner, n) {
				return
			}
		}
	}
}
