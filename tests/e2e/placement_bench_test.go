package e2e

import (
	"context"
	"fmt"
	"testing"

	psprocess "github.com/shirou/gopsutil/v4/process"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// BenchmarkWaitingGangs compares the scheduler's CPU time for 200 short tasks while 10,000 gangs of
// two wait, with the same with plain tasks waiting. One member of each gang would fit.
func BenchmarkWaitingGangs(b *testing.B) {
	for name, memory := range map[string]api.Quantity{"alike": 0, "unlike": 1 << 10} {
		b.Run(name, func(b *testing.B) {
			var plain, gangs float64
			for b.Loop() {
				plain += cpuBeside(b, func(i int) api.Task {
					return api.Task{Resources: api.Resources{api.CPU: 4 * api.Core, api.Memory: 64<<20 + memory*api.Quantity(i)}}
				})
				gangs += cpuBeside(b, func(i int) api.Task {
					return api.Task{
						Gang:      fmt.Sprint("g", i),
						Resources: api.Resources{api.CPU: 2 * api.Core, api.Memory: 64<<20 + memory*api.Quantity(i)},
					}
				})
			}
			b.ReportMetric(plain/float64(b.N), "plain-cpu-s")
			b.ReportMetric(gangs/float64(b.N), "gangs-cpu-s")
			b.ReportMetric(gangs/plain, "gangs/plain")
			if gangs > 2*plain {
				b.Errorf("the gangs cost %.1f times as much as plain tasks, want at most twice", gangs/plain)
			}
		})
	}
}

// cpuBeside returns the scheduler's CPU seconds for one user's short tasks, from the moment that all another's pairs wait.
func cpuBeside(b *testing.B, waiting func(i int) api.Task) float64 {
	c := harness.Start(b, harness.Config{
		Embedded:    true,
		Hosts:       1,
		WorkerFlags: []string{"--log-level", "info"},
		AgentFlags:  []string{"--log-level", "info"},
	})
	defer c.Server.Stop()
	defer c.Agents["h1"].Stop()
	defer c.Client.Close()
	ctx, cancel := context.WithTimeout(b.Context(), 3*expect.Timeout)
	defer cancel()
	other, err := client.Connect(ctx, client.Config{Server: c.URL, Name: "other"})
	expect.NoError(b, err)
	defer other.Close()

	c.Submit(api.Task{ID: "long", Command: []string{"sleep", "180"}, Priority: 1})
	pairs := make([]api.Task, 10_000)
	for i := range pairs {
		pairs[i] = waiting(i)
		pairs[i].ID = fmt.Sprint("w", i)
		pairs[i].Count = 2
		pairs[i].Command = []string{"true"}
		pairs[i].Context = "waiting"
	}
	c.Submit(pairs...)
	// A large document is admitted over several steps. Its last task then waits for a host.
	last := pairs[len(pairs)-1]
	expect.Eventually(b, func() error {
		why, err := c.Client.Why(ctx, last.ID)
		if err != nil {
			return err
		}
		admitted := len(why.Nearest) > 0 && (last.Gang == "" || why.Reasons[0].Code == activity.Gang)
		return expect.That(admitted, "%s", why.Summary)
	})

	before := cpuSeconds(b, c.Server)
	_, err = other.Submit(ctx, api.Document{Tasks: []api.Task{{ID: "short", Count: 200, Command: []string{"true"}}}})
	expect.NoError(b, err)
	_, err = other.Wait(ctx, "short")
	expect.NoError(b, err)
	used := cpuSeconds(b, c.Server) - before

	expect.NoError(b, c.Client.CancelContext(ctx, "waiting"))
	c.Cancel("long")
	c.AwaitState("long", api.Cancelled)
	return used
}

func cpuSeconds(b *testing.B, p *harness.Process) float64 {
	times, err := (&psprocess.Process{Pid: int32(p.Cmd.Process.Pid)}).Times()
	expect.NoError(b, err)
	return times.User + times.System
}
