package supervisor

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/protocol/codec"
)

// run keeps the Client connected until Close, and replaces a supervisor that dies.
func (c *Client) run(s supervisors) (err error) {
	for {
		c.exchangeAll(s)
		select {
		case <-c.closing:
			if c.Live() == 0 {
				return s.current.awaitExit(c.dir)
			}
			return nil
		default:
		}
		s, err = attachAll(c.dir, c.policy.Mode)
		if err != nil {
			return fmt.Errorf("replace a dead supervisor: %w", err)
		}
		c.resync(s)
	}
}

// exchangeAll returns once the Client is closing, a supervisor has died, or the retired one has
// finished. It then has let go of both.
func (c *Client) exchangeAll(s supervisors) {
	ctx, hangUp := context.WithCancel(context.Background())
	var exchanges sync.WaitGroup
	defer exchanges.Wait()
	defer hangUp()
	exchanges.Go(func() { c.exchange(ctx, hangUp, s.current, c.commands) })
	var finished <-chan struct{}
	if s.retired != nil {
		finished = c.retired.finished
		exchanges.Go(func() { c.exchange(ctx, hangUp, s.retired, c.retired.commands) })
	}
	select {
	case <-ctx.Done():
	case <-c.closing:
	case <-finished:
	}
}

// exchange carries commands and events until the supervisor hangs up, and calls hungUp then. A
// supervisor does that by dying, or once it has read the last command that was put before ctx ended.
func (c *Client) exchange(ctx context.Context, hungUp func(), peer *connection, commands *queue[command]) {
	defer peer.conn.Close()
	stop := context.AfterFunc(ctx, func() { _ = peer.conn.SetDeadline(time.Now().Add(attachTimeout)) })
	defer stop()
	var reader sync.WaitGroup
	reader.Go(func() {
		defer hungUp()
		for {
			var events []event
			if codec.ReadFrame(peer.in, new(bytes.Buffer), &events) != nil {
				return
			}
			c.receive(events)
		}
	})
	commands.forward(peer.conn, ctx.Done())
	_ = peer.conn.CloseWrite()
	reader.Wait()
}

func (c *Client) receive(events []event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range events {
		if e.Status != nil {
			c.observe(*e.Status)
		} else if e.Answer != nil {
			c.deliver(*e.Answer)
		} else if a := c.live[e.Grew]; a != nil {
			a.wakeReaders()
		} else if l := c.logs[e.Grew]; l != nil {
			l.wakeReaders()
		}
	}
}

// observe takes in a status. The caller holds mu.
func (c *Client) observe(status Status) {
	if c.retired != nil && status.Over() {
		c.retired.ended(status.Key)
	}
	switch a := c.live[status.Key]; {
	case a == nil && !status.Over():
		c.live[status.Key] = &liveAttempt{readers: newReaders()}
	case a == nil:
	case status.Over():
		a.wakeReaders()
		delete(c.live, status.Key)
	default:
		a.spec = nil
	}
	c.updates.put(status)
}

// resync brings the Client and the supervisors that it has just met into agreement.
func (c *Client) resync(s supervisors) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pid = s.current.hello.PID
	c.commands = newQueue[command]()
	c.retired = nil
	attempts := s.current.hello.Attempts
	if s.retired != nil {
		c.retired = newRetiredSupervisor(s.retired.hello)
		attempts = slices.Concat(s.retired.hello.Attempts, attempts)
	}
	if c.policy.Mode != sandbox.Off {
		c.put(command{Policy: &c.policy})
	}
	if c.deadline.Term != "" {
		c.put(command{Deadline: new(c.deadline)})
	}
	for name, l := range c.logs {
		c.put(command{OpenLog: name, Limit: l.limit})
		l.wakeReaders()
	}
	known := make(map[string]bool, len(attempts))
	for _, status := range attempts {
		known[status.Key] = true
		c.observe(status)
	}
	for key, a := range c.live {
		switch {
		case a.spec != nil:
			c.put(command{Start: a.spec})
		case !known[key]:
			c.observe(Status{
				Key:     key,
				Outcome: Lost,
				Ended:   time.Now(),
				Reason:  "its supervisor process died and left no record of it",
			})
			continue
		}
		if a.stopping {
			c.put(command{Stop: key})
		}
		if a.killed {
			c.put(command{Kill: key})
		}
		a.wakeReaders()
	}
}
