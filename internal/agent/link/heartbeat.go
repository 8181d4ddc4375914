package link

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/platform/uptime"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/protocol/transport"
)

const (
	// A host that wants a full order sends a heartbeat every fastResyncInterval for
	// fastResyncPeriod, and from then on every slowResyncInterval.
	fastResyncInterval = 200 * time.Millisecond
	fastResyncPeriod   = 3 * time.Second
	slowResyncInterval = time.Second
	// ackBacklog is how many acknowledgements may wait for the loop. Any more are dropped.
	ackBacklog = 64
	// minFailoverTimeout is the shortest wait before a host gives up on its server.
	minFailoverTimeout = 5 * time.Second
)

// heartbeatState is the part of a Link that times heartbeats and tracks their acknowledgements.
type heartbeatState struct {
	// timer fires when the next heartbeat is due.
	timer    *time.Timer
	lastTick time.Time
	// resyncSince is when the wait for a full order began, or zero.
	resyncSince time.Time
	failover    transport.Failover
	// lastWarning is not repeated until the host has joined again.
	lastWarning string
	joined      bool
	leaving     bool
	// inbox is the prefix of the heartbeats' reply subjects. Each ends in its ticket,
	// so no heartbeat is waited for or remembered.
	inbox string
	// viaLeaf is set while nothing listens to the bucket's own subject, as behind a leaf node.
	// Each heartbeat then also goes to the subject that a leaf node carries.
	viaLeaf atomic.Bool
}

const ticketFormat = "%d-%d"

// leafSuffix ends the reply subject of a heartbeat that went to the subject for leaf nodes.
const leafSuffix = "-leaf"

type ack struct {
	at     replica.Time
	ticket replica.HeartbeatID
}

// acknowledged runs beside the loop, so that a busy loop does not make an acknowledgement late.
func (l *Link) acknowledged(reply *nats.Msg) {
	a := ack{at: uptime.Now()}
	_, ackErr := transport.Acknowledgement(reply)
	if !strings.HasSuffix(reply.Subject, leafSuffix) {
		l.viaLeaf.Store(reply.Header.Get("Status") == "503")
	}
	ticket := strings.TrimPrefix(reply.Subject, l.inbox+".")
	_, ticketErr := fmt.Sscanf(ticket, ticketFormat, &a.ticket.Series, &a.ticket.Sent)
	if ackErr == nil && ticketErr == nil {
		select {
		case l.acks <- a:
		default:
		}
	}
}

func (l *Link) applyAck(a ack) {
	l.failover.Answered()
	l.Reconciler.Replicas.Acknowledged(a.at, a.ticket)
}

// Beat sends a heartbeat and sets the timer for the next.
func (l *Link) Beat() {
	l.Measure()
	beat := l.Reconciler.Heartbeat()
	beat.Leaving = l.leaving
	// Each heartbeat counts as unanswered until it is acknowledged. So the host changes
	// servers at the fourth in a row without that, which is one before it would be lost.
	if !l.status.connected() {
		// The next server gets the whole timeout.
		l.failover.Answered()
	} else if l.failover.Unanswered(l.Conn, max(minFailoverTimeout, 5*beat.Interval/2)) {
		l.Log.Info("no heartbeat is acknowledged; trying another server")
	}
	ticket := l.Reconciler.Replicas.Sending(uptime.Now(), beat.Interval)
	l.Enforce(l.Reconciler.Replicas.Lease())
	if l.status.connected() {
		l.publishBeat(beat, ticket)
	}

	if !beat.Resync {
		l.resyncSince = time.Time{}
	} else if l.resyncSince.IsZero() {
		l.resyncSince = time.Now()
	}
	l.timer.Reset(l.untilNextBeat(beat.Interval, beat.Resync))
}

func (l *Link) publishBeat(beat protocol.Heartbeat, ticket replica.HeartbeatID) {
	reply := l.inbox + "." + fmt.Sprintf(ticketFormat, ticket.Series, ticket.Sent)
	data := codec.MustMarshal(beat)
	err := l.Conn.PublishRequest(l.Pool.Heartbeat(l.Host), reply, data)
	if err == nil && l.viaLeaf.Load() {
		err = l.Conn.PublishRequest(l.Pool.Chunk(l.Host, naming.LeafHeartbeat), reply+leafSuffix, data)
	}
	if err != nil && l.status.connected() {
		l.warnOnce("cannot send heartbeats: " + err.Error())
	}
}

func (l *Link) untilNextBeat(interval time.Duration, resync bool) time.Duration {
	wait := interval - time.Since(l.lastTick)
	switch {
	case !resync || l.refused.Load():
		return wait
	case time.Since(l.resyncSince) < fastResyncPeriod:
		return min(wait, fastResyncInterval)
	}
	return min(wait, slowResyncInterval)
}

// onTimer has the reconciler ask for a heartbeat, and warns if the pool cannot be reached.
func (l *Link) onTimer() {
	beat := l.Reconciler.Heartbeat()
	if beat.Resync && time.Since(l.lastTick) < beat.Interval {
		l.Reconciler.Resync()
	} else {
		l.lastTick = time.Now()
		l.Reconciler.Tick()
	}

	switch {
	case !l.status.connected():
		l.warnOnce(fmt.Sprintf("no NATS server answers at %s; waiting for it. "+
			"Check the address, or start one with: scheduler --embedded",
			l.servers))
	case beat.Resync && !l.refused.Load() && time.Since(l.resyncSince) >= fastResyncPeriod:
		l.warnOnce(fmt.Sprintf("no worker answers for pool %[1]s; waiting for one. "+
			"Start it with: scheduler --server %[2]s --pool %[1]s",
			l.Pool, transport.Redacted(l.Conn.ConnectedUrl())))
	}
}

// connectionChanged treats a break as a gap, since orders sent during it are gone.
func (l *Link) connectionChanged() {
	l.status.changed = false
	l.resyncSince = time.Time{}
	l.Reconciler.Resync()
	if l.status.connected() {
		l.reporter.retryNow()
	}
}

// noteOrder records, and logs, whether an order shows that the pool accepts this host.
func (l *Link) noteOrder(order protocol.Order, verdict reconcile.Verdict) {
	switch verdict {
	case reconcile.Taken:
		if order.Full && (!l.joined || l.lastWarning != "") {
			l.Log.Info("joined the pool", "pool", string(l.Pool))
			l.joined = true
			l.lastWarning = ""
		}
		if order.Full {
			l.resyncSince = time.Time{}
		}
		l.refused.Store(false)
	case reconcile.Refused:
		l.refused.Store(true)
		l.warnOnce("the pool refuses this host: " + order.Refusal)
	case reconcile.TooNew:
		l.refused.Store(true)
		l.warnOnce(fmt.Sprintf("the pool sends orders in format %d, and this program reads up to format %d; upgrade it",
			order.Version, protocol.Version))
	case reconcile.Asked:
	case reconcile.Foreign, reconcile.Stale, reconcile.Repeat, reconcile.Gap:
		l.Log.Debug("ignored an order", "verdict", string(verdict), "number", order.Number)
	}
}

func (l *Link) warnOnce(warning string) {
	if l.lastWarning != warning {
		l.lastWarning = warning
		l.Log.Warn(warning)
	}
}
