package supervisor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

// Runner starts and stops attempts through the supervisor of one data
// directory, and replaces a supervisor that dies. Its methods are safe for
// concurrent use. Start, Stop and Forget queue their work and never block.
type Runner struct {
	dir     layout
	updates *mailbox[Status]
	closing chan struct{}
	once    sync.Once
	done    chan struct{}
	// err is set before done closes.
	err error

	mu       sync.Mutex
	commands *mailbox[command]
	// retiree is nil unless a retired supervisor runs attempts.
	retiree *retiree
	live    map[string]*liveAttempt
	// followers has the time at which each Hold lapses.
	followers map[followerOf]time.Time
	pid       int
	// logs and fence are what a new supervisor must be told before any start.
	logs  map[string]*openLog
	fence Fence
}

// liveAttempt is what a Runner must repeat to a new supervisor, and what its readers wait on.
type liveAttempt struct {
	// spec is kept until a supervisor has shown that it knows the attempt.
	spec             *Spec
	log              string
	stopping, killed bool
	readers
}

// readers is what those who follow some output wait on.
type readers struct {
	// changed closes, and is replaced, when they should look again.
	changed chan struct{}
}

func newReaders() readers { return readers{make(chan struct{})} }

// Open attaches to the supervisor of dir, starting one if need be. It returns
// every attempt that has not been forgotten, running or ended. Since the machine
// last started, no other key has run unless it was forgotten.
//
// Only one Runner at a time may have dir open.
func Open(dir string) (*Runner, []Status, error) {
	if !mainCalled {
		return nil, nil, errNoMain
	}
	abs, err := filepath.Abs(dir)
	if err != nil {
		return nil, nil, err
	}
	r := &Runner{
		dir:       layout(abs),
		updates:   newMailbox[Status](),
		closing:   make(chan struct{}),
		done:      make(chan struct{}),
		live:      map[string]*liveAttempt{},
		logs:      map[string]*openLog{},
		followers: map[followerOf]time.Time{},
	}
	if err := r.dir.create(); err != nil {
		return nil, nil, fmt.Errorf("prepare the data directory: %w", err)
	}
	s, err := attachAll(r.dir)
	if err != nil {
		return nil, nil, err
	}
	r.resume(s)
	known := r.updates.take()
	go func() {
		defer close(r.done)
		r.err = r.run(s)
	}()
	return r, known, nil
}

// Start runs an attempt. For a key that has been started before it runs
// nothing, and Updates reports the earlier attempt.
func (r *Runner) Start(spec Spec) error {
	if err := CheckName(spec.Key); err != nil {
		return err
	}
	if len(spec.Command) == 0 {
		return errors.New("it has no command")
	}
	spec.KillGrace = cmp.Or(spec.KillGrace, DefaultKillGrace)
	spec.OutputLimit = cmp.Or(spec.OutputLimit, DefaultOutputLimit)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.live[spec.Key] == nil {
		r.live[spec.Key] = &liveAttempt{spec: &spec, log: spec.Log, readers: newReaders()}
		r.put(command{Start: &spec})
	}
	return nil
}

// Stop sends an attempt SIGTERM, and SIGKILL after its grace. It does nothing
// for one that is unknown or has ended.
func (r *Runner) Stop(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stop(key)
}

// StopAll stops every attempt that has not ended.
func (r *Runner) StopAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key := range r.live {
		r.stop(key)
	}
}

func (r *Runner) stop(key string) {
	if a := r.live[key]; a != nil && !a.stopping {
		a.stopping = true
		r.put(command{Stop: key})
	}
}

// Kill ends an attempt without a grace, even one that is being stopped.
func (r *Runner) Kill(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a := r.live[key]; a != nil {
		a.killed = true
		r.put(command{Kill: key})
	}
}

// Forget says that an ended attempt's result is safe elsewhere, so Open need not
// return it again. Its directory and output stay, for a Janitor.
func (r *Runner) Forget(key string) { r.send(command{Forget: key}) }

// Ready receives when Updates may have something.
func (r *Runner) Ready() <-chan struct{} { return r.updates.ready }

// Updates returns the changes since the last call, oldest first. A status may be
// repeated, and an end may come without the start before it.
func (r *Runner) Updates() []Status { return r.updates.take() }

// Live counts the attempts whose end has not yet been added to Updates.
func (r *Runner) Live() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.live)
}

// WorkDir returns the directory in which the attempt runs.
func (r *Runner) WorkDir(key string) string { return r.dir.work(key) }

// DevicesFile returns where an agent may record which card each GPU device is.
func (r *Runner) DevicesFile() string { return r.dir.path("supervisor", "gpus") }

// Tried reports whether a supervisor may have begun to start the key.
func (r *Runner) Tried(key string) bool {
	_, err := os.Lstat(r.dir.attempt(key))
	return !errors.Is(err, fs.ErrNotExist)
}

// uses reports whether the key is live, an open log, or has a result that is not forgotten.
func (r *Runner) uses(key string) bool {
	_, live := r.changes(key)
	_, err := os.Lstat(r.dir.record(key))
	return live || !errors.Is(err, fs.ErrNotExist)
}

// SupervisorPID returns the process id of the current supervisor.
func (r *Runner) SupervisorPID() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pid
}

// Done closes after Close, or when no supervisor can be started any more. Close
// then returns the cause.
func (r *Runner) Done() <-chan struct{} { return r.done }

// Close delivers the queued work and detaches. Attempts keep running. If there
// are none, it also waits for the supervisor to exit.
func (r *Runner) Close() error {
	r.once.Do(func() { close(r.closing) })
	<-r.done
	return r.err
}

func (r *Runner) send(c command) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.put(c)
}

// changes returns a channel that closes at the next change of a live attempt or an open log.
func (r *Runner) changes(key string) (<-chan struct{}, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a := r.live[key]; a != nil {
		return a.changed, true
	}
	if l := r.logs[key]; l != nil {
		return l.changed, true
	}
	return nil, false
}

func (r *Runner) run(s supervisors) (err error) {
	for {
		r.exchangeAll(s)
		select {
		case <-r.closing:
			if r.Live() == 0 {
				return s.current.awaitExit(r.dir)
			}
			return nil
		default:
		}
		if s, err = attachAll(r.dir); err != nil {
			return fmt.Errorf("replace a dead supervisor: %w", err)
		}
		r.resume(s)
	}
}

// exchangeAll returns once the Runner is closing, a supervisor has died, or the retired one has
// finished. It then has let go of both.
func (r *Runner) exchangeAll(s supervisors) {
	ctx, hangUp := context.WithCancel(context.Background())
	var links sync.WaitGroup
	defer links.Wait()
	defer hangUp()
	links.Go(func() { r.exchange(ctx, hangUp, s.current, r.commands) })
	var finished <-chan struct{}
	if s.retired != nil {
		finished = r.retiree.finished
		links.Go(func() { r.exchange(ctx, hangUp, s.retired, r.retiree.commands) })
	}
	select {
	case <-ctx.Done():
	case <-r.closing:
	case <-finished:
	}
}

// exchange carries commands and notices until the supervisor hangs up, and calls hungUp then. A
// supervisor does that by dying, or once it has read the last command that was put before ctx ended.
func (r *Runner) exchange(ctx context.Context, hungUp func(), l *link, commands *mailbox[command]) {
	defer l.conn.Close()
	stop := context.AfterFunc(ctx, func() { _ = l.conn.SetDeadline(time.Now().Add(attachTimeout)) })
	defer stop()
	var reader sync.WaitGroup
	reader.Go(func() {
		defer hungUp()
		for {
			var notices []notice
			if codec.ReadFrame(l.in, new(bytes.Buffer), &notices) != nil {
				return
			}
			r.receive(notices)
		}
	})
	commands.forward(l.conn, ctx.Done())
	_ = l.conn.CloseWrite()
	reader.Wait()
}

func (r *Runner) receive(notices []notice) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, n := range notices {
		if n.Status != nil {
			r.observe(*n.Status)
		} else if a := r.live[n.Grew]; a != nil {
			a.wakeReaders()
		} else if l := r.logs[n.Grew]; l != nil {
			l.wakeReaders()
		}
	}
}

// observe takes in a status. The caller holds mu.
func (r *Runner) observe(status Status) {
	if r.retiree != nil && status.Over() {
		r.retiree.ended(status.Key)
	}
	switch a := r.live[status.Key]; {
	case a == nil && !status.Over():
		r.live[status.Key] = &liveAttempt{readers: newReaders()}
	case a == nil:
	case status.Over():
		a.wakeReaders()
		delete(r.live, status.Key)
	default:
		a.spec = nil
	}
	r.updates.put(status)
}

// resume brings the Runner and the supervisors that it has just met into agreement.
func (r *Runner) resume(s supervisors) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pid, r.commands, r.retiree = s.current.hello.PID, newMailbox[command](), nil
	attempts := s.current.hello.Attempts
	if s.retired != nil {
		r.retiree = newRetiree(s.retired.hello)
		attempts = slices.Concat(s.retired.hello.Attempts, attempts)
	}
	if r.fence.Term != "" {
		r.put(command{Fence: new(r.fence)})
	}
	for name, l := range r.logs {
		r.put(command{OpenLog: name, Limit: l.limit})
		l.wakeReaders()
	}
	known := make(map[string]bool, len(attempts))
	for _, status := range attempts {
		known[status.Key] = true
		r.observe(status)
	}
	for key, a := range r.live {
		switch {
		case a.spec != nil:
			r.put(command{Start: a.spec})
		case !known[key]:
			r.observe(Status{Key: key, Outcome: Lost, Ended: time.Now(), Reason: "its supervisor process died and left no record of it"})
			continue
		}
		if a.stopping {
			r.put(command{Stop: key})
		}
		if a.killed {
			r.put(command{Kill: key})
		}
		a.wakeReaders()
	}
}

func (a *readers) wakeReaders() {
	close(a.changed)
	a.changed = make(chan struct{})
}
