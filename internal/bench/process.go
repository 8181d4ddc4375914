package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rs/zerolog"
)

// stopTimeout is how long a child may take to stop before it is killed.
const stopTimeout = 30 * time.Second

// process is a scheduler in a child process: a worker, and perhaps a server.
type process struct {
	harness *harness
	name    string
	began   time.Time
	cmd     *exec.Cmd
	in      io.WriteCloser

	url, ended chan struct{}
	address    string
	roles      map[role]*milestone
	// stopping means that the child's exit is expected.
	stopping atomic.Bool

	asking  sync.Mutex
	answers chan Usage
}

// milestone is the first time that something happened. Read at once passed is closed.
type milestone struct {
	once   sync.Once
	passed chan struct{}
	at     time.Time
}

func (m *milestone) pass() {
	m.once.Do(func() {
		m.at = time.Now()
		close(m.passed)
	})
}

// startWorker adds a worker, in a process of its own, and does not wait for it.
func (r *harness) startWorker() (*process, error) {
	return r.start("worker", childConfig{Access: r.access})
}

func (r *harness) start(kind string, b childConfig) (*process, error) {
	if !mainCalled {
		return nil, errors.New("this program cannot run benchmarks: its main or TestMain must call bench.Main first")
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	n := &process{
		harness: r, name: fmt.Sprintf("%s-%d", kind, len(r.processes)+1), began: time.Now(),
		url: make(chan struct{}), ended: make(chan struct{}), answers: make(chan Usage, 1),
		roles: map[role]*milestone{following: {passed: make(chan struct{})}, writing: {passed: make(chan struct{})}},
		// In its own process group the child does not get Ctrl-C, so the harness can stop it in order.
		cmd: &exec.Cmd{Path: self, Args: []string{childName}, Stderr: os.Stderr, SysProcAttr: &syscall.SysProcAttr{Setpgid: true}},
	}
	b.tuning = r.tuning
	b.Pool = string(r.pool)
	b.Replicas = r.opts.Replicas
	b.LogLevel = cmp.Or(r.opts.LogLevel, zerolog.ErrorLevel.String())
	if r.opts.Profiles != "" {
		b.Profile = filepath.Join(r.opts.Profiles, n.name)
	}
	n.in, err = n.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := n.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := n.cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", n.name, err)
	}
	r.processes = append(r.processes, n)
	go n.listen(json.NewDecoder(out))
	return n, json.NewEncoder(n.in).Encode(b)
}

func (n *process) listen(out *json.Decoder) {
	defer close(n.ended)
	var failure error
	for message := (childMessage{}); out.Decode(&message) == nil; message = (childMessage{}) {
		switch {
		case message.URL != "":
			n.address = message.URL
			close(n.url)
		case message.Role != "":
			// A worker that writes has read the pool.
			n.roles[following].pass()
			n.roles[message.Role].pass()
		case message.Usage != nil:
			n.answers <- *message.Usage
		default:
			failure = errors.New(message.Error)
		}
	}
	failure = cmp.Or(failure, n.cmd.Wait(), errors.New("it was told to stop"))
	if !n.stopping.Load() {
		n.harness.fail(fmt.Errorf("%s ended: %w", n.name, failure))
	}
}

// await returns when the worker first took a role. One that writes counts as following.
func (n *process) await(r role) (time.Time, error) {
	if err := n.wait(n.roles[r].passed, string(r)); err != nil {
		return time.Time{}, err
	}
	return n.roles[r].at, nil
}

func (n *process) wait(until <-chan struct{}, doing string) error {
	select {
	case <-until:
		return nil
	case <-time.After(idleTimeout):
		return fmt.Errorf("%s is not %s after %s", n.name, doing, idleTimeout)
	case <-n.harness.ctx.Done():
		return context.Cause(n.harness.ctx)
	}
}

func (n *process) ask(r request) (Usage, error) {
	n.asking.Lock()
	defer n.asking.Unlock()
	_ = json.NewEncoder(n.in).Encode(r) // It fails only if the child has ended.
	select {
	case u := <-n.answers:
		return u, nil
	case <-n.ended:
		return Usage{}, cmp.Or(context.Cause(n.harness.ctx), fmt.Errorf("%s has ended", n.name))
	}
}

// kill ends the child as a crash would, and waits for that.
func (n *process) kill() {
	n.stopping.Store(true)
	_ = n.cmd.Process.Kill() // It may have ended.
	<-n.ended
}

// stop lets the child write its profiles and give up the lease, and waits for that.
func (n *process) stop() {
	n.stopping.Store(true)
	_ = n.in.Close() // It may have ended.
	select {
	case <-n.ended:
	case <-time.After(stopTimeout):
		n.kill()
	}
}

// ask sums the answers of the children that still run.
func (r *harness) ask(what request) (sum Usage, err error) {
	for _, n := range r.children() {
		if n.stopping.Load() {
			continue
		}
		u, err := n.ask(what)
		if err != nil {
			return Usage{}, err
		}
		sum = sum.plus(u)
	}
	return sum, nil
}

func (r *harness) children() []*process {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.processes
}
