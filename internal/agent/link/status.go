package link

import "github.com/nats-io/nats.go"

// connectionStatus follows a connection by its events. The connection is locked during each try to reconnect, which takes
// seconds if a server is silent. The loop must demote leaders just then, so it calls the connection only while that is up.
type connectionStatus struct {
	conn   *nats.Conn
	events chan nats.Status
	last   nats.Status
	// changed means that there has been an event which the loop has not acted on.
	changed bool
}

func followStatus(conn *nats.Conn) *connectionStatus {
	s := &connectionStatus{conn: conn, events: conn.StatusChanged(nats.CONNECTED, nats.RECONNECTING, nats.CLOSED)}
	s.last = conn.Status()
	return s
}

// note takes an event that has been received, and those behind it.
func (s *connectionStatus) note(event nats.Status) {
	s.last = event
	s.changed = true
	// The library drops events that find the channel full.
	overflowed := len(s.events) >= cap(s.events)-1
	for range len(s.events) {
		s.last = <-s.events
	}
	if overflowed {
		s.last = s.conn.Status()
	}
}

func (s *connectionStatus) is(status nats.Status) bool {
	if len(s.events) > 0 {
		s.note(<-s.events)
	}
	return s.last == status
}

func (s *connectionStatus) connected() bool { return s.is(nats.CONNECTED) }
