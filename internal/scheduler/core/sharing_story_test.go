package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/activity"
)

// doSharing runs a story's commands about queues and groups, and reports false for any other.
func (s *story) doSharing(cmd string, names []string) bool {
	switch cmd {
	case "queues":
		s.printQueues()
	case "tallies":
		s.printTallies()
	case "status":
		for _, id := range names {
			s.printStatus(id)
		}
	case "summary":
		for _, id := range names {
			why, _ := s.writer.Why(id)
			s.printf("%s\n", why.Summary)
		}
	case "context":
		if status, ok := s.writer.Context(names[0], ""); ok {
			s.printf("%s %v\n", status.State, status.Counts)
		} else {
			s.printf("no such context\n")
		}
	case "cancel-context":
		s.control(Control{Sender: "ann", Request: protocol.ControlRequest{CancelContext: names[0]}})
	case "obey":
		s.obey()
	case "env":
		for _, id := range names {
			s.printEnv(id)
		}
	case "forget-records":
		s.records = nil
	case "review":
		s.records = s.writer.ReviewContext(s.now, names[0])
		s.printRecords()
	default:
		return false
	}
	return true
}

// obey has the agents stop every attempt that an order has told them to.
func (s *story) obey() {
	var messages []Control
	for _, o := range s.orders {
		for _, key := range o.Stop {
			messages = append(messages, Control{Sender: o.Host, Reports: []protocol.Report{{Key: key, Outcome: protocol.Stopped}}})
		}
	}
	s.control(messages...)
}

func (s *story) printQueues() {
	for _, q := range s.writer.Queues() {
		s.printf("%s: guarantee(%s)", q.Path, q.Guarantee)
		if len(q.Max) > 0 {
			s.printf(" max(%s)", q.Max)
		}
		if len(q.OwnerMax) > 0 {
			s.printf(" owner-max(%s)", q.OwnerMax)
		}
		if q.Share != nil {
			s.printf(" share=%.2f", *q.Share)
		}
		for i, u := range []activity.Usage{q.Active, q.Reserved, q.Waiting} {
			if u.Tasks > 0 || len(u.Resources) > 0 {
				s.printf(" %s=%d(%s)", []string{"active", "reserved", "waiting"}[i], u.Tasks, u.Resources)
			}
		}
		s.printf("\n")
	}
}

// printTallies prints each queue's part in the last pass that placed or reserved.
func (s *story) printTallies() {
	text := func(t activity.Tally) string {
		var entries []string
		for _, e := range t.Entries {
			entries = append(entries, e.Task+"@"+e.Queue+map[bool]string{true: " fulfilled"}[e.Fulfilled])
		}
		return fmt.Sprintf("%d(%s)%v", t.Count, t.Resources, entries)
	}
	for _, q := range s.writer.Queues() {
		first, _ := q.LastPass.First()
		s.printf("%s: allocations=%s reservations=%s first=%s\n", q.Path, text(q.LastPass.Allocations), text(q.LastPass.Reservations), cmp.Or(first.Task, "none"))
	}
}

func (s *story) printStatus(id string) {
	status, ok := s.writer.Task(id)
	if !ok {
		s.printf("no such task\n")
		return
	}
	s.printf("%s %s in %s", id, status.State, status.Queue)
	if status.Counts != nil {
		s.printf(" %v", status.Counts)
	}
	if status.Reserved != "" {
		s.printf(", reserved %s", status.Reserved)
	}
	if status.ExpectedStart != nil {
		s.printf(", starts in %s", status.ExpectedStart.Sub(s.now).Round(time.Second))
	}
	s.printf("%s\n", strings.TrimSuffix(": "+status.Reason, ": "))
}

// printEnv prints what the latest order to start a task told it about its array and its gang.
func (s *story) printEnv(id string) {
	var env map[string]string
	for _, o := range s.orders {
		for _, a := range o.Start {
			if a.Task == id {
				env = a.Env
			}
		}
	}
	s.printf("%s:", id)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		s.printf(" %s=%s", name, env[name])
	}
	s.printf("\n")
}
