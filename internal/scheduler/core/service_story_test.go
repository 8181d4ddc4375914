package core

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// doService runs a story's commands about services, and reports false for any other.
func (s *story) doService(cmd string, names []string, args map[string]string, input string) bool {
	number := func(name string) int { n, _ := strconv.Atoi(args[name]); return n }
	client := cmp.Or(args["client"], "ann")
	request := func(r protocol.ControlRequest) { s.control(Control{Sender: client, Request: r}) }
	switch cmd {
	case "serve":
		s.submitDocument(client, s.read("services", input))
	case "scale":
		request(protocol.ControlRequest{Scale: &api.Scale{Service: names[0], Partitions: number("partitions"), Replicas: number("replicas")}})
	case "delete":
		request(protocol.ControlRequest{Delete: names[0]})
	case "accept-loss":
		loss := &protocol.AcceptLoss{Service: names[0]}
		if args["partition"] != "" {
			loss.Partitions = []int{number("partition")}
		}
		request(protocol.ControlRequest{AcceptLoss: loss})
	case "programs":
		for _, id := range names {
			s.join(api.Host{ID: id, Serves: []string{args["serve"]}, Features: []string{protocol.FeatureRecheck}})
		}
	case "wipe":
		s.wipe(names[0], args["instance"])
		s.silent[names[0]] = false
		s.beat(names[0])
	case "forget":
		clear(s.agent(names[0]).replicas)
		s.beats[names[0]].Resync = true
		s.beat(names[0])
	case "crash":
		s.crash(names[0])
	case "rebalance":
		request(protocol.ControlRequest{Rebalance: true})
	case "settings":
		settings, err := api.ReadSettings("story", []byte(input))
		if err != nil {
			s.t.Fatal(err)
		}
		request(protocol.ControlRequest{Settings: &settings})
	case "drain":
		d := &protocol.Drain{Host: names[0], Undo: args["undo"] != ""}
		if args["within"] != "" {
			d.Within = new(time.Duration(number("within")) * time.Second)
		}
		request(protocol.ControlRequest{Drain: d})
	case "slow", "quick":
		for _, id := range names {
			s.agent(id).slow = cmd == "slow"
		}
	case "act":
		s.act(names[0])
	case "break", "mend":
		a := s.agent(names[0])
		a.broken["*"], a.dirty = cmd == "break", true
		a.checkFailed = false
	case "fail-check":
		a := s.agent(names[0])
		a.checkFailed, a.dirty = true, true
	case "left":
		status, _ := s.writer.Drain(names[0])
		for _, left := range status.Left {
			s.printf("%s blocked=%t: %s\n", left.Name, left.Blocked, left.Detail)
		}
	case "replicas":
		s.printReplicas(names[0])
	default:
		return false
	}
	return true
}

func (s *story) printReplicas(service string) {
	for partition, list := range s.writer.Replicas(service, 0) {
		var parts []string
		for _, r := range list {
			part := strings.TrimSuffix(r.Host+" "+r.Role+" "+string(r.State), " ready")
			if r.Behind {
				part += " behind"
			}
			parts = append(parts, part)
		}
		if len(parts) > 0 {
			s.printf("%d: %s\n", partition, strings.Join(parts, ", "))
		}
	}
	status, _ := s.writer.Service(service)
	s.printf("ready %d of %d, settled=%t\n", status.Ready, status.Wanted, status.Settled)
}

// printServiceEvent leaves out the solver's words, which its own tests cover.
func (s *story) printServiceEvent(e api.Event) {
	switch {
	case e.Kind == api.EventRebalance:
		cause, _, _ := strings.Cut(e.Reason, ": ")
		s.printf("rebalance: %s\n", cause)
	case e.Partition == nil:
		s.printf("%s %s\n", e.Service, e.Kind)
	case e.Host == "":
		s.printf("%s/%d %s: %s\n", e.Service, *e.Partition, e.Kind, e.Reason)
	default:
		s.printf("%s/%d %s %s %s", e.Service, *e.Partition, strings.TrimPrefix(string(e.Kind), "replica-"), e.Host, e.Role)
		if e.Kind == api.EventReplicaAdded && e.From != "" {
			s.printf(" from %s", e.From)
		} else if e.Reason != "" && e.Kind != api.EventReplicaAdded {
			s.printf(": %s", e.Reason)
		}
		s.printf("\n")
	}
}
