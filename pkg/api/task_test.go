package api

import (
	"testing"
)

func TestRequest(t *testing.T) {
	task := Task{Resources: Resources{Memory: 1 << 30}}
	request := task.Request()
	if request.String() != "cpu=1,memory=1Gi" {
		t.Errorf("request %v", request)
	}
	request[Memory] = 0
	if task.Resources.String() != "memory=1Gi" {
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

func TestAnExplicitZeroWaitDiffersFromTheDefault(t *testing.T) {
	for _, task := range []Task{{RetryDelay: new(Duration(0))}, {LostAfter: new(Duration(0))}} {
		if task.Equal(Task{}) || (Task{}).Equal(task) {
			t.Errorf("%+v equals a task without it", task)
		}
	}
}
