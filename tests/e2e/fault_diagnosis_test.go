package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/pkg/api"
)

// A wait that has taken slowAfter is described, and again every slowEvery.
const slowAfter, slowEvery = 15 * time.Second, 10 * time.Second

// await runs one of the waits of a recovery. While that is slow, it logs the cluster's state.
func (f *faults) await(what string, wait func()) time.Duration {
	began := time.Now()
	ctx, cancel := context.WithCancel(f.T.Context())
	var describing sync.WaitGroup
	defer describing.Wait()
	defer cancel()
	describing.Go(func() {
		for pause := slowAfter; ; pause = slowEvery {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
				f.note("SLOW: waiting for %s since %s\n%s", what, began.Format(time.TimeOnly), f.describe(ctx))
			}
		}
	})
	wait()
	return time.Since(began).Round(10 * time.Millisecond)
}

// describe says who leads each stream as each server has it, what the workers last logged,
// and which hosts take no work.
func (f *faults) describe(ctx context.Context) string {
	parts := make([]string, len(f.Servers)+1)
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	var asking sync.WaitGroup
	for i, address := range f.Addresses {
		asking.Go(func() { parts[i] = fmt.Sprintf("nats%d: %s", i+1, describeLeaders(ctx, address)) })
	}
	asking.Go(func() { parts[len(f.Servers)] = "hosts:" + f.describeHosts(ctx) })
	asking.Wait()
	for _, w := range f.Workers {
		lines := strings.Split(strings.TrimSpace(w.Log()), "\n")
		parts = append(parts, w.Name+":\n  "+strings.Join(lines[max(0, len(lines)-4):], "\n  "))
	}
	if load, err := os.ReadFile("/proc/loadavg"); err == nil {
		parts = append(parts, "load: "+strings.TrimSpace(string(load)))
	}
	return strings.Join(parts, "\n")
}

func describeLeaders(ctx context.Context, address string) string {
	nc, err := nats.Connect(address, nats.NoReconnect(), nats.Timeout(time.Second))
	if err != nil {
		return err.Error()
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return err.Error()
	}
	names := []string{
		"billet_default_ledger", "billet_default_submissions", "billet_default_control", "billet_default_events", "billet_default_activity",
		"OBJ_billet_default_snapshots", "KV_billet_default_heartbeats", "KV_billet_default_lease",
	}
	leaders := make([]string, len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		asking.Go(func() {
			leader := "(no answer)"
			if stream, err := js.Stream(ctx, name); err == nil && stream.CachedInfo().Cluster != nil {
				leader = stream.CachedInfo().Cluster.Leader
			}
			leaders[i] = name[strings.LastIndex(name, "_")+1:] + "=" + leader
		})
	}
	asking.Wait()
	return strings.Join(leaders, " ")
}

func (f *faults) describeHosts(ctx context.Context) (text string) {
	for host, err := range f.Client.Hosts(ctx) {
		switch {
		case err != nil:
			return " " + err.Error()
		case host.State != api.HostUp:
			text += fmt.Sprintf("\n  %s is %s: %s", host.ID, host.State, host.Reason)
		default:
			text += fmt.Sprintf("\n  %s is up with %d tasks, reserved for %q", host.ID, host.Tasks, host.ReservedFor)
		}
	}
	return text
}

// keepLogs copies every process's whole log to where go test -artifacts keeps it.
func (f *faults) keepLogs() {
	dir := f.T.ArtifactDir()
	f.T.Cleanup(func() {
		for _, p := range f.Processes {
			if err := os.WriteFile(filepath.Join(dir, p.Name+".log"), []byte(p.Log()), 0o600); err != nil {
				f.T.Error(err)
			}
		}
	})
}
