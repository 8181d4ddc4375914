package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/tempdir"
	"github.com/billet-sched/billet/internal/platform/wakeup"
)

const (
	// tendEvery is how often sandboxes are swept, and protected against changes on the host.
	tendEvery = 2 * time.Second
	// sweepBatch is how many ended attempts have their sandbox swept sooner.
	sweepBatch = 32
	// A sandbox with no processes is closed after idleTime, or once maxIdle others have been used since.
	idleTime = 5 * time.Minute
	maxIdle  = 16
	// closeTimeout bounds the wait for the inits, which cannot exit while a process hangs in the kernel.
	closeTimeout = 5 * time.Second
)

// Pool has a supervisor's sandboxes. It is safe for concurrent use.
type Pool struct {
	mode    Mode
	start   Starter
	threads *threads
	files   fileLimit
	// mountChanges signals each change of the supervisor's mounts. See proc_pid_mounts(5).
	mountChanges int
	// wake asks for a sweep. closing ends the goroutine that tends the sandboxes.
	wake    chan struct{}
	closing chan struct{}

	// planning guards the fields below, and is taken before mu.
	planning sync.Mutex
	policy   Policy
	// plan is nil if it has to be made again. It may be read without planning.
	plan atomic.Pointer[plan]
	// tempRoot is the last root of temporary directories that the plan has met.
	tempRoot string

	mu sync.Mutex
	// current has the sandbox that takes each owner's next attempt. all also has those that were replaced.
	current map[string]*sandbox
	all     map[*sandbox]bool
}

// sandbox is one set of namespaces.
type sandbox struct {
	owner string
	// dataDir is the policy's, which may have links. tempPart is the owner's part of the temporary directories, or "".
	dataDir, tempPart string

	// open makes the fields below, once.
	open  func() error
	init  *initProcess
	ns    *namespaceFiles
	homes *homes

	// changing guards view, and is held for a sweep. view is nil until the sandbox is open.
	changing sync.Mutex
	view     *view
	// caughtUp is the last plan that an attempt has started under.
	caughtUp atomic.Pointer[plan]
	// ended counts the attempts that have left since the last sweep.
	ended atomic.Int32

	// The pool's mu guards these. users counts its members, and the calls that are at work on it.
	users    int
	lastUsed time.Time
}

// NewPool readies the calling process, which must have been started with the attributes of GrantRights.
// launches is how many attempts may be started at once. SetPolicy must come before Join.
func NewPool(mode Mode, launches int, start Starter) (*Pool, error) {
	if err := restrictProcess(); err != nil {
		return nil, err
	}
	// Two more threads are for sweeps, and for commands beside attempts.
	threads, err := startThreads(launches+2, mode)
	if err != nil {
		return nil, err
	}
	mountChanges, err := unix.Open("/proc/self/mounts", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, pathError("open", "/proc/self/mounts", err)
	}
	p := &Pool{
		mode:         mode,
		start:        start,
		threads:      threads,
		mountChanges: mountChanges,
		wake:         make(chan struct{}, 1),
		closing:      make(chan struct{}),
		current:      map[string]*sandbox{},
		all:          map[*sandbox]bool{},
	}
	go p.tend()
	return p, nil
}

// SetPolicy gives later attempts new sandboxes if the policy has changed. The old ones hide what it hides too.
func (p *Pool) SetPolicy(policy Policy) {
	p.planning.Lock()
	if !reflect.DeepEqual(policy, p.policy) {
		p.policy = policy
		p.mu.Lock()
		clear(p.current)
		p.mu.Unlock()
	}
	p.planning.Unlock()
	logFailure(p.followAll())
}

// Join admits an attempt to its owner's sandbox, which it makes if need be.
func (p *Pool) Join(r Request) (*Member, error) {
	// A second try is for an init that has died since the last attempt.
	for range 2 {
		s, latest, err := p.choose(r)
		if err != nil {
			return nil, fmt.Errorf("make its sandbox: %w", err)
		}
		err = s.open()
		if err == nil && s.init.alive() {
			p.catchUp(s, latest)
			return &Member{pool: p, sandbox: s, request: r}, nil
		}
		p.retire(s)
		p.release(s)
		if err != nil {
			return nil, fmt.Errorf("make its sandbox: %w", err)
		}
		r.Beside = nil
	}
	return nil, errors.New("make its sandbox: its init has died")
}

// choose returns a sandbox that the caller must release, and the latest plan.
func (p *Pool) choose(r Request) (*sandbox, *plan, error) {
	var tempPart string
	if r.TempDir != "" {
		tempPart = tempdir.PartOf(r.TempDir)
	}
	p.planning.Lock()
	defer p.planning.Unlock()
	if err := p.updatePlan(r.TempDir); err != nil {
		return nil, nil, err
	}
	latest := p.plan.Load()

	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.current[r.Owner]
	switch {
	case r.Beside != nil && p.all[r.Beside.sandbox] && r.Beside.sandbox.tempPart == tempPart:
		s = r.Beside.sandbox
	case s == nil || s.tempPart != tempPart:
		s = &sandbox{owner: r.Owner, dataDir: string(p.policy.DataDir), tempPart: tempPart}
		s.open = sync.OnceValue(func() error { return p.open(s, latest, r.CgroupTree) })
		p.current[r.Owner] = s
		p.all[s] = true
		wakeup.Poke(p.wake)
	}
	s.users++
	s.lastUsed = time.Now()
	return s, latest, nil
}

// updatePlan makes the plan again if the host has changed. The caller holds planning.
func (p *Pool) updatePlan(tempDir string) error {
	if root := tempdir.RootOf(tempDir); tempDir != "" && root != p.tempRoot {
		if err := p.replan(); err != nil {
			return err
		}
		// Nothing may be put in a new root that another owner's sandbox shows.
		if err := p.eachOpen(func(s *sandbox) error { return p.follow(s, p.plan.Load(), false) }); err != nil {
			return err
		}
		p.tempRoot = root
	}
	last := p.plan.Load()
	if hasEvent(p.mountChanges, unix.POLLPRI) || last == nil || slices.ContainsFunc(last.listings, listing.outdated) {
		return p.replan()
	}
	return nil
}

// replan keeps the plan if the new one is the same. The caller holds planning.
func (p *Pool) replan() error {
	if p.policy.DataDir == "" {
		return errors.New("the agent has not said what to hide")
	}
	made, err := makePlan(p.policy)
	if !reflect.DeepEqual(made, p.plan.Load()) {
		p.plan.Store(made)
	}
	return err
}

// catchUp shows an attempt that is about to start what has appeared on the host.
func (p *Pool) catchUp(s *sandbox, latest *plan) {
	if s.caughtUp.Load() == latest {
		return
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.caughtUp.Load() != latest {
		latest = cmp.Or(p.plan.Load(), latest)
		logFailure(p.follow(s, latest, true))
		s.caughtUp.Store(latest)
	}
}

// follow is for a caller that holds the sandbox's changing.
func (p *Pool) follow(s *sandbox, latest *plan, withListings bool) error {
	changes := findImports(s.view.plan, latest)
	defer changes.close()
	return p.threads.run(s.ns, func() error { return s.view.follow(latest, changes, withListings) })
}

func (p *Pool) open(s *sandbox, first *plan, cgroupTree string) (err error) {
	tempTree := noFile
	if s.tempPart != "" {
		tempTree, err = cloneTree(unix.AT_FDCWD, s.tempPart)
		if err != nil {
			return err
		}
		defer unix.Close(tempTree)
	}
	s.init, err = startInit(p.start)
	if err != nil {
		return err
	}
	s.ns, err = openNamespaces(s.init.pid)
	if err != nil {
		return err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	v := newView(first)
	err = p.threads.run(s.ns, func() (err error) {
		if unprivileged() {
			s.ns.root, err = changeRoot(first.pinned)
		}
		if err == nil {
			s.homes, err = v.build(s.tempPart, tempTree, cgroupTree)
		}
		return err
	})
	if err != nil {
		v.close()
		return err
	}
	s.view = v
	s.caughtUp.Store(first)
	return nil
}

// retire gives a sandbox no further attempts, but those beside its own.
func (p *Pool) retire(s *sandbox) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current[s.owner] == s {
		delete(p.current, s.owner)
	}
}

func (p *Pool) release(s *sandbox) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s.users--
}

// eachOpen calls do for every sandbox that is open, and holds its changing meanwhile.
func (p *Pool) eachOpen(do func(*sandbox) error) (err error) {
	p.mu.Lock()
	all := slices.Collect(maps.Keys(p.all))
	for _, s := range all {
		s.users++
	}
	p.mu.Unlock()
	for _, s := range all {
		s.changing.Lock()
		if s.view != nil {
			err = cmp.Or(err, do(s))
		}
		s.changing.Unlock()
		p.release(s)
	}
	return err
}

// followAll hides in every sandbox what has appeared on the host, or been replaced, since it was made.
func (p *Pool) followAll() error {
	p.planning.Lock()
	err := p.replan()
	p.planning.Unlock()
	if err != nil {
		return err
	}
	return p.eachOpen(func(s *sandbox) error { return p.follow(s, cmp.Or(p.plan.Load(), s.view.plan), false) })
}

// sweep is for a caller that holds the sandbox's changing.
func (p *Pool) sweep(s *sandbox) error {
	s.ended.Store(0)
	return p.threads.run(s.ns, s.homes.sweep)
}

func (p *Pool) sweepAll(atLeast int32) error {
	return p.eachOpen(func(s *sandbox) error {
		if s.ended.Load() < atLeast {
			return nil
		}
		return p.sweep(s)
	})
}

func (p *Pool) tend() {
	ticker := time.NewTicker(tendEvery)
	defer ticker.Stop()
	for {
		select {
		case <-p.closing:
			return
		case <-p.wake:
			logFailure(p.sweepAll(sweepBatch))
		case <-ticker.C:
			if p.count() > 0 {
				logFailure(cmp.Or(p.sweepAll(1), p.followAll()))
			}
		}
		p.closeIdle(time.Now())
	}
}

func (p *Pool) count() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.all)
}

// closeIdle spares a sandbox in which an attempt without a cgroup has left a daemon.
func (p *Pool) closeIdle(now time.Time) {
	p.mu.Lock()
	idle := slices.DeleteFunc(slices.Collect(maps.Keys(p.all)), func(s *sandbox) bool { return s.users > 0 })
	slices.SortFunc(idle, func(a, b *sandbox) int { return b.lastUsed.Compare(a.lastUsed) })
	var closing []*sandbox
	for newer, s := range idle {
		current := p.current[s.owner] == s
		wanted := current && newer < maxIdle && now.Sub(s.lastUsed) < idleTime && s.init.alive()
		if wanted || s.init != nil && s.init.alive() && !s.init.alone() {
			continue
		}
		if current {
			delete(p.current, s.owner)
		}
		delete(p.all, s)
		closing = append(closing, s)
	}
	p.mu.Unlock()
	for _, s := range closing {
		s.close()
	}
}

// close frees as much as open has made.
func (s *sandbox) close() {
	if s.view != nil {
		s.view.close()
		s.homes.close()
	}
	if s.ns != nil {
		s.ns.close()
	}
	if s.init != nil {
		s.init.end()
	}
}

// Close kills what is left in the sandboxes. They must have no members.
func (p *Pool) Close() {
	close(p.closing)
	var inits []*initProcess
	_ = p.eachOpen(func(s *sandbox) error {
		inits = append(inits, s.init)
		return unix.Shutdown(s.init.lifeline, unix.SHUT_WR)
	})
	giveUp := time.After(closeTimeout)
	for _, init := range inits {
		select {
		case <-init.exited:
		case <-giveUp:
			return
		}
	}
}

func logFailure(err error) {
	if err != nil {
		log.Printf("tend the sandboxes: %v", err)
	}
}
