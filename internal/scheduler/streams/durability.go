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

// Weaknesses says, a sentence each, how the way that Open found the pool stored
// weakens a promise.
func (s *Store) Weaknesses() []string {
	var few, fixed, volatile, unsynced []string
	for _, cfg := range s.opened {
		bucket, async := strings.HasPrefix(cfg.Name, "KV_"), cfg.PersistMode == jetstream.AsyncPersistMode
		switch {
		case cfg.Replicas >= ClusterReplicas:
		case async && s.clustered():
			fixed = append(fixed, cfg.Name)
		default:
			few = append(few, cfg.Name)
		}
		if cfg.Storage == jetstream.MemoryStorage && !bucket {
			volatile = append(volatile, cfg.Name)
		}
		if async && !bucket && cfg.Name != s.pool.StreamName(bus.Events) && cfg.Name != s.pool.StreamName(bus.Activity) {
			unsynced = append(unsynced, cfg.Name)
		}
	}
	var found []string
	say := func(streams []string, format string) {
		if len(streams) > 0 {
			found = append(found, fmt.Sprintf(format, strings.Join(streams, ", ")))
		}
	}
	if len(few) > 0 && !s.clustered() {
		found = append(found, fmt.Sprintf("pool %s is stored on one server: it stops with that server, and is lost with its disk", s.pool))
	} else {
		say(few, "fewer than 3 servers hold %s: one server's failure can stop the pool, and with one replica lose it; raise them with --replicas 3")
	}
	say(fixed, "one server holds %s, in the async persist mode that rules out replicas: back the pool up and restore it on the cluster")
	say(volatile, "NATS keeps %s in memory: a restart of the servers loses acknowledged work; use file storage")
	say(unsynced, "NATS keeps %s in async persist mode: a crash can lose acknowledged work; use the default mode")
	return found
}

// LazyServers names the servers that acknowledge a write before syncing it, among
// those that answer promptly.
//
// NATS tells only its system account. For any other, this returns an error unless
// the operator has exported the service $SYS.REQ.SERVER.PING.JSZ to it.
func LazyServers(ctx context.Context, nc *nats.Conn) ([]string, error) {
	sub, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return nil, err
	}
	defer sub.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	if err := nc.PublishRequest("$SYS.REQ.SERVER.PING.JSZ", sub.Subject, nil); err != nil {
		return nil, err
	}
	var lazy []string
	// Nothing says how many servers there are, so a silence ends the list.
	for reply, err := sub.NextMsgWithContext(ctx); ; reply, err = sub.NextMsg(firstTry) {
		if errors.Is(err, nats.ErrTimeout) {
			slices.Sort(lazy)
			return lazy, nil
		}
		var answer struct {
			Server struct{ Name string }
			Data   *struct {
				Disabled bool
				Config   struct {
					SyncAlways bool `json:"sync_always"`
				}
			}
		}
		if err != nil {
			return nil, err
		}
		if json.Unmarshal(reply.Data, &answer) != nil || answer.Data == nil {
			return nil, fmt.Errorf("the reply %.80q does not describe JetStream", reply.Data)
		}
		if !answer.Data.Disabled && !answer.Data.Config.SyncAlways {
			lazy = append(lazy, answer.Server.Name)
		}
	}
}
