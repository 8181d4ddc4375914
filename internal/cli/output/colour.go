package output

import "github.com/billet-sched/billet/pkg/api"

// A Style is a parameter of the terminal's sequence for colours and emphasis.
type Style string

// The styles.
const (
	plain  Style = ""
	bold   Style = "1"
	Red    Style = "31"
	green  Style = "32"
	yellow Style = "33"
)

// Paint escapes text, and colours it if the stream shows colours.
func (s *Stream) Paint(t Style, text string) string {
	if !s.colour || t == plain || text == "" {
		return Escape(text)
	}
	return "\x1b[" + string(t) + "m" + Escape(text) + "\x1b[0m"
}

// stateStyle is for the state of a task, a host, a queue, a service or a replica.
// States that are in progress or blocked are yellow.
func stateStyle(state string) Style {
	switch state {
	case "running", "succeeded", "up", "ready", "settled":
		return green
	case "failed", "lost", "quarantined", "failing", "offline":
		return Red
	case "cancelled", "drained", "disabled", "open":
		return plain
	}
	return yellow
}

// EventStyle highlights successes and failures.
func EventStyle(kind api.EventKind) Style {
	switch kind {
	case api.EventSucceeded:
		return green
	case api.EventFailed, api.EventLost, api.EventRejected,
		api.EventHostLost, api.EventHostQuarantined, api.EventReplicaFailing, api.EventPoolRewound:
		return Red
	case api.EventRetrying, api.EventPreempting:
		return yellow
	default:
		return plain
	}
}
