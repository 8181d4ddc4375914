package inputs

import (
	"context"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/files"
)

// writeOptions are the optional parts of write.
type writeOptions struct {
	// provide is as in files.ExtractOptions.
	provide func(e *files.Entry, dir *os.Root, name string) (bool, error)
	// hidden has the paths that an overlay's layer hides.
	hidden []string
}

// write makes a plan's items in dir, where nothing but their own directories may be in their way.
func (t *transfer) write(ctx context.Context, dir string, p plan, options writeOptions) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	extract := files.ExtractOptions{Into: files.Empty, Owner: t.owner(), Provide: options.provide}

	// Parts share directories, so those get their modes and times only when all have been written.
	var directories files.Tree
	var total int64
	for _, it := range p {
		total += it.Size
		if it.Mode.IsDir() {
			directories.Entries = append(directories.Entries, it.Entry)
		}
	}
	for _, e := range directories.Entries {
		if err := root.MkdirAll(e.Path, 0o700); err != nil {
			return err
		}
	}
	if err := hide(dir, options.hidden); err != nil {
		return err
	}

	progress := meter{report: t.Progress, total: total}
	group, partCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelParts)
	for part, tree := range p.trees() {
		group.Go(func() error {
			options := extract
			options.Progress = progress.ofPart()
			return ofTask(part.task, tree.Extract(partCtx, root, t.getter(part), options))
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	awaitForks()
	return directories.Extract(ctx, root, nil, extract)
}

// awaitForks waits for the helpers that the agent is starting. Until it has executed its program, each
// has a copy of every open file, and a file that is open for writing cannot be executed.
func awaitForks() {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
}

func (r Request) owner() *files.Owner {
	if r.User == nil {
		return nil
	}
	return &files.Owner{UID: r.User.UID, GID: r.User.GID}
}

// meter adds up the progress of several goroutines.
type meter struct {
	mu          sync.Mutex
	done, total int64
	report      files.Progress
}

func (m *meter) add(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.done += bytes
	m.report(m.done, m.total)
}

func (m *meter) ofPart() files.Progress {
	var counted int64
	return func(done, _ int64) {
		m.add(done - counted)
		counted = done
	}
}
