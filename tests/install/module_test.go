//go:build !race

package install

import (
	"debug/buildinfo"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
	"github.com/billet-sched/billet/tests/need"
)

const module = "github.com/billet-sched/billet"

// publish tags the working tree in a new repository, and returns a shell in which Go takes
// that for the module's home.
func publish(t *testing.T, root string) shell {
	need.Tool(t, "git")
	s := newShell(t)
	repo := s.path("billet.git")
	s = s.with(
		"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://"+repo+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
	)
	s.run("git", "init", "--bare", repo)
	git := s.with("GIT_DIR="+repo, "GIT_WORK_TREE="+root)
	git.run("git", "-C", root, "add", "--all")
	git.run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--quiet", "--message", "test")
	git.run("git", "tag", version)

	// A module cache of its own keeps the made-up version from the user's, which serves as
	// the first proxy. With -trimpath, the build cache holds for modules in either.
	cache, proxy, _ := strings.Cut(strings.TrimSpace(s.run("go", "env", "GOMODCACHE", "GOPROXY")), "\n")
	return s.with(
		"GOMODCACHE="+s.path("modules"), "GOPROXY=file://"+filepath.Join(cache, "cache", "download")+","+proxy,
		"GOPRIVATE=github.com/billet-sched", "GOSUMDB=off", "GOWORK=off", "GOBIN="+s.path("bin"),
		"CGO_ENABLED=0", "GOFLAGS="+os.Getenv("GOFLAGS")+" -trimpath -modcacherw -buildvcs=false",
	)
}

func TestGoInstallAndAnotherModule(t *testing.T) {
	need.Slow(t, "installs Billet as a Go module")
	t.Parallel()
	root := checkout(t)
	s := publish(t, root)
	s.run("go", "install", "-ldflags=-s -w", module+"/cmd/...@"+version)
	s.checkPrograms(s.path("bin"), filepath.Join(root, "examples", "tour.yaml"))

	expect.NoError(t, os.CopyFS(s.path("consumer"), os.DirFS("testdata/consumer")))
	s.run("go", "-C", "consumer", "mod", "init", "example.com/consumer")
	s.run("go", "-C", "consumer", "get", module+"/pkg/client@"+version)
	s.run("go", "-C", "consumer", "install", "-ldflags=-s -w")
	address := harness.ReserveAddress(t)
	s.serve("bin/scheduler", "--embedded", "--listen", address, "--data-dir", "pool")
	s.serve("bin/runtime-agent", "--server", address, "--id", "h1", "--data-dir", "agent", "--memory-threshold", "100")
	contains(t, s.run("bin/consumer", address), "hello from another module\n")

	for program, unwanted := range map[string]string{
		"consumer":      "nats-server",
		"billet":        "md2man",
		"scheduler":     "md2man",
		"runtime-agent": "md2man",
	} {
		info, err := buildinfo.ReadFile(s.path("bin/" + program))
		expect.NoError(t, err)
		if linked := info.String(); !strings.Contains(linked, "nats.go") || strings.Contains(linked, unwanted) {
			t.Errorf("%s should link nats.go and not %s:\n%s", program, unwanted, linked)
		}
	}
}
