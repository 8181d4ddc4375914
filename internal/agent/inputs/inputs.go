// Package inputs puts the inputs of attempts and replicas in their directories.
//
// It fetches chunks through a cache (chunks.go), and merges the inputs into one listing (plan.go).
// An attempt gets a copy of that, or an overlay on cached layers (layers.go). Large copies go when
// it has ended (spent.go). A replica's directory is brought up to date in place (install.go).
//
// Nothing in the cache is synced. A chunk is checked against its digest whenever it is used,
// and a layer is offered only by the process that built it.
package inputs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/agent/cache"
	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// Store is the pool's store, as a host reads it. Its methods do their own retrying.
type Store interface {
	Get(ctx context.Context, scope protocol.FileScope, manifest, chunk protocol.Digest) ([]byte, error)
	Outputs(ctx context.Context, key, task string) ([]protocol.TaskOutputs, error)
}

// Config sets up a Fetcher.
type Config struct {
	Dir   workdir.Layout
	Store Store
	// CacheSize is how many bytes stay cached while nothing uses them.
	CacheSize int64
	// NoOverlay gives every attempt a copy.
	NoOverlay bool
	// MakeRoom asks for old directories to be removed.
	MakeRoom func(diskspace.Amount)
	Log      zerolog.Logger
}

// Request names the inputs of one attempt or replica.
type Request struct {
	Key, Owner string
	// User is who the files are for, or nil for the agent's own user.
	User     *taskuser.User
	Inputs   []api.Input
	Progress files.Progress
}

// Fetcher is safe for concurrent use.
type Fetcher struct {
	Config
	// FreeImages, if set before the first request, empties the other cache on the disk.
	FreeImages func(diskspace.Amount)

	cache *cache.Cache
	// opened closes once the cache lists what earlier agents left.
	opened chan struct{}
	// adopted has the layers that attempts were using when the agent started.
	adopted map[string]bool
	// canOverlay and canClone each find out once what the host can do.
	canOverlay, canClone func() bool
	mountFailed          atomic.Bool

	// removing is held while the copies of spent attempts are removed.
	removing sync.Mutex

	mu sync.Mutex
	// held has what each key keeps in the cache until Release.
	held map[string]*cache.Hold
	// hasCopies has the attempts that may have a note of their copies, until Forget moves them to spent.
	hasCopies map[string]bool
	spent     []string
	// bases has the latest whole layers, newest first.
	bases []*base
	// reserved is the room that transfers in progress are going to take.
	reserved diskspace.Amount
}

// New returns a Fetcher, which does nothing until Run. known has the keys of the attempts
// that the supervisor has. What they use is kept until Forget.
func New(cfg Config, known []string) *Fetcher {
	f := &Fetcher{Config: cfg, opened: make(chan struct{}), adopted: map[string]bool{}, held: map[string]*cache.Hold{}}
	f.hasCopies = map[string]bool{}
	f.cache = cache.New(cfg.CacheSize, func(err error) { f.Log.Warn().Err(err).Msg("cannot remove cached inputs") })
	f.canOverlay = sync.OnceValue(f.probeOverlay)
	f.canClone = sync.OnceValue(f.probeClone)
	for _, key := range known {
		f.holdLayersOf(key)
		f.hasCopies[key] = true
	}
	return f
}

// Run keeps the cache until ctx ends. abandoned has directories that it is to remove.
func (f *Fetcher) Run(ctx context.Context, abandoned []string) {
	abandoned = append(abandoned, f.listOldLayers(ctx)...)
	f.listOldChunks(ctx)
	close(f.opened)
	for _, dir := range abandoned {
		if ctx.Err() == nil {
			f.remove(dir)
		}
	}
	f.cache.Run(ctx)
}

func (f *Fetcher) remove(dir string) {
	if err := workdir.RemoveAll(dir); err != nil {
		f.Log.Warn().Err(err).Msg("cannot remove an old directory")
	}
}

// Free removes cached inputs that are not in use, for a disk that is short.
func (f *Fetcher) Free(amount diskspace.Amount) { f.cache.Free(amount) }

// keep has a hold last until the key is released, in place of any earlier one.
func (f *Fetcher) keep(key string, hold *cache.Hold) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if earlier := f.held[key]; earlier != nil {
		earlier.Release()
	}
	delete(f.held, key)
	if hold != nil {
		f.held[key] = hold
	}
}

// Release lets the cache remove what an attempt or a replica was using. It does no I/O.
func (f *Fetcher) Release(key string) { f.keep(key, nil) }

// Stage prepares the directory of an attempt, for the supervisor to claim. The caller must call Forget in the end.
func (f *Fetcher) Stage(ctx context.Context, r Request) error {
	err := f.transfer(ctx, r, (*transfer).stage)
	if err != nil {
		f.Release(r.Key)
		_ = f.Dir.Unstage(r.Key) // The next agent tries again.
	}
	return err
}

// transfer is one try at fetching a request's inputs.
type transfer struct {
	*Fetcher
	Request
	// chunks holds the chunks that it has used, so that attempts that start together share them.
	chunks *cache.Hold
	// verify means that chunks are checked as they are read, and damaged ones fetched again.
	verify bool
	// bypass means that the disk has no room to cache the chunks.
	bypass bool
	// largeLayer means that attempts will read a layer and not its chunks, which are too many to keep in memory as well.
	largeLayer bool
	parts      []*part
	// loaded is nil until the manifests have been read.
	loaded plan
}

// transfer calls do, and once more if a chunk was damaged. Checking each beforehand would double the work.
func (f *Fetcher) transfer(ctx context.Context, r Request, do func(*transfer, context.Context) error) (err error) {
	select {
	case <-f.opened:
	case <-ctx.Done():
		return ctx.Err()
	}
	chunks := f.cache.Hold()
	defer chunks.Release()
	for _, verify := range []bool{false, true} {
		t := &transfer{Fetcher: f, Request: r, chunks: chunks, verify: verify}
		if err := t.resolve(ctx); err != nil {
			return err
		}
		err = do(t, ctx)
		if !errors.Is(err, files.ErrCorrupt) {
			break
		}
	}
	return err
}

func (t *transfer) stage(ctx context.Context) error {
	work, err := t.Dir.Stage(t.Key)
	if err != nil {
		return err
	}
	if !t.NoOverlay && !t.mountFailed.Load() && t.canOverlay() {
		if err := t.stageOverlay(ctx); !errors.Is(err, errSmall) {
			return err
		}
	}
	return t.stageCopy(ctx, work)
}

// newDirectory makes a directory with a new name in a part of the cache.
func (f *Fetcher) newDirectory(in string) (string, error) {
	in = filepath.Join(f.Dir.Cache(), in)
	if err := os.MkdirAll(in, 0o700); err != nil {
		return "", err
	}
	return os.MkdirTemp(in, "")
}

// HostFault reports whether a failure is down to this host, so that another may succeed.
func HostFault(err error) bool {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		// These are for names that the file system cannot hold, or cannot tell apart.
		return !slices.Contains([]syscall.Errno{syscall.ENAMETOOLONG, syscall.EILSEQ, syscall.EINVAL, syscall.EEXIST, syscall.EFBIG}, errno)
	}
	return errors.Is(err, errNoRoomNow)
}

// ofTask says which task's outputs an error is about.
func ofTask(task string, err error) error {
	if err == nil || task == "" {
		return err
	}
	return fmt.Errorf("the outputs of %s: %w", task, err)
}
