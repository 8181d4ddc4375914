package e2e

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

var crowding = flag.Bool("crowding", false, "run TestCrowding at full size, as a benchmark, and print its figures")

// TestCrowding has one user submit, list and cancel large work while another runs small commands.
// It checks results only. With -crowding it is a benchmark, which prints and checks how long the others
// waited, and the scheduler's memory.
func TestCrowding(t *testing.T) {
	size := 20_000
	gangs := 10
	if harness.RaceDetector() {
		// Under the detector, a larger request can keep the worker busy for longer than a client waits.
		size = 4000
		gangs = 2
	}
	if *crowding {
		size = 1_000_000
		gangs = 1000
	} else {
		t.Parallel()
	}
	t.Run("array", func(t *testing.T) {
		c := startWithOtherUser(t)
		c.Submit(api.Task{ID: "huge", Count: size, Command: []string{"sleep", "600"}, Zone: "h1"})
		if out := c.Billet("tasks", "--owner", harness.ClientName); strings.Count(out.Stdout, "\n") != 2 {
			t.Errorf("the list is not one row: %+v", out)
		}
		if rows := countLines(c, "tasks", "--array", "huge"); rows != 1+size {
			t.Errorf("the array's own list has %d lines", rows)
		}
		if out := c.Billet("cancel", "huge"); out.Code != 0 {
			t.Fatalf("%+v", out)
		}
		if status := c.AwaitState("huge", api.Cancelled); status.Counts[api.Cancelled] != size {
			t.Errorf("%+v", status)
		}
		awaitCancelledEvents(c, size)
	})
	t.Run("gangs", func(t *testing.T) {
		c := startWithOtherUser(t)
		var entries []api.Task
		for i := range gangs {
			entries = append(entries, api.Task{
				ID:      fmt.Sprint("g", i),
				Gang:    fmt.Sprint("g", i),
				Count:   1000,
				Context: "study",
				Command: []string{"true"},
				Zone:    "h1",
			})
		}
		c.Submit(entries...)
		out := c.Billet("cancel", "--context", "study")
		if out.Code != 0 || !strings.Contains(out.Stdout, fmt.Sprint(1000*gangs, " cancelled")) {
			t.Fatalf("%+v", out)
		}
		awaitCancelledEvents(c, 1000*gangs)
	})
	t.Run("environments", func(t *testing.T) {
		c := startWithOtherUser(t)
		for i := range 1140 {
			env := map[string]string{"A": fmt.Sprintf("%125000d", i), "B": fmt.Sprintf("%125000d", i)}
			_, err := c.Client.Submit(c.Context(), api.Document{Tasks: []api.Task{{Command: []string{"true"}, Zone: "nowhere", Env: env}}})
			if err != nil {
				t.Logf("task %d: %v", i+1, err)
				if !strings.Contains(err.Error(), "limit of 128 MiB") {
					t.Error("the error does not state the limit")
				}
				return
			}
		}
		t.Error("none was refused")
	})
}

// startWithOtherUser starts a pool in which another user runs one command after another on h2, until the test ends.
func startWithOtherUser(t *testing.T) *harness.Cluster {
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 2, WorkerFlags: []string{"--log-level", "info"}})
	run := func() time.Duration {
		began := time.Now()
		args := []string{"run", "--server", c.URL, "--client", "other", "--zone", "h2", "--", "true"}
		if said, err := harness.Command(context.Background(), "billet", args, c.Environment()).CombinedOutput(); err != nil {
			t.Errorf("the other user's command: %v: %s", err, said)
		}
		return time.Since(began)
	}
	var alone, crowded []time.Duration
	for range 5 {
		alone = append(alone, run())
	}
	began := time.Now()
	done := make(chan struct{})
	go func() {
		defer close(done)
		for more := true; more; more = t.Context().Err() == nil && !t.Failed() {
			crowded = append(crowded, run())
		}
	}()
	t.Cleanup(func() {
		<-done
		if lost := c.Server.LogLines("host is lost"); len(lost) > 0 {
			t.Errorf("healthy hosts were lost: %+v", lost)
		}
		slices.Sort(alone)
		slices.Sort(crowded)
		_, rest, _ := strings.Cut(harness.ReadFile(t, fmt.Sprintf("/proc/%d/status", c.Server.Cmd.Process.Pid)), "VmHWM:")
		peakKiB, err := strconv.Atoi(strings.Fields(rest)[0])
		expect.NoError(t, err)
		idle := alone[len(alone)/2]
		median := crowded[len(crowded)/2]
		worst := crowded[len(crowded)-1]
		t.Logf("%d other runs in %s: median %s (%.1f times idle), worst %s; the scheduler's peak was %d MiB",
			len(crowded), time.Since(began).Round(time.Second), median, float64(median)/float64(idle), worst, peakKiB>>10)
		if *crowding && (worst >= 2*time.Second || peakKiB >= 1<<20) {
			t.Error("want every run under 2 s, and a peak under 1 GiB")
		}
	})
	return c
}

func countLines(c *harness.Cluster, args ...string) (n int) {
	c.T.Helper()
	cmd := harness.Command(c.T.Context(), "billet", append(args, "--server", c.URL), c.Environment())
	out, err := cmd.StdoutPipe()
	expect.NoError(c.T, err)
	expect.NoError(c.T, cmd.Start())
	for lines := bufio.NewScanner(out); lines.Scan(); {
		n++
	}
	expect.NoError(c.T, cmd.Wait())
	return n
}

// awaitCancelledEvents waits for as long as their number grows.
func awaitCancelledEvents(c *harness.Cluster, want int) {
	c.T.Helper()
	stream, err := c.JS.Stream(c.Context(), pool.StreamName(bus.Events))
	expect.NoError(c.T, err)
	for seen := 0; seen != want; {
		expect.Eventually(c.T, func() error {
			info, err := stream.Info(c.Context(), jetstream.WithSubjectFilter("billet.default.events.cancelled.*"))
			if err != nil {
				return err
			}
			before := seen
			seen = 0
			for _, n := range info.State.Subjects {
				seen += int(n)
			}
			return expect.That(seen > before && seen <= want, "%d of %d tasks have a final event", seen, want)
		})
	}
}
