package transport

import (
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// Failover moves a connection to another server when its requests go unanswered. The NATS
// library would stay, because a server that is cut off from its peers still answers pings.
//
// The zero value is ready to use. It is safe for concurrent use.
type Failover struct {
	mu sync.Mutex
	// since is when the first request after the last answer went unanswered, or zero.
	since time.Time
}

// Answered notes that the pool can be reached through the present server.
func (f *Failover) Answered() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.since = time.Time{}
}

// Unanswered notes a request without an answer. If that has been so for longer than
// timeout, and nc knows another server, it reconnects and returns true.
func (f *Failover) Unanswered(nc *nats.Conn, timeout time.Duration) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case !nc.IsConnected(): // The next server gets the whole timeout.
		f.since = time.Time{}
	case f.since.IsZero():
		f.since = time.Now()
	case time.Since(f.since) > timeout && len(nc.Servers()) > 1:
		f.since = time.Time{}
		_ = nc.ForceReconnect() // It fails only on a closed connection.
		return true
	}
	return false
}
