package sim

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// This file follows where each partition's data really is, and checks that no other replica
// leads. A replica's readiness says nothing by itself: it has the data only once a leader that
// has it is alive afterwards. Nothing is promised once the store has gone back in time.

// directory is where a replica keeps its data. A program keeps one through all its runs.
type directory struct{ host, instance string }

// partitionData is the truth about one partition.
type partitionData struct {
	// holders is nil until the partition has had a leader, and again once its loss is accepted.
	holders map[directory]bool
	// catchingUp has the directories whose replicas are ready, and led those that have ever led.
	catchingUp, led map[directory]bool
	// wasReady has the ids of the replicas that have been ready.
	wasReady map[string]bool
	// away has when each replica was last behind on a lost host, and proved when its last passed check or its Add began.
	away, proved map[string]time.Duration
}

func newPartitionData() partitionData {
	return partitionData{
		catchingUp: map[directory]bool{}, led: map[directory]bool{}, wasReady: map[string]bool{},
		away: map[string]time.Duration{}, proved: map[string]time.Duration{},
	}
}

func (w *world) directoryOf(host, instance string) directory {
	if !w.commands {
		return directory{host: host}
	}
	return directory{host, instance}
}

// ledgerDirectory is the directory of the agent that the pool takes for a host.
func (w *world) ledgerDirectory(host string) directory {
	return w.directoryOf(host, w.hosts[host].instance)
}

// replicate copies the data of the leaders on a host that is alive.
func (a *agent) replicate() {
	own := a.directoryOf(a.name, a.instance)
	for i := range a.data {
		if p := &a.data[i]; p.holders[own] && p.led[own] {
			maps.Copy(p.holders, p.catchingUp)
			clear(p.catchingUp)
		}
	}
}

// checkCopies takes the events of a commit that the observer's pool has just replayed.
func (w *world) checkCopies(events []api.Event) {
	if w.rolledBack || w.service == nil {
		return
	}
	for _, e := range events {
		if e.Partition == nil {
			continue
		}
		p := &w.data[*e.Partition]
		switch {
		case e.Kind == api.EventPartitionResumed && e.Client != "":
			w.seen["loss accepted"]++
			p.holders = nil
			clear(p.away)
		case e.Kind == api.EventReplicaReady:
			p.catchingUp[w.ledgerDirectory(e.Host)] = true
		}
	}
	for number, replicas := range w.pool.Replicas(serviceName, 0) {
		w.checkPartition(number, replicas)
	}
}

func serves(r api.ReplicaStatus) bool {
	return r.Role == leader && r.Confirmed && r.State == api.ReplicaReady && !r.Behind
}

func (w *world) checkPartition(number int, replicas []api.ReplicaStatus) {
	p := &w.data[number]
	replicas = slices.DeleteFunc(replicas, func(r api.ReplicaStatus) bool { return r.State == api.ReplicaStopping })
	for _, r := range replicas {
		p.wasReady[r.ID] = p.wasReady[r.ID] || r.State == api.ReplicaReady
	}
	if p.holders == nil {
		if !slices.ContainsFunc(replicas, serves) {
			return
		}
		// The pool's word is taken for where the first data is.
		p.holders = map[directory]bool{}
		for _, r := range replicas {
			if p.wasReady[r.ID] && !r.Behind {
				p.holders[w.ledgerDirectory(r.Host)] = true
			} else if p.wasReady[r.ID] {
				p.catchingUp[w.ledgerDirectory(r.Host)] = true
			}
		}
	}
	kept := false
	for _, r := range replicas {
		if r.Role == leader && !p.holders[w.ledgerDirectory(r.Host)] {
			w.failf("partition %d is led on %s without its data", number, r.Host)
		}
		for dir := range p.holders {
			kept = kept || dir.host == r.Host
		}
	}
	if !kept {
		w.failf("partition %d has dropped its last copy", number)
	}
}

// noteMissedWrites takes the data from replicas that a leader has plainly gone on without. The
// worker, whose state is the ledger's, has heard the leader's host well after it last heard theirs.
// A host that it has never heard may have been alive until its takeover.
func (k *worker) noteMissedWrites() {
	if k.rolledBack || k.service == nil {
		return
	}
	heard := func(host string) time.Duration {
		return max(k.heard[directory{host, k.hosts[host].instance}], k.tookOver)
	}
	for number, replicas := range k.pool.Replicas(serviceName, 0) {
		i := slices.IndexFunc(replicas, serves)
		if i < 0 {
			continue
		}
		for _, r := range replicas {
			own := k.ledgerDirectory(r.Host)
			if p := &k.data[number]; r.State == api.ReplicaOffline && heard(replicas[i].Host)-heard(r.Host) > 3*time.Second && p.holders[own] {
				k.seen["missed writes"]++
				delete(p.holders, own)
				delete(p.catchingUp, own)
			}
		}
	}
}

// checkCatchUp demands that a replica which fell behind on a lost host gets in sync only
// by a check, or an Add, that began after its host was last seen lost.
func (k *worker) checkCatchUp() {
	if k.rolledBack || k.service == nil || k.commands && !k.checks {
		return
	}
	for number, replicas := range k.pool.Replicas(serviceName, 0) {
		p := &k.data[number]
		for _, r := range replicas {
			switch away, wasAway := p.away[r.ID]; {
			case p.holders == nil:
			case r.State == api.ReplicaOffline && r.Behind:
				p.away[r.ID] = k.now
			case wasAway && !r.Behind:
				if p.proved[r.ID] < away {
					k.failf("partition %d counts a copy on %s that has not caught up", number, r.Host)
				}
				k.seen["caught up"]++
				delete(p.away, r.ID)
			}
		}
	}
}

// unsettledService says what the service still lacks.
func (w *world) unsettledService() string {
	if w.service == nil || w.service.stored == 0 {
		return ""
	}
	leaders := 0
	for _, a := range w.agents {
		for _, call := range a.leads {
			if a.leading(call) {
				leaders++
			}
		}
	}
	status, _ := w.pool.Service(serviceName)
	if leaders != partitions || !status.Settled {
		why, _ := w.pool.Why(serviceName)
		return fmt.Sprintf("the service has %d leaders: %s", leaders, why.Summary)
	}
	return ""
}
