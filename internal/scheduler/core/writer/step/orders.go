package step

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/api"
)

// OrderTransit is how long a heartbeat may lag behind an order without that being a gap.
const OrderTransit = 500 * time.Millisecond

// Agent is the writer's contact with the agent of one host.
type Agent struct {
	// Heard is when its last heartbeat arrived, and Echo the fencing token in that.
	Heard time.Time
	Echo  protocol.FencingToken
	// Missed is when a heartbeat was last found to be overdue. Only hosts with replicas are watched for that.
	Missed time.Time
	// Ordered is when it was last sent an order or asked for something.
	Ordered time.Time
	// Withheld means that an order was held back, and that it needs a full one.
	Withheld bool

	// pending is the order that it gets at the end of the step, and replicas those that the order must describe.
	pending  *protocol.Order
	replicas []*service.Replica
}

// Overdue reports whether the agent has missed a heartbeat, and has not been heard since.
func (a *Agent) Overdue() bool { return a.Missed.After(a.Heard) }

// HasOrder reports whether the agent gets an order at the end of this step.
func (a *Agent) HasOrder() bool { return a.pending != nil }

// Agent returns the writer's contact with a host's agent.
func (s *Step) Agent(h *host.Host) *Agent { return GetOrCreate(s.agents, h) }

// ForgetAgent drops what is kept about a host's agent.
func (s *Step) ForgetAgent(h *host.Host) { delete(s.agents, h) }

// outbox is the orders of one step.
type outbox struct {
	// ordered lists the hosts that have a pending order, and described the replicas that those describe.
	ordered   []*host.Host
	described map[*service.Replica]bool
	// notices are the orders without a fencing token.
	notices []protocol.Order
}

// Order returns the order that a host gets at the end of this step. Every decision
// that gives a host an order number must call it, or the agent sees a gap.
func (s *Step) Order(h *host.Host) *protocol.Order {
	a := s.Agent(h)
	if a.pending == nil {
		a.pending = &protocol.Order{Version: protocol.Version, Host: h.ID()}
		s.ordered = append(s.ordered, h)
	}
	return a.pending
}

// OrderAll has a host's order list everything that it should run.
func (s *Step) OrderAll(h *host.Host) { s.Order(h).Full = true }

// OrderStart has a task's host start its last attempt.
func (s *Step) OrderStart(t *task.Task) {
	order := s.Order(t.Host())
	order.Start = append(order.Start, s.attemptOf(t))
}

// OrderResume gives a task's host the attempt that it has again, now with its image's digest.
func (s *Step) OrderResume(t *task.Task) {
	order := s.Order(t.Host())
	order.Resume = append(order.Resume, s.attemptOf(t))
}

// OrderReplica has the order for a replica's host say how the replica is at the end of the step.
func (s *Step) OrderReplica(r *service.Replica) {
	s.Order(r.Host())
	if s.described[r] {
		return
	}
	if s.described == nil {
		s.described = map[*service.Replica]bool{}
	}
	s.described[r] = true
	a := s.Agent(r.Host())
	a.replicas = append(a.replicas, r)
}

// Notify sends an agent an order without a fencing token.
func (s *Step) Notify(host, instance string, notice protocol.Order) {
	notice.Version = protocol.Version
	notice.Host = host
	notice.Instance = instance
	s.notices = append(s.notices, notice)
}

// WithholdOrders drops the step's orders, apart from notices.
func (s *Step) WithholdOrders() {
	for _, h := range s.ordered {
		a := s.Agent(h)
		a.pending = nil
		a.replicas = nil
		a.Withheld = true
	}
	s.ordered = nil
}

// TakeOrders returns the step's orders. Call it after Commit. describe says how a replica should be.
func (s *Step) TakeOrders(describe func(*service.Replica) protocol.Replica) []protocol.Order {
	orders := make([]protocol.Order, 0, len(s.ordered)+len(s.notices))
	if len(s.ordered) > 0 {
		token := s.Sign(s.Token())
		for _, h := range s.ordered {
			orders = append(orders, s.takeOrder(h, token, describe))
		}
	}
	// Notices go last, so that a heartbeat which one calls for echoes this step's order.
	orders = append(orders, s.notices...)
	s.outbox = outbox{}
	return orders
}

func (s *Step) takeOrder(h *host.Host, token protocol.FencingToken, describe func(*service.Replica) protocol.Replica) protocol.Order {
	a := s.Agent(h)
	order := *a.pending
	replicas := a.replicas
	if order.Full {
		order = s.fullOrder(h)
		replicas = s.Services.OnInOrder(h)
	}
	for _, r := range replicas {
		if r.Stopping() {
			order.Drop = append(order.Drop, r.Key())
		} else {
			order.Replicas = append(order.Replicas, describe(r))
		}
	}
	order.Token = token
	order.Instance = h.Instance()
	order.Number = h.OrderNumber()
	order.Term = h.Term()
	if a.Echo != (protocol.FencingToken{}) && a.Echo.Writer != token.Writer {
		order.Follows = new(a.Echo)
		order.Overrules = a.Echo.Compare(token) > 0 && s.Foreign(a.Echo)
	}
	if len(order.Start)+len(order.Replicas) > 0 && h.Overcommitted() {
		order.Capacity = h.Effective()
	}
	a.pending = nil
	a.replicas = nil
	a.Ordered = s.Now()
	return order
}

func (s *Step) fullOrder(h *host.Host) protocol.Order {
	order := protocol.Order{Version: protocol.Version, Host: h.ID(), Full: true, Interval: s.Config.BeatInterval()}
	// In order of assignment, so that the agent's own check sees each hold come about.
	for _, t := range s.Tasks.ActiveInOrder(h) {
		switch {
		case t.Stopping():
			order.Stop = append(order.Stop, t.Key())
		case t.State() == api.Running:
			order.Keep = append(order.Keep, t.Key())
			if t.Adopted() && t.Spec().Image != "" {
				order.Resume = append(order.Resume, s.attemptOf(t))
			}
		case h.FirstRelease() && len(protocol.NeededFeatures(t.Spec())) > 0:
			// Its agent has been downgraded, and would run the command without what the task needs.
			order.Keep = append(order.Keep, t.Key())
		default:
			order.Start = append(order.Start, s.attemptOf(t))
		}
	}
	running := len(order.Keep)
	for _, t := range s.Tasks.GivenUp(h) {
		order.Keep = append(order.Keep, t.Key())
	}
	slices.Sort(order.Keep[running:])
	return order
}

// attemptOf returns what a host needs to start a task's last attempt.
func (s *Step) attemptOf(t *task.Task) protocol.Attempt {
	spec := t.Submitted()
	spec.Env = environment(t)
	signed := protocol.InventoryEntry{
		Report: protocol.Report{Key: t.Key()}, Task: t.ID(), Number: t.Attempts(),
		Fingerprint: t.Fingerprint(), Owner: t.Owner(), Context: t.Context(),
	}
	return protocol.Attempt{
		Key: t.Key(), Task: t.ID(), Number: t.Attempts(), Context: t.Context(), Owner: t.Owner(), Fingerprint: t.Fingerprint(),
		Exclusivity: spec.Exclusivity, Resources: t.Resources(), GPUs: t.Last().GPUs, ExecSpec: protocol.ExecSpecOf(&spec),
		ImageDigest: t.ImageDigest(), Traceparent: t.Trace(), MAC: s.AttemptMAC(t.Host(), &signed),
	}
}

// environment adds to a task's own the variables that tell it its place in an array or a gang.
func environment(t *task.Task) map[string]string {
	if t.Array() == nil && t.Gang() == nil {
		return t.Env()
	}
	env := map[string]string{}
	maps.Copy(env, t.Env())
	if a := t.Array(); a != nil {
		env["BILLET_INDEX"] = strconv.Itoa(t.Index())
		env["BILLET_COUNT"] = strconv.Itoa(a.Size())
	}
	if g := t.Gang(); g != nil {
		hosts := make([]string, len(g.Members()))
		for i, member := range g.Members() {
			if member.Attempts() > 0 {
				hosts[i] = member.Host().ID()
			}
		}
		env["BILLET_GANG"] = t.Spec().Gang
		env["BILLET_GANG_HOSTS"] = strings.Join(hosts, ",")
		env["BILLET_GANG_SIZE"] = strconv.Itoa(len(hosts))
		env["BILLET_RANK"] = strconv.Itoa(slices.Index(g.Members(), t))
	}
	return env
}
