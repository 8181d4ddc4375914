package tests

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
)

var crowding = flag.Bool("crowding", false, "run TestCrowding at full size, as a benchmark, and print its figures")

// TestCrowding has one user submit, list and cancel large work while another runs small commands.
// It checks results only. With -crowding it is a benchmark, which prints and checks how long the others
// waited, and the scheduler's memory.
func TestCrowding(t *testing.T) {
	size, gangs := 20_000, 10
	if *crowding {
		size, gangs = 1_000_000, 1000
	} else {
		t.Parallel()
	}
	t.Run("array", func(t *testing.T) {
		c := crowd(t)
		c.submit(api.Task{ID: "huge", Count: size, Command: []string{"sleep", "600"}, Zone: "h1"})
		if out := c.billet("tasks", "--owner", clientName); strings.Count(out.stdout, "\n") != 2 {
			t.Errorf("the list is not one row: %+v", out)
		}
		if rows := c.countLines("tasks", "--array", "huge"); rows != 1+size {
			t.Errorf("the array's own list has %d lines", rows)
		}
		if out := c.billet("cancel", "huge"); out.code != 0 {
			t.Fatalf("%+v", out)
		}
		if status := c.await("huge", api.Cancelled); status.Counts[api.Cancelled] != size {
			t.Errorf("%+v", status)
		}
		c.awaitCancelledEvents(size)
	})
	t.Run("gangs", func(t *testing.T) {
		c := crowd(t)
		var entries []api.Task
		for i := range gangs {
			entries = append(entries, api.Task{Gang: fmt.Sprint("g", i), Count: 1000, Context: "study", Command: []string{"true"}, Zone: "h1"})
		}
		c.submit(entries...)
		if out := c.billet("cancel", "--context", "study"); out.code != 0 || !strings.Contains(out.stdout, fmt.Sprint(1000*gangs, " cancelled")) {
			t.Fatalf("%+v", out)
		}
		c.awaitCancelledEvents(1000 * gangs)
	})
	t.Run("environments", func(t *testing.T) {
		c := crowd(t)
		for i := range 1140 {
			env := map[string]string{"A": fmt.Sprintf("%125000d", i), "B": fmt.Sprintf("%125000d", i)}
			_, err := c.client.Submit(c.context(), api.Document{Tasks: []api.Task{{Command: []string{"true"}, Zone: "nowhere", Env: env}}})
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

// crowd starts a pool in which another user runs one command after another on h2, until the test ends.
func crowd(t *testing.T) *cluster {
	c := startCluster(t, setup{embedded: true, hosts: 2, workerFlags: []string{"--log-level", "info"}})
	run := func() time.Duration {
		began := time.Now()
		args := []string{"run", "--server", c.url, "--client", "other", "--zone", "h2", "--", "true"}
		if said, err := command(context.Background(), "billet", args, c.environment()).CombinedOutput(); err != nil {
			t.Errorf("the other user's command: %v: %s", err, said)
		}
		return time.Since(began)
	}
	var alone, crowded []time.Duration
	for range 5 {
		alone = append(alone, run())
	}
	began, done := time.Now(), make(chan struct{})
	go func() {
		defer close(done)
		for more := true; more; more = t.Context().Err() == nil && !t.Failed() {
			crowded = append(crowded, run())
		}
	}()
	t.Cleanup(func() {
		<-done
		if lost := c.server.logged("host is lost"); len(lost) > 0 {
			t.Errorf("healthy hosts were lost: %+v", lost)
		}
		slices.Sort(alone)
		slices.Sort(crowded)
		_, rest, _ := strings.Cut(readFile(t, fmt.Sprintf("/proc/%d/status", c.server.cmd.Process.Pid)), "VmHWM:")
		peakKiB, err := strconv.Atoi(strings.Fields(rest)[0])
		must(t, err)
		idle, median, worst := alone[len(alone)/2], crowded[len(crowded)/2], crowded[len(crowded)-1]
		t.Logf("%d other runs in %s: median %s (%.1f times idle), worst %s; the scheduler's peak was %d MiB",
			len(crowded), time.Since(began).Round(time.Second), median, float64(median)/float64(idle), worst, peakKiB>>10)
		if *crowding && (worst >= 2*time.Second || peakKiB >= 1<<20) {
			t.Error("want every run under 2 s, and a peak under 1 GiB")
		}
	})
	return c
}

func (c *cluster) countLines(args ...string) (n int) {
	c.t.Helper()
	cmd := command(c.t.Context(), "billet", append(args, "--server", c.url), c.environment())
	out, err := cmd.StdoutPipe()
	must(c.t, err)
	must(c.t, cmd.Start())
	for lines := bufio.NewScanner(out); lines.Scan(); {
		n++
	}
	must(c.t, cmd.Wait())
	return n
}

// awaitCancelledEvents waits for as long as their number grows.
func (c *cluster) awaitCancelledEvents(want int) {
	c.t.Helper()
	stream, err := c.js.Stream(c.context(), bus.Pool(api.DefaultPool).StreamName(bus.Events))
	must(c.t, err)
	for seen := 0; seen != want; {
		eventually(c.t, func() error {
			info, err := stream.Info(c.context(), jetstream.WithSubjectFilter("billet.default.events.cancelled.*"))
			if err != nil {
				return err
			}
			before := seen
			seen = 0
			for _, n := range info.State.Subjects {
				seen += int(n)
			}
			return unless(seen > before && seen <= want, "%d of %d tasks have a final event", seen, want)
		})
	}
}
