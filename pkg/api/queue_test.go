package api

import (
	"math"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

func TestQueuesSurviveEveryEncoding(t *testing.T) {
	const text = `
queues:
  - name: lab
    percent: 66.7%
    max_percent: 90
    max: {gpu: 0, cpu: 1.5}
    owner_max_percent: 25
    priority: -1
    submitters: [ann]
    queues:
      - {name: a, guarantee: {memory: 1Gi, gpu: 2.5}, owner_max: {seat: 2}, stopped: true}
  - {name: ops, percent: 33.3}
preemption: {enabled: true, grace: 0s}
`
	want := Settings{
		Queues: []Queue{
			{
				Name: "lab", Percent: 66.7, MaxPercent: 90, Max: Resources{GPU: 0, CPU: 1500}, OwnerMaxPercent: 25, Priority: -1, Submitters: []string{"ann"},
				Queues: []Queue{{Name: "a", Guarantee: Resources{Memory: 1 << 30, GPU: 2500}, OwnerMax: Resources{"seat": 2}, Stopped: true}},
			},
			{Name: "ops", Percent: 33.3},
		},
		Preemption: Preemption{Enabled: true, Grace: new(Duration(0))},
	}
	for _, data := range [][]byte{[]byte(text), mustJSON(t, want)} {
		if got, err := ReadSettings("", data); err != nil || !cmp.Equal(want, got) {
			t.Errorf("%v\n%s", err, cmp.Diff(want, got))
		}
	}
	var stored Settings
	if err := codec.Unmarshal(codec.MustMarshal(want), &stored); err != nil || !cmp.Equal(want, stored) {
		t.Errorf("%v\n%s", err, cmp.Diff(want, stored))
	}
}

func TestQueueBoundsHoldForBuiltValues(t *testing.T) {
	deep := []Queue{{Name: "q"}}
	for range maxQueueDepth {
		deep = []Queue{{Name: "q", Queues: deep}}
	}
	wide := make([]Queue, maxQueues)
	for i := range wide {
		wide[i].Name = strings.ReplaceAll(MemberID("q", i), ".", "")
	}
	for want, s := range map[string]Settings{
		"nest at most 8 deep": {Queues: deep},
		"1001":                {Queues: []Queue{{Name: "top", Queues: wide}}},
		"NaN is out of range": {Queues: []Queue{{Name: "q", Percent: math.NaN()}}},
		"is negative":         {Preemption: Preemption{Grace: new(Duration(-1))}},
	} {
		if err := s.Validate(); !strings.Contains(errorText(err), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	for _, queues := range [][]Queue{deep[0].Queues, wide} {
		if err := (Settings{Queues: queues}).Validate(); err != nil {
			t.Errorf("at the bound: %v", err)
		}
	}
}
