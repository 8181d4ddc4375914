package placement

import "testing"

func TestOnlyAClearMisspellingIsANearMiss(t *testing.T) {
	names := []string{"node-07", "rack-a", "eu-west-1a", "h1", "alpha", "v100", "build.example.com", "us-east"}
	for typed, want := range map[string]string{
		"node07": "node-07", "node-7": "node-07", "Node-07": "node-07", "ndoe-07": "node-07", "node-07.example.com": "node-07",
		"H1": "h1", "h01": "h1", "aplha": "alpha", "alph": "alpha", "build": "build.example.com", "eu-wset-1a": "eu-west-1a",
		"node-08": "", "node-70": "", "rack-b": "", "eu-west-1b": "", "h2": "", "a100": "", "us-west": "", "beta": "", "": "",
	} {
		if got := nearMiss(typed, names); got != want {
			t.Errorf("%q is taken for a misspelling of %q, not %q", typed, got, want)
		}
	}
}
