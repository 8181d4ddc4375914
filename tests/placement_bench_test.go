package tests

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	psprocess "github.com/shirou/gopsutil/v4/process"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// BenchmarkWaitingGangs sets the scheduler's CPU time for 200 short tasks while 10,000 gangs of
// two wait against the same with plain tasks waiting. One member of each gang would fit.
func BenchmarkWaitingGangs(b *testing.B) {
	for name, memory := range map[string]api.Quantity{"alike": 0, "unlike": 1 << 10} {
		b.Run(name, func(b *testing.B) {
			var plain, gangs float64
			for b.Loop() {
				plain += cpuBeside(b, func(i int) api.Task {
					return api.Task{Resources: api.Resources{api.CPU: 4 * api.Core, api.Memory: 64<<20 + memory*api.Quantity(i)}}
				})
				gangs += cpuBeside(b, func(i int) api.Task {
					return api.Task{Gang: fmt.Sprint("g", i), Resources: api.Resources{api.CPU: 2 * api.Core, api.Memory: 64<<20 + memory*api.Quantity(i)}}
				})
			}
			b.ReportMetric(plain/float64(b.N), "plain-cpu-s")
			b.ReportMetric(gangs/float64(b.N), "gangs-cpu-s")
			b.ReportMetric(gangs/plain, "gangs/plain")
		})
	}
}

// cpuBeside returns the scheduler's CPU seconds for one user's short tasks, from the moment that all another's pairs wait.
func cpuBeside(b *testing.B, waiting func(i int) api.Task) float64 {
	check := func(err error) {
		b.Helper()
		if err != nil {
			b.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(b.Context(), 3*patience)
	defer cancel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	check(listener.Close())
	dir, address := b.TempDir(), listener.Addr().String()
	start := func(program string, args ...string) *exec.Cmd {
		cmd := command(ctx, program, args, []string{"HOME=" + dir, "PATH=/usr/bin:/bin"})
		check(cmd.Start())
		return cmd
	}
	stop := func(cmd *exec.Cmd) {
		check(cmd.Process.Signal(syscall.SIGTERM))
		check(cmd.Wait())
	}
	connect := func(name string) (c *client.Client) {
		check(poll(func() (err error) {
			c, err = client.Connect(ctx, client.Config{Server: "nats://" + address, Name: name})
			return err
		}))
		return c
	}
	run := func(c *client.Client, tasks ...api.Task) {
		_, err := c.Submit(ctx, api.Document{Tasks: tasks})
		check(err)
	}
	scheduler := start("scheduler", "--embedded", "--listen", address, "--data-dir", filepath.Join(dir, "store"))
	defer stop(scheduler)
	ann, bob := connect("ann"), connect("bob")
	defer ann.Close()
	defer bob.Close()
	defer stop(start("runtime-agent", "--server", "nats://"+address, "--data-dir", filepath.Join(dir, "agent"),
		"--capacity", "cpu=4,memory=8Gi", "--memory-threshold", "100"))

	run(ann, api.Task{ID: "long", Command: []string{"sleep", "180"}, Priority: 1})
	pairs := make([]api.Task, 10_000)
	for i := range pairs {
		pairs[i] = waiting(i)
		pairs[i].ID, pairs[i].Count, pairs[i].Command, pairs[i].Context = fmt.Sprint("w", i), 2, []string{"true"}, "waiting"
	}
	run(ann, pairs...)
	// A large document is taken in over several steps. Its last task then waits for a host.
	check(poll(func() error {
		why, err := ann.Why(ctx, pairs[len(pairs)-1].ID)
		return cmp.Or(err, unless(len(why.Nearest) > 0 && (pairs[0].Gang == "" || why.Reasons[0].Code == activity.Gang), "%s", why.Summary))
	}))

	process, err := psprocess.NewProcess(int32(scheduler.Process.Pid))
	check(err)
	before, err := process.Times()
	check(err)
	run(bob, api.Task{ID: "short", Count: 200, Command: []string{"true"}})
	_, err = bob.Wait(ctx, "short")
	check(err)
	after, err := process.Times()
	check(err)

	check(ann.CancelContext(ctx, "waiting"))
	check(ann.Cancel(ctx, "long"))
	_, err = ann.Wait(ctx, "long")
	check(err)
	return after.User + after.System - before.User - before.System
}
