package client

import "github.com/billet-sched/billet/internal/protocol"

// This file is the client's memory of the pool, which concurrent calls share.

// position is what an answer must reflect.
func (c *Client) position() protocol.Cursor {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.acknowledged
}

func (c *Client) stored(at protocol.Cursor) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.acknowledged = c.acknowledged.Furthest(at)
}

// noteAnswer notes an answer from a worker that has reached a position.
func (c *Client) noteAnswer(reached protocol.Cursor) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answered, c.reflected = true, c.reflected.Furthest(reached)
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
		c.acknowledged, c.reflected = protocol.Cursor{}, protocol.Cursor{}
	}
}
