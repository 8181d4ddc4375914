package rpc

import (
	"fmt"
	"slices"
	"testing"

	"github.com/billet-sched/billet/pkg/activity"
)

func recordOf(context string, pass, attempts int) *activity.Record {
	return &activity.Record{Context: context, Pass: uint64(pass), Attempts: make([]activity.Attempt, attempts)}
}

func passesOf(h *history, context string) (passes []uint64) {
	for _, r := range h.of(context) {
		passes = append(passes, r.Pass)
	}
	return passes
}

// checkWeight adds up afresh what a history holds.
func checkWeight(t *testing.T, h *history) {
	t.Helper()
	weight := 0
	for context := range h.contexts {
		for _, r := range h.of(context) {
			weight += weigh(r)
		}
	}
	if weight != h.weight || weight > historyWeight || h.recent.Len() != len(h.contexts) {
		t.Errorf("%d contexts weigh %d; the history lists %d and counts %d", len(h.contexts), weight, h.recent.Len(), h.weight)
	}
}

func TestAContextKeepsItsNewestRecords(t *testing.T) {
	var h history
	for pass := 1; pass <= 250; pass++ {
		h.add([]*activity.Record{recordOf("light", pass, 1), recordOf("heavy", pass, contextWeight/4)})
	}
	if got := passesOf(&h, "light"); len(got) != contextRecords || got[0] != 151 || !slices.IsSorted(got) {
		t.Errorf("light records: %v", got)
	}
	if got := passesOf(&h, "heavy"); !slices.Equal(got, []uint64{248, 249, 250}) {
		t.Errorf("heavy records: %v", got)
	}
	h.add([]*activity.Record{recordOf("heavy", 251, 2*contextWeight)})
	if got := passesOf(&h, "heavy"); !slices.Equal(got, []uint64{251}) {
		t.Errorf("the latest record must stay whatever its size, and alone: %v", got)
	}
	checkWeight(t, &h)
}

func TestTheLeastRecentContextsGoFirst(t *testing.T) {
	var h history
	const contexts = 3 * historyWeight / 100
	for i := range contexts {
		h.add([]*activity.Record{recordOf(fmt.Sprint(i), i, 100), recordOf("busy", i, 1)})
	}
	if h.of("0") != nil || h.of(fmt.Sprint(contexts-900)) == nil || len(h.of("busy")) != contextRecords {
		t.Errorf("kept %d contexts, and the wrong ones", len(h.contexts))
	}
	checkWeight(t, &h)
}

func TestLoadedRecordsGoBeforeNewOnes(t *testing.T) {
	var h history
	h.add([]*activity.Record{recordOf("a", 9, 1)})
	h.prepend([]*activity.Record{recordOf("a", 1, 1), recordOf("ended", 2, 1), recordOf("a", 3, 1)})
	if a, ended := passesOf(&h, "a"), passesOf(&h, "ended"); !slices.Equal(a, []uint64{1, 3, 9}) || !slices.Equal(ended, []uint64{2}) {
		t.Errorf("got %v and %v", a, ended)
	}
	checkWeight(t, &h)
}

func TestAnAnswerOutlastsItsRecords(t *testing.T) {
	var h history
	h.add([]*activity.Record{recordOf("a", 1, 1)})
	answer := h.of("a")
	h.add([]*activity.Record{recordOf("a", 2, contextWeight)})
	if answer[0] == nil || answer[0].Pass != 1 {
		t.Errorf("a query in progress now sees %+v", answer[0])
	}
}
