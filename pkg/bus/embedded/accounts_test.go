package embedded

import (
	"errors"
	"fmt"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/setup"
	"github.com/billet-sched/billet/pkg/bus"
)

// BenchmarkHosts is what hosts cost with an account each and TLS, and without. The
// figures are processor time and live memory, for both ends of the connections.
func BenchmarkHosts(b *testing.B) {
	for _, hosts := range []int{1000, 3000} {
		for _, kind := range []string{"open", "secure"} {
			b.Run(fmt.Sprint(hosts, "/", kind), func(b *testing.B) {
				for range b.N {
					measureHosts(b, hosts, kind == "secure")
				}
			})
		}
	}
}

func measureHosts(b *testing.B, hosts int, secure bool) {
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	measure := func(unit string, per int, work func()) {
		before := processorTime()
		work()
		b.ReportMetric(float64((processorTime()-before).Microseconds())/float64(per), unit)
	}
	const pool = bus.Pool("default")
	holders := make([]setup.Holder, hosts)
	for i := range holders {
		holders[i] = setup.Holder{Role: bus.HostRole, Name: fmt.Sprint("h", i)}
	}
	cfg := Config{Listen: "127.0.0.1:0", DataDir: b.TempDir()}
	var made *setup.Setup
	var server *Server
	var err error
	if secure {
		cfg.Setup = b.TempDir()
		measure("µs-to-generate/host", hosts, func() {
			made, err = setup.Create(cfg.Setup, setup.Plan{Servers: []string{"127.0.0.1"}, Pools: []string{string(pool)}, Administrators: []string{"admin"}}, holders)
		})
		check(err)
	}
	measure("µs-to-start/host", hosts, func() { server, err = Start(cfg) })
	check(err)
	defer server.Stop()
	longTimeouts := []nats.Option{nats.Timeout(time.Minute), nats.PingInterval(time.Hour)}
	login, err := server.Login()
	check(err)
	worker, err := login.Connect(bus.AsWorker("w"), longTimeouts...)
	check(err)
	defer worker.Close()
	js, err := jetstream.New(worker, jetstream.WithDefaultTimeout(time.Minute))
	check(err)
	_, err = js.CreateStream(b.Context(), jetstream.StreamConfig{Name: "beats", Subjects: []string{pool.Heartbeat("*")}, Storage: jetstream.MemoryStorage, MaxMsgsPerSubject: 1})
	check(err)

	empty, conns := liveMemory(), make([]*nats.Conn, hosts)
	measure("µs-to-connect/host", hosts, func() {
		for i, h := range holders {
			access := bus.Access{Server: server.URL(), Alone: true}
			if secure {
				access.Creds = made.Credentials(h)
			}
			login, err := access.Resolve()
			check(err)
			conns[i], err = login.Connect(bus.AsHost(h.Name), longTimeouts...)
			check(err)
			b.Cleanup(conns[i].Close)
			_, ordersErr := conns[i].Subscribe(pool.Orders(h.Name), func(*nats.Msg) {})
			check(errors.Join(ordersErr, conns[i].Flush()))
		}
	})
	beat := func() {
		for i, nc := range conns {
			reply, err := nc.Request(pool.Heartbeat(holders[i].Name), make([]byte, 300), time.Minute)
			check(err)
			_, err = transport.Acknowledgement(reply)
			check(err)
		}
	}
	beat()
	b.ReportMetric(float64(liveMemory()-empty)/1024/float64(hosts), "KiB/host")
	measure("µs/heartbeat", hosts, beat)
	for _, nc := range conns {
		nc.Close()
	}
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func liveMemory() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc + stats.StackInuse)
}
