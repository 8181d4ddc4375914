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

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/agent/driver/stdio"
	"github.com/billet-sched/billet/internal/agent/machine"
	"github.com/billet-sched/billet/internal/agent/output"
	"github.com/billet-sched/billet/internal/agent/tempdir"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/internal/platform/fsync"
	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol/codec"
)

// firstAgentTimeout bounds the wait for the agent that started this supervisor.
const firstAgentTimeout = 10 * time.Second

// startReportDelay is how long the event of a task's start waits for its end, or for any other
// event. A short task then costs the pool one stored report and one commit, in place of two.
const startReportDelay = 10 * time.Millisecond

// server is the state of the supervisor process. It keeps the table of attempts, and serves one agent at a time.
type server struct {
	dir  workdir.Layout
	boot string
	// id is its lockID.
	id     string
	driver driver.Driver
	disk   *workdir.Guard
	temp   *tempdir.Tree
	// firstRecovery removes the temporary directories of earlier supervisors.
	firstRecovery sync.Once
	// mode is that of the driver's sandboxes, and setPolicy tells it what they hide.
	mode      sandbox.Mode
	setPolicy func(sandbox.Policy)
	launches  launches
	ended     chan struct{}
	// deadlinesChanged wakes the goroutine that enforces deadlines.
	deadlinesChanged chan struct{}
	// logs belongs to the goroutine that handles commands.
	logs     map[string]*output.Log
	sessions sessions
	// diskLimits maps the name of a replica's log to its *workdir.DiskLimit.
	diskLimits sync.Map

	mu       sync.Mutex
	attempts map[string]*attempt
	running  int
	deadline Deadline
	// deadlines has the running attempts that have a term.
	deadlines map[*attempt]Deadline
	// agent is nil while none is attached. The next one catches up from hello.
	agent *queue[event]
}

func newServer(dir workdir.Layout, d driver.Driver) *server {
	return &server{
		dir:              dir,
		boot:             machine.BootID(),
		id:               lockID(),
		driver:           d,
		disk:             workdir.NewGuard(dir),
		temp:             tempdir.NewTree(dir),
		launches:         launches{groups: map[launchGroup]*launchSlots{}},
		ended:            make(chan struct{}, 1),
		deadlinesChanged: make(chan struct{}, 1),
		attempts:         map[string]*attempt{},
		logs:             map[string]*output.Log{},
		sessions:         sessions{execs: map[execKey]*execSession{}},
		deadlines:        map[*attempt]Deadline{},
	}
}

// run returns once no agent is attached and nothing runs. Agents are served
// strictly in turn, so every command that a dead agent managed to send is in
// the table before its successor is told what the table holds.
func (s *server) run(listener net.Listener) {
	agents := make(chan net.Conn)
	go accept(listener, agents)
	go s.enforceDeadlines()
	go s.disk.Run()
	select {
	case conn := <-agents:
		s.serve(conn)
	case <-time.After(firstAgentTimeout):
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

func (s *server) idle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running == 0
}

func (s *server) serve(conn net.Conn) {
	// A retired supervisor may have left records since the last look.
	if err := s.recoverAttempts(); err != nil {
		log.Print(err)
	}
	s.extendLeases(0)
	defer s.extendLeases(agentAbsence)
	s.sessions.excuse(0)
	defer s.sessions.excuse(agentAbsence)

	events := newQueue[event]()
	greeting := hello{Version: protocolVersion, Revision: revision, PID: os.Getpid(), Sandboxes: s.mode}
	s.mu.Lock()
	for _, a := range s.attempts {
		greeting.Attempts = append(greeting.Attempts, a.status)
	}
	s.agent = events
	s.mu.Unlock()

	var writer sync.WaitGroup
	detached := make(chan struct{})
	writer.Go(func() {
		if codec.WriteFrame(conn, greeting) == nil {
			events.forward(conn, detached)
		}
	})
	in := bufio.NewReader(conn)
	for {
		var commands []command
		if codec.ReadFrame(in, new(bytes.Buffer), &commands) != nil {
			break
		}
		for _, c := range commands {
			s.handle(c)
		}
	}

	s.mu.Lock()
	s.agent = nil
	s.mu.Unlock()
	close(detached)
	_ = conn.Close()
	writer.Wait()
}

func (s *server) handle(c command) {
	switch {
	case c.Start != nil:
		s.start(*c.Start)
	case c.Stop != "":
		if a := s.find(c.Stop); a != nil {
			a.stop()
		}
	case c.Forget != "":
		s.forget(c.Forget)
	case c.Kill != "":
		if a := s.find(c.Kill); a != nil {
			a.kill("stopped")
		}
	case c.Policy != nil:
		s.setPolicy(*c.Policy)
	case c.Deadline != nil:
		s.setDeadline(*c.Deadline)
	case c.Tag != nil:
		s.retag(c.Retag, *c.Tag)
	case c.OpenLog != "":
		s.openLog(c.OpenLog, c.Limit)
	case c.CloseLog != "":
		s.closeLog(c.CloseLog)
	case c.LimitDisk != "":
		s.diskLimitOf(c.LimitDisk, c.Limit).Set(c.Limit)
	case c.Watch != "":
		if out := s.findOutput(c.Watch); out != nil {
			out.Watch(c.Seen)
		}
	case c.Call != nil:
		go s.answerCall(*c.Call)
	case c.Excuse:
		s.sessions.excuse(0)
	case c.Follow != nil:
		if a := s.find(c.Follow.Key); a != nil && a.output != nil {
			a.output.Follow(*c.Follow)
		}
	}
}

func (s *server) find(key string) *attempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.attempts[key]
}

func (s *server) start(spec Spec) {
	out := s.logs[spec.Log]
	switch {
	case spec.isTask():
		out = output.NewLog(s.dir.Attempt(spec.Key), spec.OutputLimit, s.notifyGrowth(spec.Key))
		out.Expect(spec.FollowerWait)
	case out != nil:
		if err := out.Resume(); err != nil {
			log.Print(err)
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if a, known := s.attempts[spec.Key]; known {
		s.notify(a.status)
		return
	}
	a := s.add(Status{Key: spec.Key})
	s.tag(a, spec.Tag)
	a.output = out
	a.log = spec.Log
	if spec.Stdin != nil {
		a.input = stdio.NewInput(spec.Stdin.Terminal)
		a.caller = spec.Stdin.From
	}
	go func() {
		last := s.execute(a, spec)
		a.temp.Load().Release()
		s.storeAndNotify(a, last)
	}()
}

// add enters an attempt in the table. The caller holds mu.
func (s *server) add(status Status) *attempt {
	a := &attempt{status: status}
	s.attempts[status.Key] = a
	if !status.Over() {
		s.running++
	}
	return a
}

// notify tells the agent, if there is one. The caller holds mu.
func (s *server) notify(status Status) {
	if s.agent != nil {
		s.agent.put(event{Status: &status})
	}
}

// storeAndNotify stores a record before it tells the agent, so that the next supervisor
// never knows less than the agent does.
func (s *server) storeAndNotify(a *attempt, r record) {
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
	if !r.OfReplica() && !r.Over() && s.agent != nil {
		s.agent.putLater(event{Status: &r.Status}, startReportDelay)
		return
	}
	s.notify(r.Status)
	if r.Over() {
		delete(s.deadlines, a)
		s.running--
		wakeup.Poke(s.ended)
	}
}

func (s *server) store(a *attempt, r record) error {
	switch {
	case a.record == nil:
		return r.appendTo(s.dir.Record(r.Key))
	case r.Over():
		return errors.Join(r.write(a.record), a.record.Close())
	}
	return r.write(a.record)
}

func (s *server) forget(key string) {
	s.mu.Lock()
	a := s.attempts[key]
	over := a != nil && a.status.Over()
	if over {
		delete(s.attempts, key)
	}
	s.mu.Unlock()
	if over && syscall.Rename(s.dir.Record(key), s.dir.Result(key)) != nil {
		// The attempt has no directory to keep its result in.
		_ = os.Remove(s.dir.Record(key))
	}
}

// syncResults makes the results that no agent has collected safe from a power cut.
func (s *server) syncResults() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.attempts) == 0 {
		return nil
	}
	var errs []error
	for key := range s.attempts {
		if err := fsync.Path(s.dir.Record(key)); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(append(errs, fsync.Path(s.dir.Records()))...)
}
