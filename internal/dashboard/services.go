package dashboard

import (
	"cmp"
	"errors"
	"maps"
	"reflect"
	"slices"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

const (
	servicesPerPage = 50
	// replicasPerPage bounds the table of partitions, however many replicas each has.
	replicasPerPage = 300
	// sampledHosts is how many hosts stand for all in a service's small chart.
	sampledHosts = 32
)

type service struct {
	api.ServiceStatus
	// Spread has the fullest host first. It is empty for a service whose replicas were not read.
	Spread []hostShare
}

// hostShare is what one host has of a service.
type hostShare struct {
	Host                    string
	Replicas, Top, Arriving int
	// most is what the fullest host has.
	most int
}

// Part is a number of replicas as a fraction of the fullest host's.
func (h hostShare) Part(replicas int) float64 { return float64(replicas) / float64(h.most) }

// Gap is the part of a chart's height that is above the host's column.
func (h hostShare) Gap(replicas int) float64 { return 1 - h.Part(replicas) }

func newService(status api.ServiceStatus, replicas []api.ReplicaStatus) service {
	s := service{ServiceStatus: status}
	byHost := map[string]hostShare{}
	for _, r := range replicas {
		h := byHost[r.Host]
		h.Host = r.Host
		h.Replicas++
		if r.Role == s.TopRole() {
			h.Top++
		}
		if r.From != "" {
			h.Arriving++
		}
		byHost[r.Host] = h
	}
	s.Spread = slices.SortedFunc(maps.Values(byHost), func(a, b hostShare) int {
		return cmp.Or(b.Replicas-a.Replicas, cmp.Compare(a.Host, b.Host))
	})
	for i := range s.Spread {
		s.Spread[i].most = s.Spread[0].Replicas
	}
	return s
}

// TopRole is "" for a service in which no replica leads.
func (s service) TopRole() string {
	if len(s.Roles) == 0 || s.Roles[0].Name == api.PlainRole {
		return ""
	}
	return s.Roles[0].Name
}

func (s service) Condition() string {
	switch {
	case s.Deleting:
		return "deleting"
	case s.Settled:
		return "settled"
	case s.Waiting > 0:
		return "unavailable"
	case s.Ready < s.Wanted || s.Leaderless > 0:
		return "incomplete"
	case s.Moving > 0:
		return "moving"
	case s.Outdated > 0:
		return "updating"
	}
	return "settling"
}

func (s service) Readiness() float64   { return float64(s.Ready) / float64(max(1, s.Wanted)) }
func (s service) Most() int            { return s.Spread[0].Replicas }
func (s service) Least() int           { return s.Spread[len(s.Spread)-1].Replicas }
func (s service) Fullest() []hostShare { return first(s.Spread, maxRows) }

// SampledHosts is an even sample of the hosts, from the fullest to the emptiest.
func (s service) SampledHosts() []hostShare {
	if len(s.Spread) <= sampledHosts {
		return s.Spread
	}
	sample := make([]hostShare, sampledHosts)
	for i := range sample {
		sample[i] = s.Spread[i*(len(s.Spread)-1)/(sampledHosts-1)]
	}
	return sample
}

// moves are the replicas that are being made to replace others.
type moves struct {
	Listed []api.ReplicaStatus
	// Total may be more than are listed.
	Total int
}

func (m *moves) add(s api.ServiceStatus, replicas []api.ReplicaStatus) {
	for _, r := range replicas {
		if r.From != "" && len(m.Listed) < maxRows {
			m.Listed = append(m.Listed, r)
		}
	}
	m.Total = max(m.Total+s.Moving, len(m.Listed))
}

// unplaced stands for the replicas of a partition that lack a place for one reason.
type unplaced struct {
	activity.Shortfall
	Count int
}

func foldIdentical(all []activity.Shortfall) (folded []unplaced) {
	for _, u := range all {
		if n := len(folded); n > 0 && reflect.DeepEqual(folded[n-1].Shortfall, u) {
			folded[n-1].Count++
		} else {
			folded = append(folded, unplaced{u, 1})
		}
	}
	return folded
}

type servicesView struct {
	Services []service
	Moves    moves
	Plan     activity.Rebalance
	Unplaced []unplaced
	// NoPlan says why the planner failed.
	NoPlan   string
	PoolFlag string
	Pager    pager
}

func serviceList(v *request) (any, error) {
	all, err := v.services()
	if err != nil || len(all) == 0 {
		return &servicesView{PoolFlag: v.PoolFlag()}, err
	}
	allReplicas, err := v.allReplicas()
	if err != nil {
		return nil, err
	}
	page := &servicesView{}
	page.Plan, err = v.plan()
	if errors.Is(err, client.ErrUnavailable) {
		page.NoPlan = err.Error()
	} else if err != nil {
		return nil, err
	}
	page.Unplaced = first(foldIdentical(page.Plan.Unplaced), maxRows)
	for _, s := range all {
		page.Moves.add(s, allReplicas[s.Name])
	}
	all, page.Pager, err = paginate(v, all, servicesPerPage)
	for _, s := range all {
		page.Services = append(page.Services, newService(s, allReplicas[s.Name]))
	}
	return page, err
}

type serviceView struct {
	service
	Why   activity.Explanation
	Moves moves
	// ByPartition has the replicas of some partitions, a partition at a time.
	ByPartition [][]api.ReplicaStatus
	// Limit is how many replicas were read, if there are more.
	Limit    int
	Pager    pager
	PoolFlag string
}

func servicePage(v *request) (any, error) {
	status, err := v.service(v.Get("id"))
	if err != nil {
		return nil, err
	}
	replicas, err := v.replicas(status.Name)
	if err != nil {
		return nil, err
	}
	page := &serviceView{service: newService(status, replicas), PoolFlag: v.PoolFlag()}
	if len(replicas) == maxReplicas {
		page.Limit = maxReplicas
	}
	why, err := v.why(status.Name)
	if err != nil {
		return nil, err
	}
	if why.Service != "" { // Otherwise it is about a task of the same name.
		page.Why = why
	}
	page.Moves.add(status, replicas)
	replicas, page.Pager, err = paginate(v, replicas, replicasPerPage)
	for i, r := range replicas {
		if i == 0 || r.Partition != replicas[i-1].Partition {
			page.ByPartition = append(page.ByPartition, nil)
		}
		page.ByPartition[len(page.ByPartition)-1] = append(page.ByPartition[len(page.ByPartition)-1], r)
	}
	return page, err
}
