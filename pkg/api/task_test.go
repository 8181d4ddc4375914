package api

import (
	"reflect"
	"testing"
)

func TestRequest(t *testing.T) {
	task := Task{Resources: Resources{Memory: 1 << 30}}
	request := task.Request()
	if request.String() != "cpu=1,memory=1Gi" {
		t.Errorf("request %v", request)
	}
	if request[Memory] = 0; task.Resources.String() != "memory=1Gi" {
		t.Errorf("the task changed to %v", task.Resources)
	}
	if got := (Task{Resources: Resources{CPU: 0}}).Request().String(); got != "cpu=0" {
		t.Errorf("an explicit zero became %s", got)
	}
}

func TestEqualIgnoresDefaultsAndOrder(t *testing.T) {
	terse := Task{Tags: []string{"a", "b"}, After: []string{"x", "y"}, Require: Selector{"k": {In: []string{"1", "2"}, GT: new(0.0)}}}
	explicit := Task{
		Tags: []string{"b", "a"}, After: []string{"y", "x", "x"}, Require: Selector{"k": {In: []string{"2", "1"}, GT: new(0.0)}},
		Env: map[string]string{}, Command: []string{}, Resources: Resources{CPU: Core, GPU: 0},
		Exclusivity: Shared, Avoid: &Avoid{}, Queue: DefaultQueue,
	}
	if !terse.Equal(explicit) || !explicit.Equal(terse) {
		t.Error("the two differ")
	}
	if (Task{}).Equal(Task{Resources: Resources{CPU: 0}}) {
		t.Error("no cpu equals the default core")
	}
}

func TestEqualSeesEveryField(t *testing.T) {
	full := fullDocument().Tasks[1]
	full.Planner, full.Count, full.Gang, full.Preemptible = "another", 2, "g", true
	full.RetryDelay, full.LostAfter = new(Duration(0)), new(Duration(0))
	for f := range reflect.TypeFor[Task]().Fields() {
		other := full
		reflect.ValueOf(&other).Elem().FieldByIndex(f.Index).SetZero()
		if full.Equal(other) {
			t.Errorf("clearing %s makes no difference", f.Name)
		}
	}
}
