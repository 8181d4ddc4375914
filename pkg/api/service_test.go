package api

import (
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

// servicesDocument sets every field of its first service, bar Replicas, and of its settings.
func servicesDocument() Document {
	return Document{
		Services: []Service{{
			Name: "db", Partitions: 4, Roles: []Role{{"leader", 1}, {"follower", 2}, {"witness", 0}},
			Resources: Resources{CPU: 500}, PartitionResources: map[int]Resources{3: {Memory: 4 << 30}, 0: {GPU: Device}},
			Require: Selector{"disk": {In: []string{"nvme"}}}, Tags: []string{"ssd"}, Spread: "label:Rack", MaxPerHost: 2,
			Barred:  map[int][]string{1: {"h1"}, 2: nil},
			Command: []string{"./db"}, Env: map[string]string{"A": "b"}, Ready: []string{"./ping"}, OnRoleChange: []string{"./role"},
			Delay: Duration(time.Minute), MinLive: 2, Rollout: 3,
		}, {Name: "web", Replicas: 3, Spread: SpreadZone}},
		Current: []Replica{{"db", 0, "leader", "h1"}, {"db", 0, "leader", "h1"}, {"gone", 9, "any", "lost"}},
		Settings: &Settings{Rebalance: Rebalance{
			Strategy: Greedy, Evenness: new(0), LessMovement: new(10), Tolerance: new(1.5), MaxMoves: new(0),
			MovesPerHost: 1, MovesPerPool: 8, MoveTimeout: Duration(time.Hour),
		}},
	}
}

const servicesYAML = `
services:
  - name: db
    partitions: 4
    roles: [{name: leader}, {name: follower, count: 2}, {name: witness, count: 0}]
    resources: {cpu: 500m}
    partition_resources: {3: {memory: 4Gi}, "0": {gpu: 1}}
    require: {disk: nvme}
    tags: [ssd]
    spread: "Label: Rack"
    max_per_host: 2
    barred: {1: h1, 2: []}
    command: [./db]
    env: {A: b}
    ready: [./ping]
    on_role_change: [./role]
    delay: 1m
    min_live: 2
    rollout: 3
  - {name: web, replicas: 3, spread: Zone}
current:
  - &twice {service: db, partition: 0, role: leader, host: h1}
  - *twice
  - {service: gone, partition: 9, role: any, host: lost}
settings:
  rebalance: {strategy: greedy, evenness: 0, less_movement: 10, tolerance: 1.5, max_moves: 0,
    moves_per_host: 1, moves_per_pool: 8, move_timeout: 1h}
`

func TestReadServices(t *testing.T) {
	want := servicesDocument()
	got, err := ReadDocument("", []byte(servicesYAML), ForPlan)
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Fatalf("%v\n%s", err, diff)
	}
	checkReadsBack(t, want, ForPlan)
	checkReadsBack(t, Document{Services: want.Services}, ForSubmit)

	// The ledger and requests are decoded without the validator.
	var stored Document
	if err := codec.Unmarshal(codec.MustMarshal(want), &stored); err != nil || !cmp.Equal(want, stored) {
		t.Errorf("%v\n%s", err, cmp.Diff(want, stored))
	}
}

func TestReadSettings(t *testing.T) {
	for text, want := range map[string]Settings{
		"": {}, "# nothing\n": {}, "null": {}, "{}": {}, "rebalance:\n": {},
		string(mustJSON(t, servicesDocument().Settings)): *servicesDocument().Settings,
		string(mustJSON(t, Settings{}.WithDefaults())):   Settings{}.WithDefaults(),
	} {
		if got, err := ReadSettings("", []byte(text)); err != nil || !cmp.Equal(want, got) {
			t.Errorf("%q: %v\n%s", text, err, cmp.Diff(want, got))
		}
	}
}

func TestServicesDifferInEveryField(t *testing.T) {
	for i, full := range servicesDocument().Services {
		for f := range reflect.TypeFor[Service]().Fields() {
			other := full
			field := reflect.ValueOf(&other).Elem().FieldByIndex(f.Index)
			set := !field.IsZero()
			field.SetZero()
			if full.Equal(other) == set || other.Equal(full) == set {
				t.Errorf("service %d without %s: equal is %v", i, f.Name, set)
			}
		}
	}
	if (Service{Roles: []Role{{PlainRole, 1}}}).Equal(Service{}) {
		t.Error("a top role named replica equals no top role")
	}
}

func TestServiceDefaultsEqualTheirValues(t *testing.T) {
	short := Service{Resources: Resources{CPU: Core}, Tags: []string{"a", "b"}}
	long := Service{
		Partitions: 1, Replicas: 1, Spread: SpreadHost, Rollout: DefaultRollout, Tags: []string{"b", "a"},
		Resources: Resources{CPU: Core, Memory: 0}, PartitionResources: map[int]Resources{0: {CPU: Core}}, Barred: map[int][]string{0: {}},
	}
	if !short.Equal(long) || !long.Equal(short) || len(long.Resources) != 2 {
		t.Errorf("%+v differs from %+v", short, long)
	}
}

func TestValidateBuiltServices(t *testing.T) {
	many := map[int]Resources{}
	for p := range 65 {
		many[p] = Resources{fmt.Sprint("r", p): 1}
	}
	for i, c := range []struct {
		err  error
		want string
	}{
		{servicesDocument().Services[0].Validate(), ""},
		{servicesDocument().Validate(ForSubmit), "current: " + currentRefused + "\nsettings: " + settingsRefused},
		{Service{Name: "a", Partitions: -1}.Validate(), "partitions: -1 is out of range: use 1 to 100000"},
		{Service{Name: "a", Roles: []Role{{"a", 1}, {"b", math.MaxInt32}}}.Validate(), "roles[1].count: 2147483647 is out of range: use 0 to 1000"},
		{Service{Name: strings.Repeat("a", 65)}.Validate(), "name: service name is 65 bytes long: shorten it to 64"},
		{
			Service{Name: "a", Command: []string{"a"}, Ready: []string{strings.Repeat("a", 256<<10)}}.Validate(),
			"command, env, ready and on_role_change take 262147 bytes, and the most is 256 KiB: pass large input in a file",
		},
		{
			Service{Name: "a", Partitions: 65, PartitionResources: many}.Validate(),
			"partition_resources: 65 different resources are named, and the most is 64",
		},
		{Document{Current: make([]Replica, maxReplicas+1)}.Validate(ForPlan), "current: 1000001 items are too many: a document takes at most 1000000"},
		{Host{ID: "h", Serves: []string{"db", ".."}}.Validate(), `serves[1]: service name ".." starts with ".": start it with a letter or a digit`},
		{Settings{}.Validate(), ""},
		{Settings{Rebalance: Rebalance{Tolerance: new(math.NaN())}}.Validate(), "rebalance.tolerance: NaN is out of range: use 0 to 100 percentage points"},
	} {
		if got := errorText(c.err); got != c.want {
			t.Errorf("case %d:\n got %s\nwant %s", i, got, c.want)
		}
	}
}

// BenchmarkReadPlan reads services whose every partition has its own size, with their placement.
func BenchmarkReadPlan(b *testing.B) {
	for _, replicas := range []int{60_000, maxReplicas} {
		b.Run(fmt.Sprint(replicas), func(b *testing.B) {
			var doc Document
			for i := range replicas / 4000 {
				s := Service{Name: fmt.Sprint("s", i), Partitions: 1000, Replicas: 4, PartitionResources: map[int]Resources{}}
				for p := range s.Partitions {
					s.PartitionResources[p] = Resources{CPU: Quantity(p + 1), Memory: Quantity(p) << 20, "disk": 20 << 30}
					for r := range s.Replicas {
						doc.Current = append(doc.Current, Replica{s.Name, p, PlainRole, fmt.Sprint("h", p+r)})
					}
				}
				doc.Services = append(doc.Services, s)
			}
			data := mustJSON(b, doc)
			for b.Loop() {
				if _, err := ReadDocument("-", data, ForPlan); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
