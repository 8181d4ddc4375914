package supervisor

import (
	"bufio"
	"bytes"
	"errors"
	"io/fs"
	"log"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/billet-sched/billet/internal/platform/fsync"
	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol/codec"
)

// firstAgentWait bounds the wait for the agent that started this supervisor.
const firstAgentWait = 10 * time.Second

// startHold is how long the news of a task's start waits for its end, or for any other
// news. A short task then costs the pool one stored report and one commit, in place of two.
const startHold = 10 * time.Millisecond

// launchers is how many attempts are launched at once.
const launchers = 8

// supervisor keeps the table of attempts and serves it to one agent at a time.
type supervisor struct {
	dir     layout
	boot    string
	reaper  *reaper
	cgroups *confinement
	disk    *diskGuard
	// launching bounds concurrent launches, each of which occupies a thread.
	launching chan struct{}
	ended     chan struct{}
	// refenced wakes the goroutine that enforces fences.
	refenced chan struct{}
	// logs belongs to the goroutine that obeys commands.
	logs map[string]*outputLog

	mu       sync.Mutex
	attempts map[string]*attempt
	running  int
	fence    Fence
	// fenced holds the running attempts that have a term, with the fence of each.
	fenced map[*attempt]Fence
	// agent is nil while none is attached. The next one catches up from hello.
	agent *mailbox[notice]
}

// attempt is an entry of the supervisor's table.
type attempt struct {
	status Status
	stop   chan struct{}
	// kill carries the reason.
	kill chan string
	// output is nil if it is thrown away, or another supervisor ran the attempt.
	output *outputLog
	// record is its open file, or nil. It belongs to the goroutine that publishes the attempt.
	record *os.File
}

func newSupervisor(dir layout) *supervisor {
	reaper := startReaper()
	return &supervisor{
		dir:       dir,
		boot:      BootID(),
		reaper:    reaper,
		cgroups:   newConfinement(reaper),
		disk:      newDiskGuard(dir),
		launching: make(chan struct{}, launchers),
		ended:     make(chan struct{}, 1),
		refenced:  make(chan struct{}, 1),
		attempts:  map[string]*attempt{},
		logs:      map[string]*outputLog{},
		fenced:    map[*attempt]Fence{},
	}
}

// run returns once no agent is attached and nothing runs. Agents are served
// strictly in turn, so every command that a dead agent managed to send is in
// the table before its successor is told what the table holds.
func (s *supervisor) run(listener net.Listener) {
	agents := make(chan net.Conn)
	go accept(listener, agents)
	go s.enforceFences()
	go s.disk.run()
	select {
	case conn := <-agents:
		s.serve(conn)
	case <-time.After(firstAgentWait):
	}
	for !s.idle() {
		select {
		case conn := <-agents:
			s.serve(conn)
		case <-s.ended:
		}
	}
}

func accept(listener net.Listener, agents chan<- net.Conn) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			// Descriptors have run out, and come back as tasks end.
			time.Sleep(100 * time.Millisecond)
			continue
		}
		agents <- conn
	}
}

func (s *supervisor) idle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running == 0
}

func (s *supervisor) serve(conn net.Conn) {
	// A retired supervisor may have left records since the last look.
	logFailure(s.recoverAttempts())
	s.renewHolds(0)
	defer s.renewHolds(agentAbsence)

	notices := newMailbox[notice]()
	greeting := hello{Version: protocolVersion, Revision: revision, PID: os.Getpid()}
	s.mu.Lock()
	for _, a := range s.attempts {
		greeting.Attempts = append(greeting.Attempts, a.status)
	}
	s.agent = notices
	s.mu.Unlock()

	var writer sync.WaitGroup
	detached := make(chan struct{})
	writer.Go(func() {
		if codec.WriteFrame(conn, greeting) == nil {
			notices.forward(conn, detached)
		}
	})
	for in := bufio.NewReader(conn); ; {
		var commands []command
		if codec.ReadFrame(in, new(bytes.Buffer), &commands) != nil {
			break
		}
		for _, c := range commands {
			s.obey(c)
		}
	}

	s.mu.Lock()
	s.agent = nil
	s.mu.Unlock()
	close(detached)
	_ = conn.Close()
	writer.Wait()
}

func (s *supervisor) obey(c command) {
	switch {
	case c.Start != nil:
		s.start(*c.Start)
	case c.Stop != "":
		if a := s.find(c.Stop); a != nil {
			wakeup.Poke(a.stop)
		}
	case c.Forget != "":
		s.forget(c.Forget)
	case c.Kill != "":
		if a := s.find(c.Kill); a != nil {
			a.killFor("stopped")
		}
	case c.Fence != nil:
		s.setFence(*c.Fence)
	case c.Tag != nil:
		s.retag(c.Retag, *c.Tag)
	case c.OpenLog != "":
		s.openLog(c.OpenLog, c.Limit)
	case c.CloseLog != "":
		s.closeLog(c.CloseLog)
	case c.Watch != "":
		if output := s.findOutput(c.Watch); output != nil {
			output.watch(c.Seen)
		}
	case c.Hold != nil:
		if a := s.find(c.Hold.Key); a != nil && a.output != nil {
			a.output.hold(*c.Hold)
		}
	}
}

func (s *supervisor) find(key string) *attempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.attempts[key]
}

func (s *supervisor) start(spec Spec) {
	output := s.logs[spec.Log]
	switch {
	case spec.Dir == "":
		output = newOutputLog(s.dir.attempt(spec.Key), spec.OutputLimit, s.grew(spec.Key))
		output.hold(Hold{Follower: awaitedFollower, For: spec.FollowerWait})
	case output != nil:
		logFailure(output.resume())
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if a, known := s.attempts[spec.Key]; known {
		s.announce(a.status)
		return
	}
	a := s.add(Status{Key: spec.Key})
	s.tag(a, spec.Tag)
	a.output = output
	go func() { s.publish(a, s.execute(a, spec)) }()
}

// grew returns what tells the agent of new output under a key.
func (s *supervisor) grew(key string) func() {
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.agent != nil {
			s.agent.put(notice{Grew: key})
		}
	}
}

// add enters an attempt in the table. The caller holds mu.
func (s *supervisor) add(status Status) *attempt {
	a := &attempt{status: status, stop: make(chan struct{}, 1), kill: make(chan string, 1)}
	s.attempts[status.Key] = a
	if !status.Over() {
		s.running++
	}
	return a
}

// announce tells the agent, if there is one. The caller holds mu.
func (s *supervisor) announce(status Status) {
	if s.agent != nil {
		s.agent.put(notice{Status: &status})
	}
}

// publish stores a change and then announces it, so that no successor can know
// less than the agent does.
func (s *supervisor) publish(a *attempt, r record) {
	s.mu.Lock()
	r.Note = a.status.Note
	s.mu.Unlock()
	if err := s.store(a, r); err != nil {
		log.Printf("record %s: %v", r.Key, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// The note may have been changed during the write.
	r.Note = a.status.Note
	a.status = r.Status
	if task := len(r.Note) == 0; task && !r.Over() && s.agent != nil {
		s.agent.putLater(notice{Status: &r.Status}, startHold)
		return
	}
	s.announce(r.Status)
	if r.Over() {
		delete(s.fenced, a)
		s.running--
		wakeup.Poke(s.ended)
	}
}

func (s *supervisor) store(a *attempt, r record) error {
	switch {
	case a.record == nil:
		return r.appendTo(s.dir.record(r.Key))
	case r.Over():
		return errors.Join(r.write(a.record), a.record.Close())
	}
	return r.write(a.record)
}

func (s *supervisor) forget(key string) {
	s.mu.Lock()
	a := s.attempts[key]
	over := a != nil && a.status.Over()
	if over {
		delete(s.attempts, key)
	}
	s.mu.Unlock()
	if over && syscall.Rename(s.dir.record(key), s.dir.result(key)) != nil {
		// The attempt has no directory to keep its result in.
		_ = os.Remove(s.dir.record(key))
	}
}

// syncResults makes the results that no agent has collected safe from a power cut.
func (s *supervisor) syncResults() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.attempts) == 0 {
		return nil
	}
	var errs []error
	for key := range s.attempts {
		if err := fsync.Path(s.dir.record(key)); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(append(errs, fsync.Path(s.dir.records()))...)
}
