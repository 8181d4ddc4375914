package task

import (
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
)

func TestBytesCountTheTextInListsAndMaps(t *testing.T) {
	long := strings.Repeat("x", 1000)
	spec := api.Task{
		ID: long, Context: long, Resources: api.Resources{long: 1},
		Command: []string{long}, Env: map[string]string{"A": long}, After: []string{long}, Tags: []string{long},
		Require: api.Selector{"B": {In: []string{long}, Not: []string{long}}}, Avoid: &api.Avoid{Hosts: []string{long}},
	}
	if got, want := BytesOf(&spec), 6*(textHeader+1000)+1001+1-freeBytes; got != want {
		t.Errorf("it counts for %d bytes, want %d", got, want)
	}
}
