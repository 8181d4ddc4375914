package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/tempdir"
	"github.com/billet-sched/billet/internal/platform/wakeup"
)

// closeTimeout bounds the wait for the inits, which cannot exit while a process hangs in the kernel.
const closeTimeout = 5 * time.Second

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
	// root is that of its first plan.
	root string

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

// Join admits an attempt to its owner's sandbox, which it makes if need be.
func (p *Pool) Join(r Request) (*Member, error) {
	// A second try is for an init that has died since the last attempt.
	for range 2 {
		s, err := p.choose(r)
		if err != nil {
			return nil, fmt.Errorf("make its sandbox: %w", err)
		}
		err = s.open()
		if err == nil && s.init.alive() {
			p.catchUp(s)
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

// choose returns a sandbox that the caller must release.
func (p *Pool) choose(r Request) (*sandbox, error) {
	var tempPart string
	if r.TempDir != "" {
		tempPart = tempdir.PartOf(r.TempDir)
	}
	p.planning.Lock()
	defer p.planning.Unlock()
	if err := p.updatePlan(r.TempDir); err != nil {
		return nil, err
	}
	latest := p.plan.Load()

	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.current[r.Owner]
	switch {
	case r.Beside != nil && p.all[r.Beside.sandbox] && r.Beside.sandbox.tempPart == tempPart:
		s = r.Beside.sandbox
	case s == nil || s.tempPart != tempPart:
		s = &sandbox{owner: r.Owner, dataDir: string(p.policy.DataDir), tempPart: tempPart, root: latest.root}
		s.open = sync.OnceValue(func() error { return p.open(s, latest, r.CgroupTree) })
		p.current[r.Owner] = s
		p.all[s] = true
		wakeup.Poke(p.wake)
	}
	s.users++
	s.lastUsed = time.Now()
	return s, nil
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
		if s.root != "" {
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
