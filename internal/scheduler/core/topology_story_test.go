package core

import (
	"cmp"
	"strings"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// setUp fills a new pool, whose planner is first-fit unless the input says otherwise.
// A line such as "h1 z/p/c cpu=10 used=cpu=4 tag=ssd disabled" is a host, and any line
// with a colon belongs to the settings. What is used is held by the task "on-h1".
func (s *story) setUp(input string) {
	var settings string
	var hosts []api.Host
	var fillers []api.Task
	for line := range strings.Lines(input) {
		if strings.Contains(line, ":") {
			settings += line
			continue
		}
		host, used := s.readHost(strings.Fields(line))
		s.join(api.Host{ID: host.ID, Zone: host.ID, Capacity: host.Capacity})
		if used != nil {
			fillers = append(fillers, api.Task{ID: "on-" + host.ID, Zone: host.ID, Resources: used})
		}
		hosts = append(hosts, host)
	}
	// Hosts take their places only once they are filled, so that nothing stands in the way of that.
	if len(fillers) > 0 {
		s.submit("others", fillers...)
	}
	for _, host := range hosts {
		s.join(host)
	}
	read, err := api.ReadSettings("story", []byte(settings))
	if err != nil {
		s.t.Fatal(err)
	}
	read.Planner = cmp.Or(read.Planner, api.FirstFit)
	s.control(Control{Sender: "root", Request: protocol.ControlRequest{Settings: &read}})
	s.records = nil
}

func (s *story) readHost(words []string) (host api.Host, used api.Resources) {
	resources := func(text string) api.Resources {
		r, err := api.ParseResources(text)
		if err != nil {
			s.t.Fatal(err)
		}
		return r
	}
	place := strings.Split(words[1], "/")
	host = api.Host{ID: words[0], Zone: place[0], Pod: place[1], Cluster: place[2], Capacity: resources(words[2])}
	for _, word := range words[3:] {
		switch key, value, _ := strings.Cut(word, "="); key {
		case "used":
			used = resources(value)
		case "tag":
			host.Tags = append(host.Tags, value)
		case "disabled":
			host.Disabled = true
		default:
			s.t.Fatalf("unknown word %q", word)
		}
	}
	return host, used
}

// printOrder prints the hosts that a task could go to, from the planner's first choice
// to its last, by asking again with each one avoided. Nothing is placed.
func (s *story) printOrder(owner, input string) {
	for _, task := range s.read("tasks", input).Tasks {
		task.Avoid = cmp.Or(task.Avoid, new(api.Avoid))
		var hosts []string
		for {
			choice, ok := s.writer.replicated.Hosts.Index().Select(s.writer.replicated.Hosts.Index().Demand(task, placement.History{Owner: owner}))
			if !ok {
				break
			}
			hosts, task.Avoid.Hosts = append(hosts, choice.Host.ID()), append(task.Avoid.Hosts, choice.Host.ID())
		}
		s.printf("%s: %s\n", task.ID, cmp.Or(strings.Join(hosts, " "), "nowhere"))
	}
}

func (s *story) printExcluded(ids []string) {
	for _, id := range ids {
		why, _ := s.writer.Why(id)
		for _, e := range why.Excluded {
			s.printf("%s: %s %s %s\n", id, e.Level, e.Name, e.Code)
		}
	}
}
