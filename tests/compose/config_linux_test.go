package compose

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/tests/expect"
)

// project is what the tests look at in compose.yaml, as Compose has read it.
type project struct {
	Services map[string]service
	Volumes  map[string]any
}

type service struct {
	DependsOn   map[string]struct{ Condition string } `json:"depends_on"`
	Healthcheck any
	Restart     string
	User        string
	Privileged  bool
	PID         string
	NetworkMode string   `json:"network_mode"`
	VolumesFrom []string `json:"volumes_from"`
	CapDrop     []string `json:"cap_drop"`
	SecurityOpt []string `json:"security_opt"`
	Volumes     []struct{ Source string }
	Ports       []struct {
		HostIP    string `json:"host_ip"`
		Published string
	}
}

func (d docker) project(flags ...string) (p project) {
	d.t.Helper()
	text := d.compose(append(flags, "config", "--format", "json")...)
	expect.NoError(d.t, json.Unmarshal([]byte(text), &p))
	return p
}

func (p project) volumeNames() []string { return slices.Sorted(maps.Keys(p.Volumes)) }

// role is the name of a service or volume without its number or letter.
func role(name string) string {
	role, _, _ := strings.Cut(name, "-")
	return role
}

func testStartOrder(d docker) {
	const healthy = "service_healthy"
	afterSetup := map[string]string{"setup": "service_completed_successfully"}
	worker := map[string]string{"nats-1": healthy, "nats-2": healthy, "nats-3": healthy, "jaeger": "service_started"}
	agent := map[string]string{"worker-1": healthy, "worker-2": healthy}
	want := map[string]map[string]string{
		"setup": {}, "jaeger": afterSetup, "nats-1": afterSetup, "nats-2": afterSetup, "nats-3": afterSetup,
		"worker-1": worker, "worker-2": worker, "agent-a": agent, "agent-b": agent, "agent-c": agent,
	}
	got := map[string]map[string]string{}
	for name, s := range d.project().Services {
		got[name] = map[string]string{}
		for other, dependency := range s.DependsOn {
			got[name][other] = dependency.Condition
		}
		staysUp := name != "setup"
		if staysUp != (s.Healthcheck != nil) || staysUp != (s.Restart == "unless-stopped") {
			d.t.Errorf("%s has the health check %v and the restart policy %q", name, s.Healthcheck, s.Restart)
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		d.t.Errorf("what each service waits for (-want +got):\n%s", diff)
	}
}

func testConfinement(d docker) {
	p := d.project("--profile", "*")
	for name, s := range p.Services {
		for _, port := range s.Ports {
			if port.HostIP != "127.0.0.1" {
				d.t.Errorf("%s publishes port %s on %q", name, port.Published, port.HostIP)
			}
		}
		sharesWithOthers := s.Privileged || s.NetworkMode != "" || s.PID != "" || len(s.VolumesFrom) > 0
		dropsRights := slices.Equal(s.CapDrop, []string{"ALL"}) && slices.Contains(s.SecurityOpt, "no-new-privileges:true")
		if sharesWithOthers || !dropsRights {
			d.t.Errorf("%s has more rights than it asks for by name", name)
		}
		// The image of NATS is root unless told otherwise.
		isRoot := s.User == "0:0" || role(name) == "nats" && s.User == ""
		if isRoot != (name == "setup" || role(name) == "agent") {
			d.t.Errorf("%s runs as %q", name, s.User)
		}

		var volumes []string
		for _, v := range s.Volumes {
			volumes = append(volumes, v.Source)
		}
		slices.Sort(volumes)
		want, special := map[string][]string{"setup": p.volumeNames(), "billet": {"admin"}}[name]
		if !special {
			want = []string{name}
		}
		if !slices.Equal(volumes, want) {
			d.t.Errorf("%s mounts %q, want %q", name, volumes, want)
		}
	}
}
