package streams

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/pkg/bus"
)

// Weaknesses returns a sentence for each way in which the pool, as Open found it,
// could stop or lose acknowledged work.
func (s *Store) Weaknesses() []string {
	var underReplicated, unreplicable, volatile, unsynced []string
	for _, cfg := range s.opened {
		bucket := strings.HasPrefix(cfg.Name, "KV_")
		derived := cfg.Name == s.pool.StreamName(bus.Events) || cfg.Name == s.pool.StreamName(bus.Activity)
		async := cfg.PersistMode == jetstream.AsyncPersistMode
		switch {
		case cfg.Replicas >= ClusterReplicas:
		case async && s.clustered():
			unreplicable = append(unreplicable, cfg.Name)
		default:
			underReplicated = append(underReplicated, cfg.Name)
		}
		if cfg.Storage == jetstream.MemoryStorage && !bucket {
			volatile = append(volatile, cfg.Name)
		}
		if async && !bucket && !derived {
			unsynced = append(unsynced, cfg.Name)
		}
	}
	var found []string
	say := func(streams []string, format string) {
		if len(streams) > 0 {
			found = append(found, fmt.Sprintf(format, strings.Join(streams, ", ")))
		}
	}
	if len(underReplicated) > 0 && !s.clustered() {
		found = append(found, fmt.Sprintf("pool %s is stored on one server: "+
			"it stops with that server, and is lost with its disk", s.pool))
	} else {
		say(underReplicated, "fewer than 3 servers hold %s: one server's failure can stop the pool, and with one replica lose it; "+
			"raise them with --replicas 3")
	}
	say(unreplicable, "one server holds %s, in the async persist mode that rules out replicas: "+
		"back the pool up and restore it on the cluster")
	say(volatile, "NATS keeps %s in memory: a restart of the servers loses acknowledged work; use file storage")
	say(unsynced, "NATS keeps %s in async persist mode: a crash can lose acknowledged work; use the default mode")
	return found
}

// UnsyncedServers names the servers that acknowledge a write before syncing it, among
// those that answer promptly.
//
// NATS tells only its system account. For any other, this returns an error unless
// the operator has exported the service $SYS.REQ.SERVER.PING.JSZ to it.
func UnsyncedServers(ctx context.Context, nc *nats.Conn) ([]string, error) {
	sub, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return nil, err
	}
	defer sub.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	if err := nc.PublishRequest("$SYS.REQ.SERVER.PING.JSZ", sub.Subject, nil); err != nil {
		return nil, err
	}
	var lazy []string
	reply, err := sub.NextMsgWithContext(ctx)
	for err == nil {
		var answer jetStreamStatus
		if json.Unmarshal(reply.Data, &answer) != nil || answer.Data == nil {
			return nil, fmt.Errorf("the reply %.80q does not describe JetStream", reply.Data)
		}
		if !answer.Data.Disabled && !answer.Data.Config.SyncAlways {
			lazy = append(lazy, answer.Server.Name)
		}
		reply, err = sub.NextMsg(firstRetry)
	}
	// Nothing says how many servers there are, so a timeout ends the list.
	if !errors.Is(err, nats.ErrTimeout) {
		return nil, err
	}
	slices.Sort(lazy)
	return lazy, nil
}

// jetStreamStatus is the part of a server's JSZ reply that UnsyncedServers reads.
type jetStreamStatus struct {
	Server struct{ Name string }
	Data   *struct {
		Disabled bool
		Config   struct {
			SyncAlways bool `json:"sync_always"`
		}
	}
}
