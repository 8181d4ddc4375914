package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
)

func TestWorkGetsOnlyTheLoginOfItsRegistry(t *testing.T) {
	dir := emptyHome(t)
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

func TestLoginsOfDockerAndPodman(t *testing.T) {
	const docker, podman = ".docker/config.json", "run/containers/auth.json"
	login := func(key, password string) string {
		return fmt.Sprintf(`%q: {"username": "ann", "password": %q}`, key, password)
	}
	config := func(logins ...string) string { return `{"auths": {` + strings.Join(logins, ",") + `}}` }
	for name, c := range map[string]struct {
		image, variable string
		files           map[string]string
	}{
		"Podman's for Docker Hub":  {image: "ann/web", files: map[string]string{podman: config(login("docker.io", "right"))}},
		"Podman's beside Docker's": {image: "one.example/web", files: map[string]string{docker: "{}", podman: config(login("one.example", "right"))}},
		"a namespace's": {image: "one.example/team/web", files: map[string]string{
			docker: config(login("one.example", "wrong"), login("one.example/team", "right"), login("one.example/other", "wrong")),
		}},
		"the variable's": {image: "one.example/web", variable: config(login("one.example", "right"), login("two.example", "wrong"))},
	} {
		t.Run(name, func(t *testing.T) {
			home := emptyHome(t)
			t.Setenv("DOCKER_AUTH_CONFIG", c.variable)
			for path, text := range c.files {
				path = filepath.Join(home, path)
				if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
					t.Fatal(err)
				}
			}
			doc := api.Document{Tasks: []api.Task{{Image: c.image}}}
			err := (&registryLogins{wanted: true}).addTo(t.Context(), &doc)
			if got := doc.Tasks[0].Env["DOCKER_AUTH_CONFIG"]; !strings.Contains(got, "right") || strings.Contains(got, "wrong") {
				t.Errorf("got %q and %v", got, err)
			}
		})
	}
}

// emptyHome hides the logins of whoever runs the test.
func emptyHome(t *testing.T) string {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_RUNTIME_DIR", filepath.Join(home, "run"))
	for _, name := range []string{"DOCKER_CONFIG", "DOCKER_AUTH_CONFIG", "REGISTRY_AUTH_FILE", "XDG_CONFIG_HOME"} {
		t.Setenv(name, "")
	}
	return home
}
