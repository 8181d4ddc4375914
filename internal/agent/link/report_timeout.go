package link

import "time"

const minReportTimeout, maxReportTimeout = 3 * time.Second, 30 * time.Second

// ReportTimeout is an adaptive timeout: how long a sender of reports waits for an acknowledgement before
// it sends again. A server syncs each message, so thousands of hosts can queue up seconds of
// them, and repeats at a fixed pace would then lengthen the queue without end.
type ReportTimeout struct {
	// began is when the first unacknowledged request was sent, or zero.
	began time.Time
	// lastDelivery is how long the last delivery took.
	lastDelivery time.Duration
}

// Sending notes a request, and returns how long to wait for it.
func (p *ReportTimeout) Sending(now time.Time) time.Duration {
	if p.began.IsZero() {
		p.began = now
	}
	return min(max(minReportTimeout, now.Sub(p.began), 2*p.lastDelivery), maxReportTimeout)
}

// Acknowledged notes a delivery.
func (p *ReportTimeout) Acknowledged(now time.Time) {
	p.lastDelivery = now.Sub(p.began)
	p.began = time.Time{}
}

// Reset forgets a wait that the server's load did not cause.
func (p *ReportTimeout) Reset() { *p = ReportTimeout{} }
