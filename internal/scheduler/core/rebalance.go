package core

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/solver"
)

const (
	// retryEvery is the least time between two looks for room for missing replicas.
	retryEvery = time.Second
	// A plan that no longer fits is made again after a pause that doubles between these.
	leastPatience, mostPatience = 100 * time.Millisecond, time.Minute
	// maxSeekers bounds the missing replicas that are tried on each host with new room.
	maxSeekers = 32
)

// serving is the pool's services.
type serving struct {
	services map[string]*service
	replicas map[string]*replica
	// copies lists the replicas that are taking over from, or catching up with, another.
	copies   []*replica
	starting map[*replica]struct{}

	// The rest is the writer's own. A takeover loses it, and makes a new plan.
	unsettled []*partition
	// tookOver is when this writer began to write.
	tookOver time.Time
	// aiming lists the partitions whose replicas have goals, and some that had.
	aiming  []*partition
	avoided map[avoidance]time.Time
	// pinged has the partitions that wait for each host's answer, and recheck those that wait for a time.
	pinged  map[*host][]pingedPartition
	recheck map[*partition]time.Time
	// due is the rebalance that has been called for, and solving the one in hand.
	due, solving *Job
	plan         plan
}

func newServing() serving {
	return serving{
		services: map[string]*service{}, replicas: map[string]*replica{}, starting: map[*replica]struct{}{},
		avoided: map[avoidance]time.Time{}, pinged: map[*host][]pingedPartition{}, recheck: map[*partition]time.Time{},
	}
}

// plan is the latest result, and what is left of it to do.
type plan struct {
	report   activity.Rebalance
	unplaced []activity.Shortfall
	pending  []stage
	trace    string
	// failure is why there is no plan.
	failure error
	// stirred means that a pending stage may have become able to begin.
	stirred bool
	// made is when the pool was looked at, and version its fleetVersion then.
	made     time.Time
	version  uint64
	patience time.Duration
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
		Cause: j.Cause, Before: r.Before, After: r.After, Summary: r.Summary, Planned: len(r.Moves), TraceID: traceID(j.Trace),
		Moves:    append([]api.Move{}, r.Moves[:min(len(r.Moves), activity.MaxListed)]...),
		Unplaced: append([]activity.Shortfall{}, r.Unplaced[:min(len(r.Unplaced), activity.MaxListed)]...),
	}
}

// callForRebalance notes a cause, and returns the trace that its effects belong to.
func (s *State) callForRebalance(cause, trace string) string {
	if trace == "" && s.due != nil {
		trace = s.due.Trace
	}
	if trace == "" && s.cfg.NewTrace != nil {
		trace = s.cfg.NewTrace(cause)
	}
	if s.due == nil {
		s.due = &Job{Cause: cause, Trace: trace}
	} else {
		s.due.others, s.due.notBefore = s.due.others+1, time.Time{}
	}
	return trace
}

// hostsChanged is callForRebalance for a cause that matters only if there are services.
func (s *State) hostsChanged(cause, trace string) string {
	if len(s.services) == 0 {
		return trace
	}
	return s.callForRebalance(cause, trace)
}

func (s *State) abandonPlan(objection string) {
	s.plan.pending = nil
	if s.due == nil {
		s.callForRebalance("the plan no longer fitted ("+objection+")", s.plan.trace)
		s.due.notBefore = s.now.Add(s.plan.patience)
		s.plan.patience = min(max(2*s.plan.patience, leastPatience), mostPatience)
	}
}

// NextJob returns the rebalance that is due, or nil. Call it between steps, and
// pass each job to Solved before asking for another. Stages of the last plan that
// have not begun are given up, so that the problem stays true.
func (s *State) NextJob(now time.Time) *Job {
	if s.due == nil && len(s.plan.unplaced) > 0 && len(s.plan.pending) == 0 &&
		s.plan.version != s.fleetVersion && now.Sub(s.plan.made) >= retryEvery {
		s.due = &Job{Cause: "room may have come free", Trace: s.plan.trace, retry: true}
	}
	job := s.due
	if job == nil || s.solving != nil || now.Before(job.notBefore) {
		return nil
	}
	if job.others > 0 {
		job.Cause += fmt.Sprintf(", and %d more", job.others)
	}
	s.pose(job)
	s.due, s.solving = nil, job
	s.plan.pending, s.plan.made, s.plan.version = nil, now, s.fleetVersion
	return job
}

// Preview returns the job that a rebalance would be now. It changes nothing.
func (s *State) Preview() *Job {
	job := &Job{Cause: "dry run"}
	s.pose(job)
	return job
}

// Solved adopts a job's result. Its moves are checked one by one as they begin.
func (s *State) Solved(job *Job, result solver.Result, err error) {
	result.Moves = slices.DeleteFunc(slices.Clone(result.Moves), func(m api.Move) bool {
		p := s.partition(m.Service, m.Partition)
		return p != nil && p.outOfReach() && (m.From == "" || m.From == m.To)
	})
	known := s.plan.unplaced
	s.solving, s.plan.unplaced, s.plan.failure = nil, result.Unplaced, err
	if !slices.EqualFunc(known, result.Unplaced, sameShortfall) {
		s.step.records.shortfalls(result.Unplaced[:min(len(result.Unplaced), activity.MaxListed)], traceID(job.Trace))
	}
	if job.retry && len(result.Moves) == 0 {
		s.plan.report.Unplaced = job.Report(result).Unplaced
		return
	}
	s.plan.report, s.plan.trace = job.Report(result), job.Trace
	s.plan.pending, s.plan.stirred = s.stages(result.Moves, job.specs), true
	if len(result.Moves) > 0 {
		s.decide(Change{Kind: rebalancing, Trace: job.Trace, Reason: bounded(job.Cause + ": " + result.Summary)})
	}
}

func sameShortfall(a, b activity.Shortfall) bool {
	return a.Service == b.Service && a.Partition == b.Partition && a.Role == b.Role &&
		slices.EqualFunc(a.Reasons, b.Reasons, func(a, b activity.Reason) bool { return a.Code == b.Code && a.Subject == b.Subject })
}

// seekRoom offers hosts that have new room to the replicas that had none. Waiting
// tasks would otherwise take it before any plan could.
func (s *State) seekRoom() {
	if s.due != nil || s.solving != nil && !s.solving.retry || len(s.plan.pending) > 0 || len(s.opened) == 0 || len(s.plan.unplaced) == 0 {
		return
	}
	flying := s.traffic()
	for _, h := range s.opened {
		for i := 0; i < min(len(s.plan.unplaced), maxSeekers); i++ {
			u := s.plan.unplaced[i]
			p := s.partition(u.Service, u.Partition)
			if p == nil || p.outOfReach() {
				continue
			}
			g := newStage(p)
			g.move = api.Move{
				Service: u.Service, Partition: u.Partition, Role: u.Role, From: u.Stays, To: h.ID(), Reason: "it had no place, and room came free here",
			}
			if hosts := g.busies(); !g.mustWait() && flying.allows(&g) && s.begin(&g, s.plan.trace) == nil {
				flying.add(hosts, g.adds())
				s.plan.unplaced = slices.Delete(s.plan.unplaced, i, i+1)
				i--
			}
		}
	}
}

// runsThere keeps commands to agents, and services without one to their programs.
func runsThere(service *api.Service, host *api.Host) solver.Refusal {
	switch program := len(host.Serves) > 0; {
	case program && len(service.Command) > 0:
		return solver.Refusal{Code: activity.ServesOnly, Detail: "the host is a Go program, and runs no commands"}
	case program && !slices.Contains(host.Serves, service.Name):
		return solver.Refusal{Code: activity.ServesOnly, Detail: "the host is a program that serves only " + strings.Join(host.Serves, ", ")}
	case !program && len(service.Command) == 0:
		return solver.Refusal{Code: activity.NoCommand, Detail: "the service has no command, so only a Go program that joins to serve it can run it"}
	}
	return solver.Refusal{}
}
