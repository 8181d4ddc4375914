package client

import "time"

// SetTimeout spares tests of giving up the full wait.
func (c *Client) SetTimeout(d time.Duration) { c.timeout = d }

// HoldSubmissions makes calls wait as they do behind a message in flight.
func (c *Client) HoldSubmissions() (release func()) {
	b := &c.batcher
	b.mu.Lock()
	defer b.mu.Unlock()
	b.busy = true
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		go c.sendBatch(b.nextBatch(c.batchRoom(), false))
	}
}

// Waiting counts the calls that wait for a message.
func (c *Client) Waiting() int {
	c.batcher.mu.Lock()
	defer c.batcher.mu.Unlock()
	return len(c.batcher.waiting)
}

// Idle reports whether no submission is on its way to the inbox.
func (c *Client) Idle() bool {
	c.batcher.mu.Lock()
	defer c.batcher.mu.Unlock()
	return !c.batcher.busy
}
