package api_test

import (
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
)

func TestOnTotalLoss(t *testing.T) {
	read := func(fields string) (api.Document, error) {
		return api.ReadDocument("job.yaml", []byte("services: [{name: db, "+fields+"}]"), api.ForSubmit)
	}
	for fields, want := range map[string]api.TotalLossPolicy{
		"roles: [{name: leader}, {name: follower}]":           api.WaitForCopy,
		"roles: [{name: writer, count: 2}]":                   api.WaitForCopy,
		"roles: [{name: leader}, {name: follower, count: 0}]": api.ReplaceCopies,
		"replicas: 3":                      api.ReplaceCopies,
		"replicas: 1, on_total_loss: Wait": api.WaitForCopy,
		"roles: [{name: leader}, {name: follower}], on_total_loss: replace": api.ReplaceCopies,
	} {
		doc, err := read(fields)
		if err != nil {
			t.Fatal(err)
		}
		service := doc.Services[0]
		if got := service.TotalLossPolicy(); got != want {
			t.Errorf("%s: got %s, want %s", fields, got, want)
		}
		for _, policy := range []api.TotalLossPolicy{api.WaitForCopy, api.ReplaceCopies} {
			explicit := service
			explicit.OnTotalLoss = policy
			if service.Equal(explicit) != (policy == service.OnTotalLoss) {
				t.Errorf("%s: Equal is wrong about on_total_loss: %s", fields, policy)
			}
		}
	}
	if _, err := read("on_total_loss: restart"); err == nil || !strings.Contains(err.Error(), `on_total_loss: unknown policy "restart": use wait or replace`) {
		t.Errorf("an unknown policy gives %v", err)
	}
}
