package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/agent/reexec"
	"github.com/billet-sched/billet/internal/agent/workdir"
)

// Client starts and stops attempts through the supervisor of one data
// directory, and replaces a supervisor that dies. Its methods are safe for
// concurrent use. Start, Stop and Forget queue their work and never block.
type Client struct {
	dir     workdir.Layout
	policy  sandbox.Policy
	updates *queue[Status]
	closing chan struct{}
	once    sync.Once
	done    chan struct{}
	// err is set before done closes.
	err error
	// calls maps the id of each sessionCall to the channel for its answer.
	calls sync.Map

	mu       sync.Mutex
	commands *queue[command]
	// retired is nil unless a retired supervisor runs attempts.
	retired *retiredSupervisor
	live    map[string]*liveAttempt
	// followers has the time at which each follower's lease expires.
	followers map[followerKey]time.Time
	pid       int
	// logs and deadline are what a new supervisor must be told before any start.
	logs     map[string]*openLog
	deadline Deadline
}

// liveAttempt is what a Client must repeat to a new supervisor, and what its readers wait on.
type liveAttempt struct {
	// spec is kept until a supervisor has shown that it knows the attempt.
	spec             *Spec
	log              string
	stopping, killed bool
	readers
}

// Open attaches to the supervisor of dir, starting one if need be. It returns
// every attempt that has not been forgotten, running or ended. Since the machine
// last started, no other key has run unless it was forgotten.
//
// Attempts that start from now on run in sandboxes, unless the policy's mode is off. Only one Client at a time may have dir open.
func Open(dir string, policy sandbox.Policy) (*Client, []Status, error) {
	if _, err := reexec.Binary(); err != nil {
		return nil, nil, err
	}
	abs, err := filepath.Abs(dir)
	if err != nil {
		return nil, nil, err
	}
	c := &Client{
		dir:       workdir.Layout(abs),
		policy:    policy,
		updates:   newQueue[Status](),
		closing:   make(chan struct{}),
		done:      make(chan struct{}),
		live:      map[string]*liveAttempt{},
		logs:      map[string]*openLog{},
		followers: map[followerKey]time.Time{},
	}
	if err := c.dir.Create(); err != nil {
		return nil, nil, fmt.Errorf("prepare the data directory: %w", err)
	}
	s, err := attachAll(c.dir, policy.Mode)
	if err != nil {
		return nil, nil, err
	}
	c.resync(s)
	known := c.updates.take()
	go func() {
		defer close(c.done)
		c.err = c.run(s)
	}()
	return c, known, nil
}

// Start runs an attempt. For a key that has been started before it runs
// nothing, and Updates reports the earlier attempt.
func (c *Client) Start(spec Spec) error {
	if err := workdir.CheckName(spec.Key); err != nil {
		return err
	}
	if len(spec.Command) == 0 && spec.Root == nil {
		return errors.New("it has no command")
	}
	spec.KillGrace = cmp.Or(spec.KillGrace, DefaultKillGrace)
	spec.OutputLimit = cmp.Or(spec.OutputLimit, DefaultOutputLimit)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.live[spec.Key] == nil {
		c.live[spec.Key] = &liveAttempt{spec: &spec, log: spec.Log, readers: newReaders()}
		c.put(command{Start: &spec})
	}
	return nil
}

// Stop sends an attempt SIGTERM, and SIGKILL after its grace. It does nothing
// for one that is unknown or has ended.
func (c *Client) Stop(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stop(key)
}

// StopAll stops every attempt that has not ended.
func (c *Client) StopAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range c.live {
		c.stop(key)
	}
}

func (c *Client) stop(key string) {
	if a := c.live[key]; a != nil && !a.stopping {
		a.stopping = true
		c.put(command{Stop: key})
	}
}

// Kill ends an attempt without a grace, even one that is being stopped.
func (c *Client) Kill(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if a := c.live[key]; a != nil {
		a.killed = true
		c.put(command{Kill: key})
	}
}

// Forget says that an ended attempt's result is safe elsewhere, so Open need not
// return it again. Its directory and output stay, for a workdir.Cleaner.
func (c *Client) Forget(key string) { c.send(command{Forget: key}) }

// Ready receives when Updates may have something.
func (c *Client) Ready() <-chan struct{} { return c.updates.ready }

// Updates returns the changes since the last call, oldest first. A status may be
// repeated, and an end may come without the start before it.
func (c *Client) Updates() []Status { return c.updates.take() }

// Live counts the attempts whose end has not yet been added to Updates.
func (c *Client) Live() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.live)
}

// Dir returns the data directory.
func (c *Client) Dir() workdir.Layout { return c.dir }

// InUse reports whether the key is live, an open log, or has a result that is not forgotten.
func (c *Client) InUse(key string) bool {
	_, live := c.changes(key)
	_, err := os.Lstat(c.dir.Record(key))
	return live || !errors.Is(err, fs.ErrNotExist)
}

// HasResult reports whether a forgotten attempt's directory holds the record of its end.
func (c *Client) HasResult(key string) bool {
	info, err := os.Lstat(c.dir.Result(key))
	return err == nil && info.Mode().IsRegular() && readRecord(c.dir.Result(key), key).Over()
}

// Tried reports whether a supervisor may have begun to start the key.
func (c *Client) Tried(key string) bool {
	_, err := os.Lstat(c.dir.Attempt(key))
	return !errors.Is(err, fs.ErrNotExist)
}

// SupervisorPID returns the process id of the current supervisor.
func (c *Client) SupervisorPID() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pid
}

// Done closes after Close, or when no supervisor can be started any more. Close
// then returns the cause.
func (c *Client) Done() <-chan struct{} { return c.done }

// Close delivers the queued work and detaches. Attempts keep running. If there
// are none, it also waits for the supervisor to exit.
func (c *Client) Close() error {
	c.once.Do(func() { close(c.closing) })
	<-c.done
	return c.err
}

func (c *Client) send(cmd command) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.put(cmd)
}
