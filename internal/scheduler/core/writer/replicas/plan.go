package replicas

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/platform/boolcmp"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/solver"
)

const (
	// retryEvery is the least time between two searches for room for missing replicas.
	retryEvery = time.Second
	// A plan that no longer fits is made again after a pause that doubles between these.
	minBackoff, maxBackoff = 100 * time.Millisecond, time.Minute
)

// plan is the solver's latest result, and what is left of it to do.
type plan struct {
	report   activity.Rebalance
	unplaced []activity.Shortfall
	pending  []stage
	trace    string
	// failure is why there is no plan.
	failure error
	// mayAdvance means that a pending stage may have become able to begin.
	mayAdvance bool
	// made is when the pool was looked at, and version that of its hosts then.
	made    time.Time
	version uint64
	backoff time.Duration
}

// Job is a problem to solve away from the commit loop. It shares nothing that changes.
type Job struct {
	Cause, Trace string
	problem      solver.Problem
	options      solver.Options
	specs        map[string]*api.Service
	// others counts the further causes that came before it was taken.
	others    int
	notBefore time.Time
	// retry means that nothing has happened but tasks coming and going.
	retry bool
}

// Solve works the job out.
func (j *Job) Solve(ctx context.Context) (solver.Result, error) {
	return solver.Solve(ctx, j.problem, j.options)
}

// Report describes the job's result.
func (j *Job) Report(r solver.Result) activity.Rebalance {
	return activity.Rebalance{
		Cause: j.Cause, Before: r.Before, After: r.After, Summary: r.Summary, Planned: len(r.Moves), TraceID: task.TraceID(j.Trace),
		Moves: listed(r.Moves), Unplaced: listed(r.Unplaced),
	}
}

// listed returns a copy of as much as a report lists. It is never nil.
func listed[T any](all []T) []T { return append([]T{}, all[:min(len(all), activity.MaxListed)]...) }

// Rebalance calls for a new plan, and returns the trace that the cause's effects belong to.
func (c *Controller) Rebalance(cause, trace string) string {
	if trace == "" && c.due != nil {
		trace = c.due.Trace
	}
	if trace == "" && c.Config.NewTrace != nil {
		trace = c.Config.NewTrace(cause)
	}
	if c.due == nil {
		c.due = &Job{Cause: cause, Trace: trace}
	} else {
		c.due.others++
		c.due.notBefore = time.Time{}
	}
	return trace
}

// HostsChanged is Rebalance for a cause that matters only if there are services.
func (c *Controller) HostsChanged(cause, trace string) string {
	if c.Services.Len() == 0 {
		return trace
	}
	return c.Rebalance(cause, trace)
}

// RequestRebalance is Rebalance at an operator's word, which also allows the moves that have failed.
func (c *Controller) RequestRebalance(client, trace string) error {
	if err := c.CheckOperator(client, "ask for a rebalance"); err != nil {
		return err
	}
	clear(c.failedMoves)
	c.Rebalance(client+" asked for it", trace)
	return nil
}

func (c *Controller) abandonPlan(objection string) {
	c.plan.pending = nil
	if c.due == nil {
		c.Rebalance("the plan no longer fitted ("+objection+")", c.plan.trace)
		c.due.notBefore = c.Now().Add(c.plan.backoff)
		c.plan.backoff = min(max(2*c.plan.backoff, minBackoff), maxBackoff)
	}
}

func (c *Controller) planning() bool { return c.due != nil || c.solving != nil && !c.solving.retry }

// NextJob returns the rebalance that is due, or nil. Stages of the last plan that
// have not begun are given up, so that the problem stays true.
func (c *Controller) NextJob(now time.Time) *Job {
	idle := c.due == nil && len(c.plan.pending) == 0
	if idle && len(c.plan.unplaced) > 0 && c.plan.version != c.Hosts.Version() && now.Sub(c.plan.made) >= retryEvery {
		c.due = &Job{Cause: "room may have come free", Trace: c.plan.trace, retry: true}
	}
	job := c.due
	if job == nil || c.solving != nil || now.Before(job.notBefore) {
		return nil
	}
	if job.others > 0 {
		job.Cause += fmt.Sprintf(", and %d more", job.others)
	}
	c.describeProblem(job)
	c.due = nil
	c.solving = job
	c.plan.pending = nil
	c.plan.made = now
	c.plan.version = c.Hosts.Version()
	return job
}

// Preview returns the job that a rebalance would be now. It changes nothing.
func (c *Controller) Preview() *Job {
	job := &Job{Cause: "dry run"}
	c.describeProblem(job)
	return job
}

// Solved adopts a job's result. Its moves are checked one by one as they begin.
func (c *Controller) Solved(job *Job, result solver.Result, err error) {
	result.Moves = slices.DeleteFunc(slices.Clone(result.Moves), func(m api.Move) bool {
		p := c.Services.Partition(m.Service, m.Partition)
		return p != nil && p.OutOfReach() && (m.From == "" || m.From == m.To)
	})
	if !slices.EqualFunc(c.plan.unplaced, result.Unplaced, sameShortfall) {
		c.Records.Shortfalls(listed(result.Unplaced), job.Trace)
	}
	c.solving = nil
	c.plan.unplaced = result.Unplaced
	c.plan.failure = err
	if job.retry && len(result.Moves) == 0 {
		c.plan.report.Unplaced = listed(result.Unplaced)
		return
	}
	c.plan.report = job.Report(result)
	c.plan.trace = job.Trace
	c.plan.pending = c.stages(result.Moves, job.specs)
	c.plan.mayAdvance = true
	if len(result.Moves) > 0 {
		c.Decide(&change.Rebalancing{Trace: job.Trace, Reason: step.Bounded(job.Cause + ": " + result.Summary)})
	}
}

func sameShortfall(a, b activity.Shortfall) bool {
	return a.Service == b.Service && a.Partition == b.Partition && a.Role == b.Role &&
		slices.EqualFunc(a.Reasons, b.Reasons, func(a, b activity.Reason) bool { return a.Code == b.Code && a.Subject == b.Subject })
}

// StuckOn returns a replica that should leave a host and has nowhere to go, or nil.
func (c *Controller) StuckOn(h *host.Host) *activity.Shortfall {
	if i := slices.IndexFunc(c.plan.unplaced, func(u activity.Shortfall) bool { return u.Stays == h.ID() }); i >= 0 {
		return &c.plan.unplaced[i]
	}
	return nil
}

// describeProblem gives a job the pool as it will be once the moves in flight are done.
func (c *Controller) describeProblem(job *Job) {
	job.options = solver.Options{Rebalance: c.Settings().Rebalance, Filters: []solver.Filter{runsThere}, KeepStranded: true}
	problem := &job.problem
	for _, h := range c.Hosts.All() {
		if !h.Lost || h.Replicas() > 0 {
			problem.Hosts = append(problem.Hosts, c.describeHost(h))
		}
	}
	job.specs = map[string]*api.Service{}
	problem.Current = make([]api.Replica, 0, c.Services.ReplicaCount())
	for _, v := range c.Services.All() {
		if v.Deleting() {
			continue
		}
		job.specs[v.Name()] = v.Spec()
		problem.Services = append(problem.Services, c.barringFailedMoves(v))
		for _, p := range v.Wanted() {
			problem.Current = c.appendReplicas(problem.Current, p)
		}
	}
}

func (c *Controller) describeHost(h *host.Host) solver.Host {
	out := solver.Host{Host: *h.Spec(), Fixed: h.TaskLoad(), FixedTasks: c.Tasks.ActiveCount(h), Offline: !h.CanLead()}
	out.Capacity = h.Effective()
	switch reservation := c.Tasks.ReservationOn(h); {
	case h.Lost:
		out.Closed = activity.HostLost
	case h.Draining:
		out.Closed = activity.HostDraining
		out.Disabled = true
		out.Offline = false
	case h.Spec().Disabled:
	case reservation != nil && !reservation.Preempts() && c.Tasks.EstimateFor(reservation).Replicas:
		out.Closed = activity.HostReserved
		out.Disabled = true
	case h.DisabledBy == "" && h.Suspended() && h.Quarantined():
		out.Closed = activity.HostQuarantined
	default:
		out.Closed = h.Closed()
	}
	return out
}

func (c *Controller) barringFailedMoves(v *service.Service) api.Service {
	spec, copied := *v.Spec(), false
	for move := range c.failedMoves {
		if move.partition.Service() != v || !move.partition.Wanted() {
			continue
		}
		if !copied {
			spec.Barred = map[int][]string{}
			maps.Copy(spec.Barred, v.Spec().Barred)
			copied = true
		}
		n := move.partition.Number()
		spec.Barred[n] = append(slices.Clone(spec.Barred[n]), move.host)
		slices.Sort(spec.Barred[n])
	}
	return spec
}

// appendReplicas lists a partition in the roles that it is heading for. A top role that is
// vacant for now shows on the replica that would take it, or the solver would add one to fill it.
func (c *Controller) appendReplicas(current []api.Replica, p *service.Partition) []api.Replica {
	v := p.Service()
	add := func(r *service.Replica, role string) {
		current = append(current, api.Replica{Service: v.Name(), Partition: p.Number(), Role: role, Host: r.Host().ID()})
	}
	changing := p.Any(func(r *service.Replica) bool { return !r.Stays() || c.hasTarget(r) })
	if !changing && p.Count((*service.Replica).Top) == v.Tops() {
		for _, r := range p.Replicas() {
			add(r, r.Role())
		}
		return current
	}
	staying := slices.DeleteFunc(c.ranked(p), func(r *service.Replica) bool { return !r.Stays() })
	slices.SortStableFunc(staying, func(a, b *service.Replica) int {
		return boolcmp.TrueFirst(v.IsTop(c.targets[a]), v.IsTop(c.targets[b]))
	})
	tops := min(v.Tops(), len(staying))
	for _, r := range staying[:tops] {
		add(r, v.TopRole())
	}
	for i, role := range c.lowerRoles(v, staying[tops:]) {
		add(staying[tops+i], role)
	}
	return current
}

// runsThere keeps commands to agents that can run them, and services without one to their programs.
func runsThere(spec *api.Service, h *api.Host) solver.Refusal {
	forAgents := len(spec.Command) > 0 || spec.Image != ""
	switch program := len(h.Serves) > 0; {
	case program && forAgents:
		return solver.Refusal{Code: activity.ServesOnly, Detail: "the host is a Go program, and runs no commands"}
	case program && !slices.Contains(h.Serves, spec.Name):
		return solver.Refusal{Code: activity.ServesOnly, Detail: "the host is a program that serves only " + strings.Join(h.Serves, ", ")}
	case !program && !forAgents:
		return solver.Refusal{Code: activity.NoCommand, Detail: "the service has no command, so only a Go program that joins to serve it can run it"}
	case len(spec.Inputs) > 0 && !slices.Contains(h.Features, protocol.FeatureFiles):
		return solver.Refusal{Code: activity.MissingFeature, Detail: "the host's agent cannot fetch inputs: upgrade the agent"}
	case spec.Image != "" && !slices.Contains(h.Features, protocol.FeatureImages):
		return solver.Refusal{Code: activity.MissingFeature, Detail: "the host cannot run images: " + fleet.Remedy(protocol.FeatureImages)}
	case !fleet.HasFeature(h, fleet.FeatureDeclaredDisk) && countsDisk(spec):
		return solver.Refusal{Code: activity.MissingFeature, Detail: "the host's disk is in bytes: " + fleet.Remedy(fleet.FeatureDeclaredDisk)}
	}
	return solver.Refusal{}
}

// countsDisk reports whether all the disk that a service asks for is in a unit of the pool's own.
func countsDisk(spec *api.Service) bool {
	largest := spec.Resources
	for _, own := range spec.PartitionResources {
		if own[api.Disk] > largest[api.Disk] {
			largest = own
		}
	}
	return fleet.CountsDisk(largest)
}
