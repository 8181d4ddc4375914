package link

import "time"

// leastSilence is the shortest wait before a host gives up on its server.
const leastSilence = 5 * time.Second

// leaveIfStranded moves to another server at the fourth heartbeat in a row that is not
// acknowledged, which is one before the host would be lost. A server that is cut off
// from its peers still answers pings, so the connection would stay.
func (l *Link) leaveIfStranded(interval time.Duration) {
	switch {
	case l.unanswered.IsZero() || !l.Conn.IsConnected():
		l.unanswered = time.Now()
	case time.Since(l.unanswered) > max(leastSilence, 5*interval/2) && len(l.Conn.Servers()) > 1:
		l.Log.Info("no heartbeat is acknowledged; trying another server")
		l.unanswered = time.Time{}
		_ = l.Conn.ForceReconnect() // It fails only on a closed connection.
	}
}
