package workdir

import (
	"container/list"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/agent/machine"
	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/platform/wakeup"
)

const (
	// sweepEvery is how often a Cleaner looks for directories that have grown too old, and at the disk.
	sweepEvery = guardEvery
	// trashPrefix begins the name of a directory that is being removed.
	trashPrefix = ".removing-"
	// maxRemovals matches how many attempts a supervisor launches at once, or on a busy machine directories would pile up.
	maxRemovals = 8
)

// Attempts is what a Cleaner needs to know from the supervisor.
type Attempts interface {
	// Live counts the attempts that have not ended.
	Live() int
	// InUse reports whether a key is a live attempt, an open log, or a result that has not been collected.
	InUse(key string) bool
	// Followed returns the keys whose output someone is following.
	Followed() map[string]bool
	// HasResult reports whether an attempt's directory holds the record of its end.
	HasResult(key string) bool
}

// Retention says how long directories stay once nothing pins them. Zero is no limit.
type Retention struct {
	// Age, Count and Bytes bound attempts' directories and replicas' logs, taken together.
	Age   time.Duration
	Count int
	Bytes int64
	// PartitionAge alone bounds the directories of partitions, which hold a service's data.
	PartitionAge time.Duration
}

// Cleaner removes the directories that its Retention does not keep, or whose room the disk
// needs. It takes the oldest first, and only those that a supervisor made and nothing has pinned.
// Pinning and unpinning do no I/O, and are safe for concurrent use.
type Cleaner struct {
	// FreeCache, if it is set before Run, is asked for room before any directory is removed early.
	FreeCache func(diskspace.Amount)
	// Spare, if set before Run, names attempts whose directories outlast the Retention for now. A short disk overrules it.
	Spare func(key string) bool

	dir      Layout
	attempts Attempts
	keep     Retention
	warn     func(error)
	// wake receives when unpinned has grown.
	wake chan struct{}

	mu sync.Mutex
	// pins has the directories of each key, and pinCounts counts the keys of each directory.
	pins      map[string][]string
	pinCounts map[string]int
	// unpinned has the directories that are yet to become candidates.
	unpinned []string
	// wanted is the room that the next eviction is to make, beyond the margins.
	wanted diskspace.Amount

	// The rest belongs to Run. The lists hold *candidate, oldest first.
	outputs, partitions list.List
	listed              map[string]*list.Element
	bytes               int64
	trend               diskTrend
}

// candidate is a directory that may be removed, since nothing pinned it when it was listed.
type candidate struct {
	path string
	// since has a monotonic reading, so that setting the clock does not expire it.
	since time.Time
	bytes int64
	// used is what it takes on the disk, and work the part in its working directory. They are
	// measured only when the disk is short.
	used, work diskspace.Amount
}

// NewCleaner returns a Cleaner with nothing pinned. Pin all that is in use before Run.
func NewCleaner(dir Layout, attempts Attempts, keep Retention, warn func(error)) *Cleaner {
	return &Cleaner{
		dir:       dir,
		attempts:  attempts,
		keep:      keep,
		warn:      warn,
		wake:      make(chan struct{}, 1),
		pins:      map[string][]string{},
		pinCounts: map[string]int{},
		listed:    map[string]*list.Element{},
	}
}

// PinAttempt keeps an attempt's directory until Unpin. It must come before the attempt starts.
func (c *Cleaner) PinAttempt(key string) {
	if CheckName(key) == nil {
		c.pin(key, c.dir.Attempt(key))
	}
}

// PinReplica keeps a replica's log and its partition's directory until Unpin.
func (c *Cleaner) PinReplica(key, service string, partition int) {
	if CheckName(key) == nil && CheckName(service) == nil {
		c.pin(key, c.dir.SharedLog(key), c.dir.Partition(service, partition))
	}
}

func (c *Cleaner) pin(key string, paths ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, path := range paths {
		if !slices.Contains(c.pins[key], path) {
			c.pins[key] = append(c.pins[key], path)
			c.pinCounts[path]++
		}
	}
}

// Unpin starts the retention of the directories that the key pinned.
func (c *Cleaner) Unpin(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, path := range c.pins[key] {
		c.pinCounts[path]--
		if c.pinCounts[path] == 0 {
			delete(c.pinCounts, path)
			c.enqueue(path)
		}
	}
	delete(c.pins, key)
}

// enqueue has Run make a directory a candidate. The caller holds mu.
func (c *Cleaner) enqueue(path string) {
	c.unpinned = append(c.unpinned, path)
	wakeup.Poke(c.wake)
}

func (c *Cleaner) isPinned(path string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pinCounts[path] > 0
}

// Run works until ctx ends.
func (c *Cleaner) Run(ctx context.Context) {
	c.Scan(ctx)
	tick := time.NewTicker(sweepEvery)
	defer tick.Stop()
	for ctx.Err() == nil {
		c.Sweep(ctx)
		select {
		case <-ctx.Done():
		case <-tick.C:
			c.evict(ctx)
		case <-c.wake:
		}
	}
	c.takeUnpinned()
}

// Scan is the first step of Run. It lists what earlier agents left, which only the wall clock can date.
func (c *Cleaner) Scan(ctx context.Context) {
	var found []candidate
	now := time.Now()
	dir := c.dir
	for _, pattern := range []string{"tasks/*", "replicas/*", "services/*/*"} {
		names, _ := fs.Glob(os.DirFS(string(dir)), pattern)
		for _, name := range names {
			info, err := os.Lstat(dir.path(name))
			switch {
			case err != nil || !info.IsDir() || ctx.Err() != nil:
			case trashName.MatchString(info.Name()):
				c.warnUnlessGone(RemoveAll(dir.path(name)))
			case c.madeBySupervisor(dir.path(name)):
				age := max(now.Sub(info.ModTime()), 0)
				found = append(found, candidate{path: dir.path(name), since: now.Add(-age)})
			}
		}
	}
	slices.SortFunc(found, func(a, b candidate) int { return a.since.Compare(b.since) })
	for _, old := range found {
		if !c.isPinned(old.path) && ctx.Err() == nil {
			c.addCandidate(old.path, old.since)
		}
	}
}

func (c *Cleaner) takeUnpinned() {
	c.mu.Lock()
	paths := c.unpinned
	c.unpinned = nil
	c.mu.Unlock()
	for _, path := range paths {
		// An attempt's key is the pool's own choice, but a partition's directory may be a user's.
		if !c.dir.IsAttempt(path) && !c.madeBySupervisor(path) {
			continue
		}
		// This dates it for the next agent, and fails for an attempt that never had a directory.
		if now := time.Now(); os.Chtimes(path, now, now) == nil {
			c.addCandidate(path, now)
		}
	}
}

func (c *Cleaner) listOf(path string) *list.List {
	if strings.HasPrefix(path, c.dir.path("services")+"/") {
		return &c.partitions
	}
	return &c.outputs
}

func (c *Cleaner) addCandidate(path string, since time.Time) {
	c.removeCandidate(path)
	old := &candidate{path: path, since: since}
	into := c.listOf(path)
	if c.keep.Bytes > 0 && into == &c.outputs {
		old.bytes = sizeOf(path)
	}
	c.listed[path] = into.PushBack(old)
	c.bytes += old.bytes
}

func (c *Cleaner) removeCandidate(path string) {
	if e := c.listed[path]; e != nil {
		c.bytes -= c.listOf(path).Remove(e).(*candidate).bytes
		delete(c.listed, path)
	}
}

// expired returns a directory that is past its retention, or "".
func (c *Cleaner) expired() string {
	older := func(e *list.Element, age time.Duration) bool {
		return age > 0 && time.Since(e.Value.(*candidate).since) > age
	}
	tooMany := c.keep.Count > 0 && c.outputs.Len() > c.keep.Count
	tooLarge := c.keep.Bytes > 0 && c.bytes > c.keep.Bytes
	if e := c.outputs.Front(); e != nil && (tooMany || tooLarge || older(e, c.keep.Age)) {
		if path := e.Value.(*candidate).path; c.Spare == nil || !c.Spare(filepath.Base(path)) {
			return path
		}
	}
	if e := c.partitions.Front(); e != nil && older(e, c.keep.PartitionAge) {
		return e.Value.(*candidate).path
	}
	return ""
}

// Sweep is one round of Run. It removes the directories that are past their retention.
func (c *Cleaner) Sweep(ctx context.Context) {
	c.takeUnpinned()
	c.removeEach(ctx, func(yield func(string) bool) {
		for path := c.expired(); path != "" && yield(path); {
			path = c.expired()
		}
	})
}

// removeEach takes directories off the lists and removes them. One that is in use goes to the back instead.
func (c *Cleaner) removeEach(ctx context.Context, paths iter.Seq[string]) {
	followed := c.attempts.Followed()
	mounts := sync.OnceValue(func() []string { return c.dir.mounts(machine.MountPoints()) })
	var later []string
	var removals errgroup.Group
	removals.SetLimit(maxRemovals)
	for path := range paths {
		if ctx.Err() != nil {
			break
		}
		c.removeCandidate(path)
		if key := filepath.Base(path); holdsMount(path, mounts()) || followed[key] || c.attempts.InUse(key) {
			later = append(later, path)
		} else {
			removals.Go(func() error {
				c.warnUnlessGone(c.remove(path))
				return nil
			})
		}
	}
	_ = removals.Wait()
	for _, path := range later {
		c.addCandidate(path, time.Now())
	}
}

// remove renames the directory first, so that it is either whole or gone for a reader,
// or for a replica that comes back. The next Scan finds what a crash left of it.
func (c *Cleaner) remove(path string) error {
	aside := filepath.Join(filepath.Dir(path), trashPrefix+rand.Text())
	c.mu.Lock()
	if c.pinCounts[path] > 0 || slices.Contains(c.unpinned, path) {
		c.mu.Unlock()
		return nil
	}
	err := os.Rename(path, aside)
	if err == nil && !c.dir.IsAttempt(path) {
		_ = os.Remove(c.dir.marker(path)) // A log may have none.
		_ = os.Remove(c.dir.ownerLink(path))
		_ = os.Remove(c.dir.InputsNote(path))
	}
	c.mu.Unlock()
	if diskspace.IsFull(err) && c.listOf(path) == &c.outputs {
		// A full disk may have no room for a new name. Keys are not used again.
		aside = path
		err = nil
	}
	if err != nil {
		return err
	}
	return RemoveAll(aside)
}

func (c *Cleaner) warnUnlessGone(err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		c.warn(err)
	}
}
