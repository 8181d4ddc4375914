package bench

import (
	"fmt"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// decision is where a task went, or that it ended there. A refusal has no host.
type decision struct {
	task  *api.Task
	host  *fleet.Host
	gpus  []int
	ended bool
}

// scannedDecisions is about how many decisions are checked against a scan of every host.
const scannedDecisions = 200

// hostBalance is what is left of a host, counted independently of the planners.
type hostBalance struct {
	cpu, memory     api.Quantity
	devices         []api.Quantity
	tasks, maxTasks int
}

// taskRequest is a task's request: so many devices, and a share of each.
type taskRequest struct {
	cpu, memory, share api.Quantity
	devices            int
}

func requestOf(t *api.Task) taskRequest {
	w := taskRequest{cpu: t.Resources[api.CPU], memory: t.Resources[api.Memory]}
	w.devices, w.share = perDevice(t.Resources[api.GPU])
	return w
}

func (s *hostBalance) fits(w taskRequest) bool {
	for _, free := range s.devices {
		if free >= w.share {
			w.devices--
		}
	}
	return w.devices <= 0 && w.cpu <= s.cpu && w.memory <= s.memory && (s.maxTasks == 0 || s.tasks < s.maxTasks)
}

// book enters a task with a sign of 1 and takes it out with -1. It reports whether the devices had room.
func (s *hostBalance) book(w taskRequest, gpus []int, sign api.Quantity) bool {
	s.cpu -= sign * w.cpu
	s.memory -= sign * w.memory
	s.tasks += int(sign)
	for _, device := range gpus {
		if device < 0 || device >= len(s.devices) {
			return false
		}
		s.devices[device] -= sign * w.share
		if s.devices[device] < 0 {
			return false
		}
	}
	return len(gpus) == w.devices
}

// checkDecisions replays a log. No placement may overbook a host. In a sample, no task may be
// refused that fits somewhere, and least-tasks may pass over no host with fewer tasks.
func checkDecisions(hosts []api.Host, log []decision) error {
	balances := make([]hostBalance, len(hosts))
	byID := map[string]*hostBalance{}
	for i, h := range hosts {
		balances[i] = hostBalance{cpu: h.Capacity[api.CPU], memory: h.Capacity[api.Memory], maxTasks: h.MaxTasks}
		for range h.Capacity[api.GPU] / api.Device {
			balances[i].devices = append(balances[i].devices, api.Device)
		}
		byID[h.ID] = &balances[i]
	}
	for n, d := range log {
		w := requestOf(d.task)
		var chosen *hostBalance
		if d.host != nil {
			chosen = byID[d.host.ID()]
		}
		if d.ended {
			chosen.book(w, d.gpus, -1)
			continue
		}
		if n%(1+len(log)/scannedDecisions) == 0 || n >= len(log)-scannedDecisions {
			for i := range balances {
				better := chosen == nil || d.task.Planner == api.LeastTasks && balances[i].tasks < chosen.tasks
				if better && balances[i].fits(w) {
					return fmt.Errorf("task %s should have gone to a host such as %s", d.task.ID, hosts[i].ID)
				}
			}
		}
		if chosen != nil && (!chosen.fits(w) || !chosen.book(w, d.gpus, 1)) {
			return fmt.Errorf("task %s overbooks %s", d.task.ID, d.host.ID())
		}
	}
	return nil
}
