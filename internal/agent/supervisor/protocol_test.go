package supervisor

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
)

// A supervisor of another version may be at the other end, so these names and types never change.
func TestStartHasTheReleasedFields(t *testing.T) {
	type released struct {
		Key          string            `json:"key"`
		Command      []string          `json:"command"`
		Env          []string          `json:"env"`
		Timeout      time.Duration     `json:"timeout"`
		KillGrace    time.Duration     `json:"kill_grace"`
		OutputLimit  int64             `json:"output_limit"`
		FollowerWait time.Duration     `json:"follower_wait"`
		Limits       map[string]int64  `json:"limits"`
		OOMScoreAdj  int               `json:"oom_score_adj"`
		User         *taskuser.User    `json:"user"`
		Dir          string            `json:"dir"`
		Log          string            `json:"log"`
		Tag          map[string]string `json:"tag"`
	}
	user := &taskuser.User{Name: "ann"}
	want := released{
		"a", []string{"true"}, []string{"A=1", "PATH=/bin"}, 1, 2, 3, 4,
		map[string]int64{"memory": 5}, 6, user, "/dir", "log", map[string]string{"term": "t"},
	}
	spec := Spec{
		Key: "a",
		Spec: driver.Spec{
			ExecSpec: protocol.ExecSpec{Command: want.Command, Env: map[string]string{"A": "1"}, Timeout: 1},
			Env:      want.Env, KillGrace: 2, Limits: &cgroup.Limits{Memory: 5}, OOMScoreAdj: 6, User: user, Dir: "/dir",
		},
		OutputLimit: 3, FollowerWait: 4, Log: "log", Tag: Tag{Term: "t"},
	}
	var sent released
	if err := codec.UnmarshalStrict(codec.MustMarshal(spec), &sent); err != nil || !reflect.DeepEqual(sent, want) {
		t.Errorf("sent %+v: %v", sent, err)
	}
	spec.ExecSpec.Env = nil
	var received Spec
	if err := codec.UnmarshalStrict(codec.MustMarshal(want), &received); err != nil || !reflect.DeepEqual(received, spec) {
		t.Errorf("received %+v: %v", received, err)
	}
}

// The codec silently leaves out a field of ExecSpec whose name a Spec has already.
func TestEveryFieldOfExecSpecCrossesTheSocket(t *testing.T) {
	nameOf := func(field reflect.StructField) string {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		return name
	}
	taken := map[string]bool{}
	for _, outer := range []reflect.Type{reflect.TypeFor[Spec](), reflect.TypeFor[driver.Spec]()} {
		for field := range outer.Fields() {
			taken[nameOf(field)] = true
		}
	}
	for field := range reflect.TypeFor[protocol.ExecSpec]().Fields() {
		// The agent merges this one into driver.Spec's own.
		if field.Name != "Env" && taken[nameOf(field)] {
			t.Errorf("ExecSpec.%s would not reach the driver, as its name %q is taken", field.Name, nameOf(field))
		}
	}
}
