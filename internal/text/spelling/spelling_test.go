package spelling

import (
	"strings"
	"testing"
)

func TestNearest(t *testing.T) {
	names := []string{"status", "tasks", "memory", "gpu", "x", "GPU-7", "research/vision", "restore", "creds", "help", "id", "retries"}
	for typed, want := range map[string]string{
		"stauts": "status", "retrys": "retries", "task": "tasks", " Tasks ": "tasks", "mem": "memory", "gpus": "gpu", "gpu-7": "GPU-7",
		"vision": "research/vision", "reserch/vison": "research/vision",
		"restart": "", "gres": "", "shell": "", "in": "", "me": "", "y": "", "": "", "hosts": "", strings.Repeat("s", 1000): "",
	} {
		if got := Nearest(typed, names); got != want {
			t.Errorf("Nearest(%q) = %q, want %q", typed, got, want)
		}
	}
}

func TestAlternatives(t *testing.T) {
	for _, want := range []string{"", "a", "a or b", "a, b or c"} {
		if got := Alternatives(strings.Fields(strings.NewReplacer(",", "", "or", "").Replace(want))); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
