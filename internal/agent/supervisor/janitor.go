package supervisor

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
)

const (
	// sweepEvery is how often a Janitor looks for directories that have grown too old, and at the disk.
	sweepEvery = guardEvery
	// trashPrefix begins the name of a directory that is being removed.
	trashPrefix = ".removing-"
)

// Retention says how long directories stay once nothing holds them. Zero is no limit.
type Retention struct {
	// Age, Count and Bytes bound attempts' directories and replicas' logs, taken together.
	Age   time.Duration
	Count int
	Bytes int64
	// PartitionAge alone bounds the directories of partitions, which hold a service's data.
	PartitionAge time.Duration
}

// Janitor removes the directories that its Retention does not keep, or whose room the disk
// needs, oldest first, and only those that a supervisor made.
// Hold and Release do no I/O, and are safe for concurrent use.
type Janitor struct {
	runner *Runner
	keep   Retention
	warn   func(error)

	mu sync.Mutex
	// holds has the directories of each key, and holders counts the keys of each directory.
	holds    map[string][]string
	holders  map[string]int
	released *mailbox[string]

	// The rest belongs to Run. The lists hold *leftover, oldest first.
	outputs, partitions list.List
	listed              map[string]*list.Element
	bytes               int64
	trend               diskTrend
}

// leftover is a directory that nothing held when it was listed.
type leftover struct {
	path string
	// since has a monotonic reading, so a step of the clock ages nothing.
	since time.Time
	bytes int64
	// used is what it takes on the disk, and work the part in its working directory. They are
	// measured only when the disk is short.
	used, work diskspace.Amount
}

// NewJanitor returns a Janitor that holds nothing. Hold all that is in use before Run.
func NewJanitor(r *Runner, keep Retention, warn func(error)) *Janitor {
	return &Janitor{
		runner: r, keep: keep, warn: warn, released: newMailbox[string](),
		holds: map[string][]string{}, holders: map[string]int{}, listed: map[string]*list.Element{},
	}
}

// HoldAttempt keeps an attempt's directory until Release. It must come before Start.
func (j *Janitor) HoldAttempt(key string) {
	if CheckName(key) == nil {
		j.hold(key, j.runner.dir.attempt(key))
	}
}

// HoldReplica keeps a replica's log and its partition's directory until Release.
func (j *Janitor) HoldReplica(key, service string, partition int) {
	if CheckName(key) == nil && CheckName(service) == nil {
		j.hold(key, j.runner.dir.sharedLog(key), j.runner.dir.partition(service, partition))
	}
}

func (j *Janitor) hold(key string, paths ...string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, path := range paths {
		if !slices.Contains(j.holds[key], path) {
			j.holds[key] = append(j.holds[key], path)
			j.holders[path]++
		}
	}
}

// Release starts the retention of what the key held.
func (j *Janitor) Release(key string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, path := range j.holds[key] {
		if j.holders[path]--; j.holders[path] == 0 {
			delete(j.holders, path)
			j.released.put(path)
		}
	}
	delete(j.holds, key)
}

// Run works until ctx ends.
func (j *Janitor) Run(ctx context.Context) {
	j.survey(ctx)
	tick := time.NewTicker(sweepEvery)
	defer tick.Stop()
	for ctx.Err() == nil {
		j.sweep(ctx)
		select {
		case <-ctx.Done():
		case <-tick.C:
			j.relieve(ctx)
		case <-j.released.ready:
		}
	}
	j.takeReleased()
}

// survey lists what earlier agents left, which only the wall clock can date.
func (j *Janitor) survey(ctx context.Context) {
	var found []leftover
	now, dir := time.Now(), j.runner.dir
	for _, pattern := range []string{"tasks/*", "replicas/*", "services/*/*"} {
		names, _ := fs.Glob(os.DirFS(string(dir)), pattern)
		for _, name := range names {
			switch info, err := os.Lstat(dir.path(name)); {
			case err != nil || !info.IsDir() || ctx.Err() != nil:
			case trashName.MatchString(info.Name()):
				j.check(removeAll(dir.path(name)))
			case dir.made(dir.path(name)):
				found = append(found, leftover{path: dir.path(name), since: now.Add(-max(now.Sub(info.ModTime()), 0))})
			}
		}
	}
	slices.SortFunc(found, func(a, b leftover) int { return a.since.Compare(b.since) })
	for _, l := range found {
		j.mu.Lock()
		held := j.holders[l.path] > 0
		j.mu.Unlock()
		if !held && ctx.Err() == nil {
			j.enlist(l.path, l.since)
		}
	}
}

func (j *Janitor) takeReleased() {
	for _, path := range j.released.take() {
		// An attempt's key is the pool's own choice, but a partition's directory may be a user's.
		if dir := j.runner.dir; !dir.isAttempt(path) && !dir.made(path) {
			continue
		}
		// This dates it for the next agent, and fails for an attempt that never had a directory.
		if now := time.Now(); os.Chtimes(path, now, now) == nil {
			j.enlist(path, now)
		}
	}
}

func (j *Janitor) listOf(path string) *list.List {
	if strings.HasPrefix(path, j.runner.dir.path("services")+"/") {
		return &j.partitions
	}
	return &j.outputs
}

func (j *Janitor) enlist(path string, since time.Time) {
	j.delist(path)
	l, into := &leftover{path: path, since: since}, j.listOf(path)
	if j.keep.Bytes > 0 && into == &j.outputs {
		l.bytes = sizeOf(path)
	}
	j.listed[path] = into.PushBack(l)
	j.bytes += l.bytes
}

func (j *Janitor) delist(path string) {
	if e := j.listed[path]; e != nil {
		j.bytes -= j.listOf(path).Remove(e).(*leftover).bytes
		delete(j.listed, path)
	}
}

// due returns a directory that is past its retention, or "".
func (j *Janitor) due() string {
	older := func(e *list.Element, age time.Duration) bool {
		return age > 0 && time.Since(e.Value.(*leftover).since) > age
	}
	full := j.keep.Count > 0 && j.outputs.Len() > j.keep.Count || j.keep.Bytes > 0 && j.bytes > j.keep.Bytes
	if e := j.outputs.Front(); e != nil && (full || older(e, j.keep.Age)) {
		return e.Value.(*leftover).path
	}
	if e := j.partitions.Front(); e != nil && older(e, j.keep.PartitionAge) {
		return e.Value.(*leftover).path
	}
	return ""
}

func (j *Janitor) sweep(ctx context.Context) {
	j.takeReleased()
	j.removeEach(ctx, func(yield func(string) bool) {
		for path := j.due(); path != "" && yield(path); {
			path = j.due()
		}
	})
}

// removeEach takes directories off the lists and removes them. One that is in use goes to the back instead.
func (j *Janitor) removeEach(ctx context.Context, paths iter.Seq[string]) {
	followed := j.runner.followedKeys()
	mounts := sync.OnceValue(func() []string { return j.runner.dir.mounts(machine.MountPoints()) })
	var later []string
	// As many as make directories, or on a busy machine they would pile up.
	var removals errgroup.Group
	removals.SetLimit(launchers)
	for path := range paths {
		if ctx.Err() != nil {
			break
		}
		j.delist(path)
		if key := filepath.Base(path); holdsMount(path, mounts()) || followed[key] || j.runner.uses(key) {
			later = append(later, path)
		} else {
			removals.Go(func() error { j.check(j.remove(path)); return nil })
		}
	}
	_ = removals.Wait()
	for _, path := range later {
		j.enlist(path, time.Now())
	}
}

// remove renames the directory first, so that it is either whole or gone for a reader,
// or for a replica that comes back. The next survey finds what a crash left of it.
func (j *Janitor) remove(path string) error {
	aside := filepath.Join(filepath.Dir(path), trashPrefix+rand.Text())
	j.mu.Lock()
	if j.holders[path] > 0 || j.released.has(func(p string) bool { return p == path }) {
		j.mu.Unlock()
		return nil
	}
	err := os.Rename(path, aside)
	if err == nil && !j.runner.dir.isAttempt(path) {
		_ = os.Remove(j.runner.dir.receipt(path)) // A log may have none.
		_ = os.Remove(j.runner.dir.ownerNote(path))
	}
	j.mu.Unlock()
	if diskspace.IsFull(err) && j.listOf(path) == &j.outputs {
		// A full disk may have no room for a new name. Keys are not used again.
		aside, err = path, nil
	}
	if err != nil {
		return err
	}
	return removeAll(aside)
}

func (j *Janitor) check(err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		j.warn(err)
	}
}
