// Package cache keeps files and directories under a limit on their size. It removes the least
// recently used first, and never what is held. It knows nothing of what they contain.
package cache

import (
	"container/list"
	"context"
	"sync"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/internal/platform/wakeup"
)

// Item is a file or a directory in a cache.
type Item struct {
	Path string
	Size diskspace.Amount
	// Needs, if set, is the name of a held item, which then stays for as long as this one does.
	Needs string
}

// Cache is safe for concurrent use.
type Cache struct {
	// Remove takes an item off the disk. It may be replaced before the cache is used.
	Remove func(path string) error

	limit int64
	warn  func(error)
	// grown receives when there may be something to remove.
	grown chan struct{}
	// freeing is held while items are removed.
	freeing sync.Mutex

	mu      sync.Mutex
	entries map[string]*entry
	// recent has the entries that are present, least recently used first.
	recent list.List
	used   diskspace.Amount
}

type entry struct {
	Item
	name  string
	holds int
	// place is nil until the item is present.
	place *list.Element
	// making is open while someone makes the item, and is otherwise nil.
	making chan struct{}
}

// New returns an empty cache that keeps limit bytes, and more only while they are held.
func New(limit int64, warn func(error)) *Cache {
	return &Cache{Remove: workdir.RemoveAll, limit: limit, warn: warn, grown: make(chan struct{}, 1), entries: map[string]*entry{}}
}

// Run keeps the cache within its limit until ctx ends.
func (c *Cache) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.grown:
			c.Free(diskspace.Amount{Bytes: c.Used().Bytes - c.limit})
		}
	}
}

// Used returns the size of all items.
func (c *Cache) Used() diskspace.Amount {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.used
}

// Has reports whether an item is present now.
func (c *Cache) Has(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[name]
	return e != nil && e.place != nil
}

// Free removes items that are not held, until it has freed an amount or none is left.
// It also waits for the removals that are under way.
func (c *Cache) Free(amount diskspace.Amount) {
	c.freeing.Lock()
	defer c.freeing.Unlock()
	var freed diskspace.Amount
	for {
		victims := c.takeOldest(amount.Minus(freed))
		if len(victims) == 0 {
			return
		}
		for _, item := range victims {
			if err := c.Remove(item.Path); err != nil {
				c.warn(err)
			}
			freed = freed.Plus(item.Size)
		}
	}
}

// takeOldest takes items off the lists. It stops early at one whose going frees another, which may be older than the rest.
func (c *Cache) takeOldest(amount diskspace.Amount) (victims []Item) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var taken diskspace.Amount
	for place := c.recent.Front(); place != nil && !taken.Covers(amount); {
		e := place.Value.(*entry)
		place = place.Next()
		if e.holds > 0 {
			continue
		}
		c.unlist(e)
		delete(c.entries, e.name)
		victims = append(victims, e.Item)
		taken = taken.Plus(e.Size)
		if e.Needs != "" {
			c.entries[e.Needs].holds--
			break
		}
	}
	return victims
}

func (c *Cache) unlist(e *entry) {
	c.recent.Remove(e.place)
	e.place = nil
	c.used = c.used.Minus(e.Size)
}

// Hold keeps the items that it has been asked for until Release. It is safe for concurrent use.
type Hold struct {
	cache *Cache
	// entries is guarded by the cache's mu.
	entries map[*entry]bool
}

// Hold returns a hold on nothing yet.
func (c *Cache) Hold() *Hold { return &Hold{cache: c, entries: map[*entry]bool{}} }

// take holds a name, whether or not its item is present. The caller holds the cache's mu.
func (h *Hold) take(name string) *entry {
	c := h.cache
	e := c.entries[name]
	if e == nil {
		e = &entry{name: name}
		c.entries[name] = e
	}
	if !h.entries[e] {
		h.entries[e] = true
		e.holds++
	}
	if e.place != nil {
		c.recent.MoveToBack(e.place)
	}
	return e
}

// Find holds a name, and returns its item if that is present.
func (h *Hold) Find(name string) (_ Item, found bool) {
	h.cache.mu.Lock()
	defer h.cache.mu.Unlock()
	e := h.take(name)
	return e.Item, e.place != nil
}

// Get holds an item, which it first has made if it is absent. Of several callers only one makes it, and
// the next only if that one fails. A failure must leave nothing on the disk.
func (h *Hold) Get(ctx context.Context, name string, create func() (Item, error)) (Item, error) {
	c := h.cache
	c.mu.Lock()
	e := h.take(name)
	for e.making != nil {
		making := e.making
		c.mu.Unlock()
		select {
		case <-making:
		case <-ctx.Done():
			return Item{}, ctx.Err()
		}
		c.mu.Lock()
	}
	if e.place != nil {
		defer c.mu.Unlock()
		return e.Item, nil
	}
	e.making = make(chan struct{})
	c.mu.Unlock()

	item, err := create()

	c.mu.Lock()
	defer c.mu.Unlock()
	close(e.making)
	e.making = nil
	if err != nil {
		return Item{}, err
	}
	e.Item = item
	e.place = c.recent.PushBack(e)
	c.used = c.used.Plus(item.Size)
	if item.Needs != "" {
		c.entries[item.Needs].holds++
	}
	c.noteGrowth()
	return item, nil
}

// Discard has the next Get make a held item again, in the same place. The item must need no other.
func (h *Hold) Discard(name string) {
	h.cache.mu.Lock()
	defer h.cache.mu.Unlock()
	if e := h.take(name); e.place != nil {
		h.cache.unlist(e)
	}
}

// Release lets go of all that is held. It does no I/O.
func (h *Hold) Release() {
	c := h.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	for e := range h.entries {
		e.holds--
		if e.holds == 0 && e.place == nil {
			delete(c.entries, e.name)
		}
	}
	clear(h.entries)
	c.noteGrowth()
}

func (c *Cache) noteGrowth() {
	if c.used.Bytes > c.limit {
		wakeup.Poke(c.grown)
	}
}
