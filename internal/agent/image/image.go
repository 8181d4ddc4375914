// Package image brings container images to a host, and keeps their layers under a limit on their size.
// Package remote talks to the registries, and package layer unpacks what they send.
//
// Layers are stored once for all owners, but a digest is no secret and a registry may lie. So an owner may use
// a cached layer or manifest only if its bytes were once fetched for that owner, or with no owner's login.
package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/agent/cache"
	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/image/layer"
	"github.com/billet-sched/billet/internal/agent/image/remote"
	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/internal/agent/workdir"
)

// maxUnpacking bounds the layers that a host unpacks at once, and so the memory for that.
const maxUnpacking = 4

// Config sets up a Store.
type Config struct {
	Dir        workdir.Layout
	Registries remote.Config
	// CacheSize is how many bytes stay cached while nothing uses them.
	CacheSize int64
	// FreeInputs empties the other cache on the disk, and MakeRoom asks for old directories to be removed.
	FreeInputs, MakeRoom func(diskspace.Amount)
	Log                  zerolog.Logger
}

// Request names the image of one attempt, replica or run.
type Request struct {
	Key, Owner string
	// Image is as the document has it. Digest is what the pool has pinned it to, and is empty for Resolve.
	Image, Digest string
	// Auth is the text of the owner's Docker config file, or empty.
	Auth string
	// User is nil if it runs as the agent does.
	User *taskuser.User
	// Array is set for the first attempt of a task in an array, and is that array's id.
	Array string
	// Watch, if set, is given a function that returns the request's progress.
	Watch func(func() Progress)
}

// Store is safe for concurrent use. An error from it wraps a syscall.Errno only if the host is at fault.
type Store struct {
	Config
	registries *remote.Client
	// cache has the manifests and the layers. blobs has the downloads, each only while a pull holds it.
	cache, blobs *cache.Cache
	// opened closes once the cache lists what earlier agents left.
	opened    chan struct{}
	unpacking chan struct{}
	running   sync.WaitGroup

	mu sync.Mutex
	// held has what each key keeps in the cache until Release.
	held map[string]*cache.Hold
	// jobs has the work in progress by what it is for.
	jobs     map[string]*job
	failures map[failureKey]failure
	accounts map[int]layer.Account
}

// New returns a Store, which does nothing until Run. What the known keys held under an earlier agent is kept until Release.
func New(cfg Config, known []string) *Store {
	warn := func(err error) { cfg.Log.Warn().Err(err).Msg("cannot remove part of an image") }
	s := &Store{
		Config:     cfg,
		registries: remote.New(cfg.Registries),
		cache:      cache.New(cfg.CacheSize, warn),
		blobs:      cache.New(0, warn),
		opened:     make(chan struct{}),
		unpacking:  make(chan struct{}, maxUnpacking),
		held:       map[string]*cache.Hold{},
		jobs:       map[string]*job{},
		failures:   map[failureKey]failure{},
		accounts:   map[int]layer.Account{},
	}
	s.cache.Remove = removeItem
	s.adopt(known)
	return s
}

// Run keeps the cache until ctx ends.
func (s *Store) Run(ctx context.Context) {
	abandoned := s.listItems()
	close(s.opened)
	s.running.Go(func() { s.blobs.Run(ctx) })
	for _, dir := range abandoned {
		if ctx.Err() == nil {
			s.remove(dir)
		}
	}
	s.cache.Run(ctx)
}

// Close waits for the work that cancelled requests have left. Run and all requests must have returned.
func (s *Store) Close() {
	s.running.Wait()
	s.registries.Close()
}

// Free removes images that are not in use, for a disk that is short.
func (s *Store) Free(amount diskspace.Amount) { s.cache.Free(amount) }

// Resolve returns the digest that the tag of an image stands for. It waits for a registry that is away.
func (s *Store) Resolve(ctx context.Context, r Request) (string, error) {
	repository, err := s.registries.Open(r.Image, r.Auth)
	if err != nil {
		return "", err
	}
	arrived := time.Now()
	for {
		j, err := s.await(ctx, r, nameOf("tag", r.Owner, r.Auth, r.Image), func(ctx context.Context, j *job) error {
			return j.persist(ctx, repository, func() (err error) {
				j.asked = time.Now()
				j.digest, err = repository.Resolve(ctx)
				return err
			})
		})
		if err != nil {
			return "", err
		}
		s.leave(j)
		// The answer to an earlier question may be from before the tag was pushed.
		if !j.asked.Before(arrived) {
			s.remember(r, j)
			return j.digest, j.err
		}
	}
}

// Pull makes an image ready, and keeps it until the key is released or pulls another. It waits for a
// registry that is away, and asks none for an image that is cached for this owner.
func (s *Store) Pull(ctx context.Context, r Request) (*driver.Image, error) {
	repository, err := s.registries.Open(r.Image, r.Auth)
	if err != nil {
		return nil, err
	}
	select {
	case <-s.opened:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	account := s.accountOf(r.User)
	j, err := s.await(ctx, r, nameOf("pull", r.Owner, r.Auth, r.Image, r.Digest, account), func(ctx context.Context, j *job) error {
		p := &pull{Store: s, job: j, repository: repository, owner: r.Owner, digest: r.Digest, account: account}
		return p.run(ctx)
	})
	if err != nil {
		return nil, err
	}
	defer s.leave(j)
	if j.err != nil {
		s.remember(r, j)
		return nil, j.err
	}
	return j.image, s.keep(r.Key, j.items)
}

// accountOf remembers its answers, so that a change to /etc/subuid waits for the next agent.
func (s *Store) accountOf(user *taskuser.User) layer.Account {
	uid := -1
	if user != nil {
		uid = user.UID
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	account, ok := s.accounts[uid]
	if !ok || user != nil && account.GID != user.GID {
		account = layer.AccountOf(user)
		s.accounts[uid] = account
	}
	return account
}

// usesFile lists the items that a key holds, for the next agent. It needs no sync, since nothing that uses them outlives the kernel.
func (s *Store) usesFile(key string) string { return filepath.Join(s.Dir.Images(), "uses", key) }

// keep has some items stay until the key is released, in place of its earlier ones.
func (s *Store) keep(key string, items []string) error {
	s.hold(key, items)
	write := func() error { return os.WriteFile(s.usesFile(key), []byte(strings.Join(items, "\n")), 0o600) }
	err := write()
	if errors.Is(err, fs.ErrNotExist) && os.MkdirAll(s.usesFile(""), 0o700) == nil {
		err = write()
	}
	if err != nil {
		return fmt.Errorf("note that it is in use: %w", err)
	}
	return nil
}

func (s *Store) hold(key string, items []string) {
	hold := s.cache.Hold()
	for _, name := range items {
		hold.Find(name)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if earlier := s.held[key]; earlier != nil {
		earlier.Release()
	}
	s.held[key] = hold
}

func (s *Store) adopt(known []string) {
	for _, key := range known {
		if items, err := os.ReadFile(s.usesFile(key)); err == nil {
			s.hold(key, strings.Fields(string(items)))
		}
	}
	entries, _ := os.ReadDir(s.usesFile(""))
	for _, entry := range entries {
		if s.held[entry.Name()] == nil {
			s.remove(s.usesFile(entry.Name()))
		}
	}
}

// Release lets the cache remove what a key was using.
func (s *Store) Release(key string) {
	s.mu.Lock()
	hold := s.held[key]
	delete(s.held, key)
	s.mu.Unlock()
	if hold != nil {
		s.remove(s.usesFile(key))
		hold.Release()
	}
}

func (s *Store) remove(path string) {
	if err := workdir.RemoveAll(path); err != nil {
		s.Log.Warn().Err(err).Msg("cannot remove part of an image")
	}
}
