package webtest

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// Exits is the command of a simulated task that ends with a code after a time. Any
// other command runs until it is stopped.
func Exits(code int, after time.Duration) []string {
	return []string{"exit", strconv.Itoa(code), after.String()}
}

// simulation is hosts that make an agent's decisions on one connection, and start nothing.
type simulation struct {
	nc   *nats.Conn
	pool bus.Pool
	// hosts is by the subject of their orders.
	hosts map[string]*simulated
}

type simulated struct {
	id         string
	reconciler *reconcile.Reconciler
	parts      transport.Assembler
	beatAt     time.Time
	ends       []ending
}

type ending struct {
	at     time.Time
	report protocol.Report
}

// Simulate adds hosts that take tasks but no replicas, and returns once they have all
// joined. After silence, they say no more.
func (p *Pool) Simulate(hosts ...api.Host) (silence func()) {
	silence = p.serve(bus.AsHost("simulated"), func(ctx context.Context, nc *nats.Conn) error {
		return (&simulation{nc: nc, pool: bus.Pool(p.Name), hosts: map[string]*simulated{}}).run(ctx, hosts)
	})
	for _, h := range []api.Host{hosts[len(hosts)-1], hosts[0]} {
		p.Eventually(h.ID+" joins", func() bool {
			_, err := p.Client.DrainStatus(p.T.Context(), h.ID)
			return err == nil
		})
	}
	return silence
}

func (s *simulation) run(ctx context.Context, hosts []api.Host) error {
	orders := make(chan *nats.Msg, 1<<16)
	for _, host := range hosts {
		h := &simulated{id: host.ID, reconciler: reconcile.New(host, "simulated", reconcile.State{})}
		s.hosts[s.pool.Orders(h.id)] = h
		if _, err := s.nc.ChanSubscribe(s.pool.Orders(h.id), orders); err != nil {
			return err
		}
		if err := s.send(h); err != nil {
			return err
		}
	}
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	for {
		var err error
		select {
		case msg := <-orders:
			err = s.take(s.hosts[msg.Subject], msg)
		case now := <-ticker.C:
			for _, h := range s.hosts {
				err = errors.Join(err, s.tick(h, now))
			}
		case <-ctx.Done():
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (s *simulation) take(h *simulated, msg *nats.Msg) error {
	data, whole := h.parts.Add(msg)
	if !whole {
		return nil
	}
	var order protocol.Order
	if err := codec.Unmarshal(data, &order); err != nil {
		return err
	}
	h.reconciler.Order(order)
	return s.send(h)
}

func (s *simulation) tick(h *simulated, now time.Time) error {
	due := false
	for i, end := range h.ends {
		if !end.at.IsZero() && now.After(end.at) {
			h.reconciler.Observe(end.report)
			h.ends[i].at = time.Time{}
			due = true
		}
	}
	if now.After(h.beatAt) {
		h.reconciler.Tick()
	} else if !due {
		return nil
	}
	return s.send(h)
}

// send carries out the reconciler's effects, and those that follow from them.
func (s *simulation) send(h *simulated) (err error) {
	effects := h.reconciler.Effects()
	if effects.Heartbeat {
		beat := h.reconciler.Heartbeat()
		h.beatAt = time.Now().Add(beat.Interval)
		err = s.nc.Publish(s.pool.Heartbeat(h.id), codec.MustMarshal(beat))
	}
	if len(effects.Reports) > 0 {
		err = errors.Join(err, s.nc.Publish(s.pool.Report(h.id),
			codec.MustMarshal(protocol.Reports{Version: protocol.Version, Reports: effects.Reports})))
	}
	for _, attempt := range effects.Start {
		h.reconciler.Observe(protocol.Report{Key: attempt.Key, Started: true})
		if argv := attempt.Command; argv[0] == "exit" {
			code, codeErr := strconv.Atoi(argv[1])
			after, timeErr := time.ParseDuration(argv[2])
			h.ends = append(h.ends, ending{
				time.Now().Add(after),
				protocol.Report{Key: attempt.Key, Started: true, Outcome: protocol.Exited, ExitCode: &code},
			})
			err = errors.Join(err, codeErr, timeErr)
		}
	}
	for _, key := range effects.Stop {
		h.reconciler.Observe(protocol.Report{Key: key, Started: true, Outcome: protocol.Stopped})
	}
	if err != nil || len(effects.Start)+len(effects.Stop) == 0 {
		return err
	}
	return s.send(h)
}
