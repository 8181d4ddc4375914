package scheduler

import (
	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/pkg/api"
)

// logEvents logs committed events, each at the level at which an operator wants it.
func logEvents(log *zerolog.Logger, events []api.Event) {
	for i := range events {
		e := &events[i]
		switch e.Kind {
		case api.EventHostUp:
			log.Info().Str("host", e.Host).Msg("host is up")
		case api.EventHostLost:
			log.Warn().Str("host", e.Host).Str("reason", e.Reason).Msg("host is lost")
		case api.EventHostQuarantined, api.EventPoolRewound:
			log.Warn().Str("host", e.Host).Str("reason", e.Reason).Msg(string(e.Kind))
		case api.EventRebalance:
			log.Info().Str("reason", e.Reason).Msg("rebalancing")
		case api.EventReplicaFailing:
			withPartition(log.Warn(), e).Str("host", e.Host).Str("reason", e.Reason).Msg("replica is failing")
		case api.EventPartitionWaiting:
			withPartition(log.Error(), e).Str("reason", e.Reason).Msg("partition waits for a copy of its data")
		case api.EventPartitionResumed:
			withPartition(log.Warn(), e).Str("reason", e.Reason).Msg("partition resumes")
		case api.EventRejected:
			log.Info().Str("client", e.Client).Str("reason", e.Reason).Msg("rejected")
		default:
			log.Debug().Str("task", e.Task).Str("host", e.Host).Msg(string(e.Kind))
		}
	}
}

func withPartition(line *zerolog.Event, e *api.Event) *zerolog.Event {
	return line.Str("service", e.Service).Int("partition", *e.Partition)
}
