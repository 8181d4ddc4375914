package protocol

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

// wireKeys has the keys of each query's request, beside "v" and "after", and of its reply.
// Clients and workers of other versions rely on them, so a row may gain keys and never lose one.
var wireKeys = map[string][2]string{
	"ping":      {"", ""},
	"outcome":   {"of", "rejections"},
	"status":    {"task wait", "tasks"},
	"wait":      {"tasks", "tasks"},
	"known":     {"tasks", "tasks next"},
	"tasks":     {"filter page", "tasks page"},
	"why":       {"task", "why"},
	"context":   {"context wait", "context"},
	"records":   {"context records page", "views page"},
	"output":    {"task attempt replica stdout stderr reader wait", "output"},
	"hosts":     {"page", "hosts page"},
	"drain":     {"host", "drain"},
	"queues":    {"page", "queues page"},
	"settings":  {"", "settings"},
	"services":  {"service page", "services page"},
	"replicas":  {"service page", "replicas page"},
	"rebalance": {"preview", "rebalance"},
	"events":    {"from wait", "messages next"},
	"activity":  {"from wait", "messages next"},
}

func TestQueriesKeepTheirKeys(t *testing.T) {
	check := func(message reflect.Type, keys string) {
		t.Helper()
		v := reflect.New(message)
		populate(v.Elem(), 0)
		var written map[string]codec.Raw
		if err := codec.Unmarshal(codec.MustMarshal(v.Interface()), &written); err != nil {
			t.Fatal(err)
		}
		for key := range strings.FieldsSeq(keys) {
			if _, ok := written[key]; !ok {
				t.Errorf("%s has no key %q", message, key)
			}
		}
	}
	for name, keys := range wireKeys {
		at := slices.IndexFunc(Operations(), func(op Operation) bool { return op.Name() == name })
		if at < 0 {
			t.Fatalf("the table has no query %q", name)
		}
		request, reply := Operations()[at].Types()
		check(request, "v after "+keys[0])
		check(reply, keys[1])
	}
}

func TestAFailureIsToldFromAReply(t *testing.T) {
	sent := Failure{Code: NotFound, Message: "no such task"}
	_, err := OpStatus.DecodeReply(codec.MustMarshal(FailureReply{&sent}))
	if got, ok := errors.AsType[*Failure](err); !ok || *got != sent {
		t.Errorf("a failure is read as %v", err)
	}
	reply, err := OpHosts.DecodeReply(codec.MustMarshal(HostsReply{Page: "failure"}))
	if err != nil || reply.Page != "failure" {
		t.Errorf("a reply is read as %v, %v", reply, err)
	}
}
