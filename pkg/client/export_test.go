package client

import "time"

// SetTimeout spares tests of giving up the full wait.
func (c *Client) SetTimeout(d time.Duration) { c.timeout = d }

// HoldSubmissions makes calls wait as they do behind a message in flight.
func (c *Client) HoldSubmissions() (release func()) {
	g := &c.gatherer
	g.mu.Lock()
	defer g.mu.Unlock()
	g.busy = true
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		go c.ship(g.next(c.sharedRoom(), false))
	}
}

// Gathered counts the calls that wait for a message.
func (c *Client) Gathered() int {
	c.gatherer.mu.Lock()
	defer c.gatherer.mu.Unlock()
	return len(c.gatherer.waiting)
}

// Idle reports whether no submission is on its way to the inbox.
func (c *Client) Idle() bool {
	c.gatherer.mu.Lock()
	defer c.gatherer.mu.Unlock()
	return !c.gatherer.busy
}
