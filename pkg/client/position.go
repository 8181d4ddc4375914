package client

import "github.com/billet-sched/billet/internal/protocol"

// A client reads its own writes: it remembers how far its messages reach in the inbox,
// and has each query wait until the worker has got there. Concurrent calls share this.

// position is what an answer must reflect.
func (c *Client) position() protocol.Cursor {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.acknowledged
}

func (c *Client) noteStored(at protocol.Cursor) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.acknowledged = c.acknowledged.Furthest(at)
}

// noteAnswer notes an answer from a worker that has reached a position.
func (c *Client) noteAnswer(reached protocol.Cursor) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answered = true
	c.reflected = c.reflected.Furthest(reached)
	if c.inOutage {
		c.inOutage = false
		c.onOutage(nil)
	}
}

func (c *Client) hasAnswered() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.answered
}

func (c *Client) reportOutage(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.onOutage != nil && !c.inOutage {
		c.inOutage = true
		c.onOutage(cause)
	}
}

// forgetIfRewound is for a worker that stays behind. If the pool has been at the
// client's position before, it has since been restored or started afresh, and
// may never get there again.
func (c *Client) forgetIfRewound() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reflected.Reached(c.acknowledged) {
		c.acknowledged = protocol.Cursor{}
		c.reflected = protocol.Cursor{}
	}
}
