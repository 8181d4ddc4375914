package backup_test

import (
	"bytes"
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/internal/scheduler/backup"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/bus/embedded"
	"github.com/billet-sched/billet/tests/harness"
)

// newClusteredPool is connected to the last of its servers.
func newClusteredPool(t *testing.T) (p *pool, servers []*embedded.Server) {
	p = &pool{T: t}
	routes := []string{harness.ReserveAddress(t), harness.ReserveAddress(t), harness.ReserveAddress(t)}
	var url string
	for i, route := range routes {
		s, err := embedded.Start(embedded.Config{
			Listen: "127.0.0.1:0", DataDir: t.TempDir(), Cluster: embedded.Cluster{Name: fmt.Sprint("n", i), Listen: route, Routes: routes},
		})
		p.check(err)
		t.Cleanup(s.Stop)
		url, servers = s.URL(), append(servers, s)
	}
	return p.connect(url), servers
}

func TestAPoolMovesToACluster(t *testing.T) {
	t.Parallel()
	from := newPool(t)
	to, _ := newClusteredPool(t)
	stop := from.worker(eager)
	from.submit(3, 100)
	from.awaitTrim()
	stop()
	from.check(from.publish(0))
	data, _ := from.backup()

	// Until the servers have met, a restore is refused or cut short.
	to.eventually("the backup is restored", func() bool { return to.restore(data) == nil })
	if replicas := to.stream(bus.Snapshots).CachedInfo().Config.Replicas; replicas != 3 {
		t.Errorf("the snapshots have %d replicas", replicas)
	}
	to.accepted = from.accepted
	// Replicated events are as safe as the ledger, so it is trimmed without waiting.
	to.worker(scheduler.Storage{SnapshotEvery: 1})
	to.checkTasks()
	to.checkEvents(0)
	to.awaitTrim()
	if _, contents := to.backup(); contents.Events != len(to.accepted) {
		t.Errorf("the cluster's backup has %+v", contents)
	}
}

func TestARestoreNeedsOnlyAMajority(t *testing.T) {
	t.Parallel()
	from := newPool(t)
	to, servers := newClusteredPool(t)
	stop := from.worker(eager)
	from.submit(3, 100)
	from.awaitTrim()
	stop()
	from.check(from.publish(0))
	data, _ := from.backup()
	to.eventually("the servers have met", func() bool { return to.restore(data) == nil })

	// Several at once, since a new stream is deaf only for a moment.
	servers[0].Stop()
	var restores errgroup.Group
	for i := range 6 {
		restores.Go(func() error {
			_, err := backup.Restore(to.ctx, to.nc, bus.Pool(fmt.Sprint("copy", i)), streams.Options{}, bytes.NewReader(data))
			return err
		})
	}
	to.check(restores.Wait())
}
