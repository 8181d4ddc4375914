package streams

import (
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/bus"
)

func ledgerSubject(p bus.Pool) string { return naming.Subject(p, "ledger") }

// streamConfig is a stream as it is created. The writer then sets its limits.
func streamConfig(p bus.Pool, s bus.Stream) jetstream.StreamConfig {
	cfg := jetstream.StreamConfig{Name: p.StreamName(s), Storage: jetstream.FileStorage, DenyDelete: true}
	switch s {
	case bus.Submissions:
		// Clients write here, and hosts too in Control. Neither stream may allow rollups, TTLs, batches,
		// schedules or counters: with those headers, one sender could remove or forge another's messages.
		cfg.Subjects = []string{p.Submit("*")}
		cfg.MaxBytes = initialInboxBytes
		cfg.Discard = jetstream.DiscardNew
	case bus.Control:
		cfg.Subjects = []string{p.Report("*"), p.Control("*")}
		cfg.MaxMsgSize = protocol.MaxControlBytes + transport.HeaderRoom
		cfg.MaxBytes = initialInboxBytes
		cfg.Discard = jetstream.DiscardNew
	case bus.Snapshots:
		// Spelled out as a stream, since CreateObjectStore lets any replica answer reads.
		cfg.Subjects = []string{objects(p, "C.>"), objects(p, "M.>")}
		cfg.AllowRollup = true
		cfg.DenyDelete = false
		cfg.Discard = jetstream.DiscardNew
	case bus.Ledger:
		// Without direct gets, a read-back is answered by the stream's leader.
		cfg.Subjects = []string{ledgerSubject(p)}
		// If an account or an operator limits the ledger, a full one must refuse a record and drop none.
		cfg.Discard = jetstream.DiscardNew
	case bus.Events:
		cfg.Subjects = []string{naming.Subject(p, "events.>")}
		cfg.AllowDirect = true
		// A derived stream needs no sync per message: the ledger refills a lost tail.
		cfg.PersistMode = jetstream.AsyncPersistMode
	case bus.Activity:
		cfg.Subjects = []string{naming.Subject(p, "activity.>")}
		cfg.AllowDirect = true
		cfg.PersistMode = jetstream.AsyncPersistMode
		cfg.MaxAge = activityAge
	}
	return cfg
}
