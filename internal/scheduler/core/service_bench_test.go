package core

import (
	"fmt"
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// BenchmarkService takes a service from its submission through a drain of 1% of the
// hosts, with a follower and the agents. Time should grow with the size.
func BenchmarkService(b *testing.B) {
	for _, hosts := range []int{100, 1000} {
		b.Run(fmt.Sprint("hosts=", hosts), func(b *testing.B) {
			for b.Loop() {
				w := newWorld(b.Fatalf)
				for n := range hosts {
					w.join(api.Host{ID: fmt.Sprint("h", n), Zone: fmt.Sprint(n % 5), Capacity: api.Resources{api.CPU: 100 * api.Core}})
					w.beats[fmt.Sprint("h", n)].Interval = 1 << 50
				}
				w.submitDocument("ann", api.Document{Services: []api.Service{{
					Name: "db", Partitions: 20 * hosts, Command: []string{"db"}, Resources: api.Resources{api.CPU: api.Core},
					Spread: api.SpreadZone, Roles: []api.Role{{Name: "leader", Count: 1}, {Name: "follower", Count: 2}},
				}}})
				w.quiesce()
				for n := range hosts / 100 {
					w.control(Control{Sender: "ann", Request: protocol.ControlRequest{Drain: &protocol.Drain{Host: fmt.Sprint("h", n)}}})
				}
				w.quiesce()
				if status, _ := w.writer.Service("db"); !status.Settled || w.writer.replicated.Hosts.Get("h0").Tasks() > 0 {
					b.Fatalf("%+v", status)
				}
			}
		})
	}
}
