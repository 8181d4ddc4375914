package reconcile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

var testHost = api.Host{ID: "h", Capacity: api.Resources{api.CPU: 4 * api.Core, api.GPU: 2 * api.Device}}

func attempt(key, context string, exclusivity api.Exclusivity) protocol.Attempt {
	return protocol.Attempt{Key: key, Task: key, Context: context, Exclusivity: exclusivity, Resources: api.Resources{api.CPU: api.Core}}
}

func shared(keys ...string) (attempts []protocol.Attempt) {
	for _, key := range keys {
		attempts = append(attempts, attempt(key, "c", ""))
	}
	return attempts
}

// story drives a reconciler that has taken an empty full order, number 1 at ledger 1.
type story struct {
	*Reconciler
	t      *testing.T
	stored State
}

func begin(t *testing.T, host api.Host) *story {
	s := &story{Reconciler: New(host, "i", State{}), t: t}
	s.next(protocol.Order{Full: true})
	s.expect("beat")
	return s
}

// next gives the reconciler the order that follows the last one taken.
func (s *story) next(o protocol.Order) {
	s.t.Helper()
	o.Host, o.Instance, o.Number = "h", "i", s.number+1
	o.Token = protocol.FencingToken{Incarnation: 1, Ledger: s.token.Ledger + 1}
	if verdict := s.Order(o); verdict != Taken {
		s.t.Fatalf("order was %s", verdict)
	}
}

func (s *story) exit(key string) {
	s.Observe(protocol.Report{Key: key, Started: true, Outcome: protocol.Exited})
}

func (s *story) restart() { s.Reconciler = New(testHost, "i", s.stored) }

// expect compares the effects, put in words.
func (s *story) expect(want string) {
	s.t.Helper()
	effects := s.Effects()
	if effects.Store != nil {
		s.stored.Apply(*effects.Store)
	}
	var got []string
	for _, a := range effects.Start {
		got = append(got, "start "+a.Key)
	}
	for _, key := range effects.Stop {
		got = append(got, "stop "+key)
	}
	if effects.Heartbeat {
		got = append(got, "beat")
	}
	for _, r := range effects.Reports {
		if r.Outcome == "" {
			r.Outcome = "started"
		}
		got = append(got, fmt.Sprint(r.Key, " ", r.Outcome))
	}
	if got := strings.Join(got, ", "); got != want {
		s.t.Errorf("effects: %q, want %q", got, want)
	}
}

func TestWhichOrdersAreTaken(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*protocol.Order)
		want   Verdict
	}{
		"the next":                   {func(*protocol.Order) {}, Taken},
		"another host's":             {func(o *protocol.Order) { o.Host = "other" }, Foreign},
		"another instance's":         {func(o *protocol.Order) { o.Instance = "other" }, Foreign},
		"a newer format":             {func(o *protocol.Order) { o.Version = protocol.Version + 1 }, TooNew},
		"a refusal":                  {func(o *protocol.Order) { o.Refusal, o.Token = "taken", protocol.FencingToken{} }, Refused},
		"a deposed writer's":         {func(o *protocol.Order) { o.Full, o.Token.Ledger = true, 0 }, Stale},
		"an earlier incarnation's":   {func(o *protocol.Order) { o.Full, o.Token = true, protocol.FencingToken{Ledger: 99} }, Stale},
		"the last again":             {func(o *protocol.Order) { o.Number = 1 }, Repeat},
		"one too far":                {func(o *protocol.Order) { o.Number = 3 }, Gap},
		"partial, new incarnation":   {func(o *protocol.Order) { o.Token.Incarnation = 2 }, Gap},
		"full, whatever its number":  {func(o *protocol.Order) { o.Full, o.Number = true, 0 }, Taken},
		"full, from an early ledger": {func(o *protocol.Order) { o.Full, o.Token = true, protocol.FencingToken{Incarnation: 2} }, Taken},
	} {
		s := begin(t, testHost)
		o := protocol.Order{Host: "h", Instance: "i", Token: protocol.FencingToken{Incarnation: 1, Ledger: 1}, Number: 2, Start: shared("a")}
		c.change(&o)
		got, effects := s.Order(o), s.Effects()
		if got != c.want || (len(effects.Start) > 0) != (got == Taken) || (effects.Store != nil) != (got == Taken) || s.Heartbeat().Resync != (got == Gap || got == Refused) {
			t.Errorf("%s: %s with %+v, want %s", name, got, effects, c.want)
		}
	}
}

func TestCheckIsRepeated(t *testing.T) {
	sized := func(key string, resources api.Resources, gpus ...int) protocol.Attempt {
		return protocol.Attempt{Key: key, Task: key, Resources: resources, GPUs: gpus}
	}
	half := api.Resources{api.GPU: api.Device / 2}
	for name, c := range map[string]struct {
		first, second protocol.Attempt
		starts        bool
	}{
		"shared beside shared":                 {attempt("a", "x", api.Shared), attempt("b", "y", api.Shared), true},
		"shared beside exclusive":              {attempt("a", "x", api.Exclusive), attempt("b", "x", api.Shared), false},
		"exclusive beside its context":         {attempt("a", "x", api.ContextExclusive), attempt("b", "x", api.Exclusive), false},
		"task joins its exclusive context":     {attempt("a", "x", api.ContextExclusive), attempt("b", "x", api.Shared), true},
		"task joins another exclusive context": {attempt("a", "x", api.ContextExclusive), attempt("b", "y", api.Shared), false},
		"exclusive context beside another":     {attempt("a", "x", api.Shared), attempt("b", "y", api.ContextExclusive), false},
		"context beside its exclusive task":    {attempt("a", "x", api.Exclusive), attempt("b", "x", api.ContextExclusive), false},
		"exclusivity lapsed only on the host":  {attempt("a", "x", api.Shared), attempt("b", "x", api.ContextExclusive), true},
		"cpu used up":                          {sized("a", testHost.Capacity, 0, 1), attempt("b", "", ""), false},
		"no cpu asked for":                     {sized("a", testHost.Capacity, 0, 1), sized("b", nil), true},
		"two halves of a device":               {sized("a", half, 1), sized("b", half, 1), true},
		"a device already shared":              {sized("a", half, 1), sized("b", api.Resources{api.GPU: api.Device}, 1), false},
		"a device that does not exist":         {sized("a", nil), sized("b", nil, -1), false},
	} {
		t.Run(name, func(t *testing.T) {
			s := begin(t, testHost)
			s.next(protocol.Order{Start: []protocol.Attempt{c.first}})
			s.expect("start a")
			s.restart()
			s.expect("beat")
			s.next(protocol.Order{Start: []protocol.Attempt{c.second}})
			s.expect(map[bool]string{true: "start b", false: "beat, b declined"}[c.starts])
		})
	}
}

func TestOverloadAndEffectiveCapacity(t *testing.T) {
	host := testHost
	host.MaxTasks = 5
	s := begin(t, host)
	s.Measure(&fleet.MemoryUse{Used: 90, Total: 100})
	s.next(protocol.Order{Start: shared("a")})
	s.expect("beat, a declined")
	s.Measure(nil)
	s.next(protocol.Order{Capacity: api.Resources{api.CPU: 8 * api.Core}, Start: shared("b", "c", "d", "e", "f", "g")})
	s.expect("start b, start c, start d, start e, start f, beat, g declined")
	if got := s.Heartbeat().Host.Capacity[api.CPU]; got != 4*api.Core {
		t.Errorf("the heartbeat offers %d rather than the host's own capacity", got)
	}
}

func TestFullOrderReconciles(t *testing.T) {
	s := begin(t, testHost)
	s.next(protocol.Order{Start: shared("ended", "kept", "started", "orphan")})
	for _, key := range []string{"kept", "started", "orphan"} {
		s.Observe(protocol.Report{Key: key, Started: true})
	}
	s.exit("ended")
	s.expect("start ended, start kept, start started, start orphan, kept started, started started, orphan started, ended exited")

	s.next(protocol.Order{Full: true, Start: shared("started", "new"), Keep: []string{"ended", "kept", "gone"}, Stop: []string{"unborn"}})
	s.expect("start new, stop orphan, beat, ended exited, started started, unborn stopped, gone lost")
	s.restart()
	s.expect("stop orphan, beat")
	if got := s.Running(); got != 4 {
		t.Errorf("%d running, want 4 with the orphan", got)
	}
	s.exit("orphan")
	s.expect("beat")
	s.next(protocol.Order{Start: shared("gone", "unborn", "ended")})
	s.expect("")
}

func TestAFullOrderDoesNotStartWhatWasDropped(t *testing.T) {
	s := begin(t, testHost)
	attempts := shared("a")
	attempts[0].Task = "build"
	s.next(protocol.Order{Start: attempts})
	s.exit("a")
	s.expect("start a, a exited")
	s.next(protocol.Order{Forget: []string{"a"}})
	s.expect("")
	s.restart()
	s.expect("beat")
	s.next(protocol.Order{Full: true, Start: attempts})
	s.expect("beat, a exited")
}

func TestFinalReportRepeatsUntilConfirmed(t *testing.T) {
	s := begin(t, testHost)
	s.next(protocol.Order{Start: shared("a")})
	s.exit("a")
	s.exit("a")
	s.expect("start a, a exited")
	for range repeatTicks {
		s.Tick()
	}
	s.expect("beat, a exited")
	s.next(protocol.Order{Forget: []string{"a"}})
	for range repeatTicks {
		s.Tick()
	}
	s.expect("beat")
	if len(s.stored.Entries) > 0 {
		t.Errorf("still stored: %v", s.stored.Entries)
	}
}

func TestRestartWithoutProcesses(t *testing.T) {
	s := begin(t, testHost)
	s.next(protocol.Order{Start: shared("a", "b", "c")})
	s.next(protocol.Order{Stop: []string{"c"}})
	s.expect("start a, start b, start c, stop c")
	s.restart()
	s.Missing("a", false)
	s.Missing("b", true)
	s.Missing("c", true)
	s.Observe(protocol.Report{Key: "unknown", Started: true})
	s.expect("stop c, stop unknown, beat, a lost, b declined, c stopped")
}
