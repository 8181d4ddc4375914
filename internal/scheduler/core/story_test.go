package core

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// TestStories runs the files in testdata. A command prints the events that it
// causes. `go test -rewrite` refreshes the expectations; read them afterwards.
func TestStories(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := &story{world: newWorld(t.Fatalf), t: t}
		datadriven.RunTest(t, path, s.run)
	})
}

type story struct {
	*world
	t   *testing.T
	out strings.Builder
}

func (s *story) run(_ *testing.T, d *datadriven.TestData) string {
	s.out.Reset()
	if d.Cmd == "pool" {
		s.world = newWorld(s.t.Fatalf)
	}
	seen := len(s.events)
	var names []string
	args := map[string]string{}
	for _, arg := range d.CmdArgs {
		if len(arg.Vals) == 0 {
			names = append(names, arg.Key)
		} else {
			args[arg.Key] = arg.Vals[0]
		}
	}
	if !s.doService(d.Cmd, names, args, d.Input) && !s.doSharing(d.Cmd, names) && !s.doFiles(d.Cmd, names, args) &&
		!s.doImages(d.Cmd, names, args) {
		s.do(d.Cmd, names, args, d.Input)
	}
	s.quiesce()
	for _, e := range s.events[seen:] {
		switch {
		case args["quiet"] != "", d.Cmd == "pool", d.Cmd == "hosts" && e.Kind == api.EventHostUp:
		case e.Service != "" || e.Kind == api.EventRebalance:
			s.printServiceEvent(e)
		default:
			s.printEvent(e)
		}
	}
	return s.out.String()
}

func (s *story) do(cmd string, names []string, args map[string]string, input string) {
	number := func(name string) int { n, _ := strconv.Atoi(args[name]); return n }
	reports := func(r protocol.Report) {
		var messages []Control
		for _, id := range names {
			messages = append(messages, s.reportOf(id, number("attempt"), r))
			messages[len(messages)-1].Sender = cmp.Or(args["from"], messages[len(messages)-1].Sender)
		}
		s.control(messages...)
	}
	switch cmd {
	case "hosts":
		for _, h := range s.read("hosts", input).Hosts {
			if args["released"] == "" {
				h.Features = protocol.AgentFeatures()
			}
			if args["with"] != "" {
				h.Features = append(h.Features, args["with"])
			}
			if args["cpus"] != "" {
				h.Features = append(h.Features, protocol.FeatureDedicatedCores)
				h.CPUs = number("cpus")
				h.CPUsPerCore = number("threads")
			}
			s.join(h)
		}
	case "pool":
		s.setUp(input)
	case "excluded":
		s.printExcluded(names)
	case "order":
		s.printOrder(cmp.Or(args["client"], "ann"), input)
	case "submit":
		s.submit(cmp.Or(args["client"], "ann"), s.read("tasks", input).Tasks...)
	case "start":
		reports(protocol.Report{Started: true})
	case "exit":
		reports(protocol.Report{
			Outcome: protocol.Exited, ExitCode: new(number("code")), RunTime: time.Duration(number("ran")) * time.Second,
			Outputs: digestNamed(args["outputs"]),
		})
	case "transfer":
		reports(protocol.Report{Transfer: input})
	case "report":
		r := protocol.Report{Outcome: protocol.Outcome(args["outcome"]), Reason: input, Unsuitable: args["unsuitable"] != ""}
		if r.Outcome == protocol.Exited {
			r.ExitCode = new(number("code"))
		}
		reports(r)
	case "cancel":
		s.control(Control{Sender: cmp.Or(args["client"], "ann"), Request: protocol.ControlRequest{Cancel: names}})
	case "measure":
		s.measure(names[0], &fleet.MemoryUse{Used: int64(number("used")), Total: int64(number("total"))})
	case "silence":
		for _, id := range names {
			s.silent[id] = true
		}
	case "beat":
		beat := s.beats[names[0]]
		s.silent[names[0]], beat.Running, beat.Leaving = false, number("running"), args["leaving"] != ""
		beat.Instance, beat.Resync = cmp.Or(args["instance"], beat.Instance), args["resync"] != ""
		beat.Interval = cmp.Or(time.Duration(number("every"))*time.Second, beat.Interval)
		s.beat(names[0])
	case "wait":
		d, err := time.ParseDuration(names[0])
		if err != nil {
			s.t.Fatal(err)
		}
		s.pass(d, args["blind"] != "")
	case "standing":
		for h := range s.writer.Hosts("") {
			s.printf("%s\n", strings.TrimSpace(fmt.Sprint(h.ID, " ", h.State, " ", h.Reason)))
		}
	case "takeover":
		s.fromSnapshots = true
		s.takeOver()
	case "why":
		s.printWhy(names[0])
	case "outcome":
		s.printOutcome(names[0])
	case "activity":
		s.printRecords()
	case "orders":
		s.printOrders()
	default:
		s.t.Fatalf("unknown command %q", cmd)
	}
}

// read takes one entry of a document's list from each line.
func (s *story) read(list, input string) api.Document {
	text := list + ":\n- {" + strings.ReplaceAll(input, "\n", "}\n- {") + "}"
	text = spellOutTrees(text)
	doc, err := api.ReadDocument("story", []byte(text), api.ForPlan)
	if err != nil {
		s.t.Fatal(err)
	}
	return doc
}

func (s *story) printf(format string, args ...any) { fmt.Fprintf(&s.out, format, args...) }

func (s *story) printEvent(e api.Event) {
	s.printf("%s", strings.TrimSpace(e.Task+" "+string(e.Kind)+" "+e.Host))
	if e.Attempt > 1 {
		s.printf(" attempt %d", e.Attempt)
	}
	if e.GPUs != nil {
		s.printf(" gpus %v", e.GPUs)
	}
	if e.Reason != "" && e.Reason != "no host can take it now" {
		s.printf(": %s", e.Reason)
	}
	s.printf("\n")
}

func (s *story) printOutcome(id string) {
	status, ok := s.writer.Task(id)
	if !ok {
		s.printf("no such task\n")
		return
	}
	s.printf("%s %s", status.ID, status.State)
	if status.Counts != nil {
		s.printf(" %v", status.Counts)
	} else if status.Started != nil && status.Ended != nil {
		s.printf(" after %s", status.Ended.Sub(*status.Started).Round(time.Second))
	}
	s.printf("%s\n", strings.TrimSuffix(": "+status.Reason, ": "))
}

func (s *story) printWhy(id string) {
	why, ok := s.writer.Why(id)
	if !ok {
		s.printf("no such task\n")
		return
	}
	s.printf("%s\n", why.Summary)
	if why.State == api.Pending {
		s.printReasons("", why.Reasons)
	}
	s.printReasons("waited: ", why.Waited)
	for _, near := range why.Nearest {
		s.printf("near %s:", near.Host)
		for _, b := range near.Blockers {
			s.printf(" %s", b.Code)
		}
		for _, h := range near.Holders {
			s.printf(" [%s %s]", h.Task, h.Resources)
		}
		s.printf("\n")
	}
}

func (s *story) printReasons(prefix string, reasons []activity.Reason) {
	for _, r := range reasons {
		s.printf("%s%s %d %v: %s\n", prefix, r.Code, r.Count, r.Hosts, r.Detail)
	}
}

// printRecords prints the records since it was last called.
func (s *story) printRecords() {
	for _, r := range s.records {
		s.printf("%s %s allocations=%d(%s) reservations=%d(%s) renewals=%d\n", r.Context, r.State,
			r.Allocations.Count, r.Allocations.Resources, r.Reservations.Count, r.Reservations.Resources, r.Renewals)
		for _, a := range r.Attempts {
			s.printf("  %s\n", strings.Join(strings.Fields(
				fmt.Sprint(a.Level, " ", a.State, " ", a.RequestID, " ", strings.Join(a.Alike, " "), " ", a.Host, " ", a.Code)), " "))
			for _, e := range a.Excluded {
				s.printf("    %s %s %s\n", e.Level, e.Name, e.Code)
			}
		}
	}
	s.records = nil
}

// printOrders prints the orders since it was last called, with tasks in place of keys.
func (s *story) printOrders() {
	names := map[string]string{}
	for t := range s.writer.replicated.Tasks.All() {
		for n := range t.Attempts() {
			where, _ := s.writer.Attempt(t.ID(), n+1)
			names[where.Key] = t.ID()
		}
	}
	for _, o := range s.orders {
		s.printf("%s #%d", o.Host, o.Number)
		if o.Full {
			s.printf(" full")
		}
		for _, a := range o.Start {
			s.printf(" start:%s%s", a.Task, strings.TrimSuffix(imageName(a.ImageDigest), "@"))
		}
		for _, a := range o.Resume {
			s.printf(" resume:%s%s", a.Task, imageName(a.ImageDigest))
		}
		for i, keys := range [][]string{o.Keep, o.Stop, o.Forget} {
			for _, key := range keys {
				s.printf(" %s:%s", []string{"keep", "stop", "forget"}[i], names[key])
			}
		}
		s.printf("%s\n", strings.TrimRight(" "+o.Refusal, " "))
	}
	s.orders = nil
}
