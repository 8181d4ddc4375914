package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
)

func TestWorkGetsOnlyTheLoginOfItsRegistry(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("HOME", dir)
	t.Setenv("DOCKER_CONFIG", dir)
	config := `{"auths": {"one.example": {"username": "ann", "password": "first"}, "https://index.docker.io/v1/": {"username": "ann", "password": "second"}}}`
	if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	shared := map[string]string{"A": "b"}
	doc := api.Document{
		Tasks:    []api.Task{{Image: "one.example/tools", Env: shared}, {Image: "public.example/tools", Env: shared}, {Env: shared}},
		Services: []api.Service{{Image: "ann/web"}},
	}
	if err := new(registryLogins).addTo(t.Context(), &doc); err != nil || len(doc.Tasks[0].Env) != 1 {
		t.Fatalf("without the flag: %v, %v", doc.Tasks[0].Env, err)
	}
	logins := registryLogins{wanted: true}
	if err := logins.addTo(t.Context(), &doc); err != nil {
		t.Fatal(err)
	}
	task, service := doc.Tasks[0].Env["DOCKER_AUTH_CONFIG"], doc.Services[0].Env["DOCKER_AUTH_CONFIG"]
	if !strings.Contains(task, "first") || strings.Contains(task, "second") || doc.Tasks[0].Env["A"] != "b" {
		t.Errorf("the task has %v", doc.Tasks[0].Env)
	}
	if !strings.Contains(service, "second") || strings.Contains(service, "first") {
		t.Errorf("the service has %s", service)
	}
	if len(doc.Tasks[1].Env)+len(doc.Tasks[2].Env) != 2 {
		t.Errorf("tasks that need no login have %v and %v", doc.Tasks[1].Env, doc.Tasks[2].Env)
	}

	err := logins.addTo(t.Context(), &api.Document{Tasks: doc.Tasks[1:]})
	if err == nil || !strings.Contains(err.Error(), "no login for public.example/tools") {
		t.Errorf("with no login: %v", err)
	}
}
