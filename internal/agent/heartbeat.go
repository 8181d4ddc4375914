package agent

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/agent/desk"
	"github.com/billet-sched/billet/internal/codec"
	"github.com/billet-sched/billet/internal/wire"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/fleet"
)

const (
	// An agent that wants a full order beats every eagerInterval for eagerPeriod,
	// and from then on every patientInterval.
	eagerInterval   = 200 * time.Millisecond
	eagerPeriod     = 3 * time.Second
	patientInterval = time.Second
	// measureLife spares a burst of orders from reading the memory use for each.
	measureLife = 250 * time.Millisecond
)

// contact is how the agent stands with the pool.
type contact struct {
	// timer fires when the next heartbeat is due.
	timer    *time.Timer
	lastTick time.Time
	// asking is when the wait for a full order began, or zero.
	asking time.Time
	// trouble is the last warning, which is not repeated while it holds.
	trouble string
	joined  bool
}

func (c *contact) begin() {
	c.timer, c.lastTick = time.NewTimer(eagerInterval), time.Now()
}

func (a *agent) measure(ctx context.Context) {
	if time.Since(a.measured) < measureLife {
		return
	}
	a.measured = time.Now()
	if use, ok := a.machine.Memory(ctx); ok {
		a.desk.Measure(&fleet.MemoryUse{Used: use.Used, Total: use.Total})
	} else {
		a.desk.Measure(nil)
	}
}

// beat sends a heartbeat and sets the timer for the next.
func (a *agent) beat(ctx context.Context) {
	a.measure(ctx)
	beat := a.desk.Heartbeat()
	beat.Leaving = a.leaving
	if err := a.Conn.Publish(a.pool.Heartbeat(a.Host.ID), codec.MustMarshal(beat)); err != nil && a.Conn.IsConnected() {
		a.warnOnce("cannot send heartbeats: " + err.Error())
	}

	c := &a.contact
	wait := beat.Interval - time.Since(c.lastTick)
	if !beat.Resync {
		c.asking = time.Time{}
	} else if c.asking.IsZero() {
		c.asking = time.Now()
	}
	switch {
	case !beat.Resync || a.refused.Load():
	case time.Since(c.asking) < eagerPeriod:
		wait = min(wait, eagerInterval)
	default:
		wait = min(wait, patientInterval)
	}
	c.timer.Reset(wait)
}

// pulse handles the heartbeat timer. Either branch makes the desk ask for a beat.
func (a *agent) pulse() {
	c, beat := &a.contact, a.desk.Heartbeat()
	if beat.Resync && time.Since(c.lastTick) < beat.Interval {
		a.desk.Resync()
	} else {
		c.lastTick = time.Now()
		a.desk.Tick()
	}

	switch {
	case !a.Conn.IsConnected():
		a.warnOnce(fmt.Sprintf("no NATS server answers at %s; waiting for it. Check --server, or start one with: scheduler --embedded",
			strings.Join(a.Conn.Servers(), ",")))
	case beat.Resync && !a.refused.Load() && time.Since(c.asking) >= eagerPeriod:
		a.warnOnce(fmt.Sprintf("no worker answers for pool %[1]s; waiting for one. Start it with: scheduler --server %[2]s --pool %[1]s",
			a.Pool, bus.Redacted(a.Conn.ConnectedUrl())))
	}
}

// connectionChanged treats a break as a gap, since orders sent during it are gone.
func (a *agent) connectionChanged() {
	a.contact.asking = time.Time{}
	a.desk.Resync()
	if a.Conn.IsConnected() {
		a.reporter.retryNow()
	}
}

// heard logs what an order shows about the pool.
func (a *agent) heard(order wire.Order, verdict desk.Verdict) {
	switch c := &a.contact; verdict {
	case desk.Taken:
		if order.Full && (!c.joined || c.trouble != "") {
			a.Log.Info().Str("pool", a.Pool).Msg("joined the pool")
			c.joined, c.trouble = true, ""
		}
		a.refused.Store(false)
	case desk.Refused:
		a.refused.Store(true)
		a.warnOnce("the pool refuses this agent: " + order.Refusal)
	case desk.TooNew:
		a.refused.Store(true)
		a.warnOnce(fmt.Sprintf("the pool sends orders in format %d, and this agent reads up to format %d; upgrade it", order.Version, wire.Version))
	case desk.Foreign, desk.Stale, desk.Repeat, desk.Gap:
		a.Log.Debug().Str("verdict", string(verdict)).Uint64("number", order.Number).Msg("ignored an order")
	}
}

func (a *agent) warnOnce(trouble string) {
	if a.contact.trouble != trouble {
		a.contact.trouble = trouble
		a.Log.Warn().Msg(trouble)
	}
}
