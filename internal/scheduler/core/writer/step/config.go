package step

import (
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/pkg/api"
)

// BeatsPerTimeout is how many heartbeats in a row must go missing to lose a host.
const BeatsPerTimeout = 5

// ProbeInterval is how often the writer should probe the heartbeat bucket.
const ProbeInterval = 250 * time.Millisecond

// Config holds what a writer's decisions depend on. Replay does not read it.
type Config struct {
	HostTimeout  time.Duration
	ReserveAfter time.Duration
	KeepFor      time.Duration
	KeepTasks    int
	// BrakeFor is how long work is kept on hosts that vanished together. Zero turns the brake off.
	BrakeFor time.Duration
	// MaxTasks bounds the tasks that have not ended. Zero is the default.
	MaxTasks int
	// MaxOwnerBytes bounds the text that the pool holds for one owner's tasks, and for its services. Zero is the default.
	MaxOwnerBytes int
	// Administrators count beside those in the pool's settings.
	Administrators []string
	// Secret must be random. It becomes that of a new pool.
	Secret string
	// NewTrace, if set, returns a traceparent for a rebalance that no request caused.
	NewTrace func(cause string) string
}

// BeatInterval is the time between heartbeats that agents are asked to keep.
func (c *Config) BeatInterval() time.Duration { return c.HostTimeout / BeatsPerTimeout }

// TimeoutOf is HostTimeout, or longer for an agent that still keeps the slower beat of an earlier writer.
func (c *Config) TimeoutOf(h *host.Host) time.Duration {
	return max(c.HostTimeout, BeatsPerTimeout*h.Interval())
}

// IntervalOf is the time between heartbeats that goes with TimeoutOf.
func (c *Config) IntervalOf(h *host.Host) time.Duration { return c.TimeoutOf(h) / BeatsPerTimeout }

// Administers reports whether a client is an administrator under some settings.
func (c *Config) Administers(settings *api.Settings, client string) bool {
	return slices.Contains(settings.Administrators, client) || slices.Contains(c.Administrators, client)
}

// MayTouch reports whether a client may change an owner's work, or read its output.
func (c *Config) MayTouch(settings *api.Settings, client, owner string) bool {
	return client == owner || c.Administers(settings, client)
}

// MayTouch is Config.MayTouch under the pool's settings.
func (s *Step) MayTouch(client, owner string) bool {
	return s.Config.MayTouch(s.Settings(), client, owner)
}

// CheckOperator refuses a client that is no administrator. In a pool without any, anyone may act.
func (s *Step) CheckOperator(client, action string) error {
	admins := slices.Concat(s.Config.Administrators, s.Settings().Administrators)
	if len(admins) == 0 || slices.Contains(admins, client) {
		return nil
	}
	return Refuse(protocol.CodeForbidden, "only an administrator (%s) may %s, and %s is none", strings.Join(admins, ", "), action, client)
}
