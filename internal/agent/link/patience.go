package link

import "time"

const leastPatience, mostPatience = 3 * time.Second, 30 * time.Second

// Patience is how long a sender of reports waits for an acknowledgement before it sends
// again. A server syncs each message, so thousands of hosts can queue up seconds of them,
// and repeats at a fixed pace would then lengthen the queue without end.
type Patience struct {
	// began is when the first unacknowledged request was sent, or zero.
	began time.Time
	// slow is how long the last delivery took.
	slow time.Duration
}

// Sending notes a request, and returns how long to wait for it.
func (p *Patience) Sending(now time.Time) time.Duration {
	if p.began.IsZero() {
		p.began = now
	}
	return min(max(leastPatience, now.Sub(p.began), 2*p.slow), mostPatience)
}

// Acknowledged notes a delivery.
func (p *Patience) Acknowledged(now time.Time) { p.began, p.slow = time.Time{}, now.Sub(p.began) }

// Reset forgets a wait that the server's load did not cause.
func (p *Patience) Reset() { *p = Patience{} }
