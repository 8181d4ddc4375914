package compose

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// bridgeAddress is where containers reach servers that the test runs.
const bridgeAddress = "172.17.0.1"

// Both configurations keep their daemon from writing outside /run and the engine's directory.
const (
	containerdConfig = `version = 2
root = %q
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
`
	dockerdConfig = `{
	"containerd": "/run/containerd/containerd.sock",
	"data-root": %q,
	"deprecated-key-path": "/run/docker-key.json",
	"exec-opts": ["native.cgroupdriver=cgroupfs"],
	"cgroup-parent": %q,
	"bip": "` + bridgeAddress + `/16"
}`
)

// docker is a running engine.
type docker struct {
	t   *testing.T
	dir string
}

// startDocker must be called inside the namespaces, whose end stops the engine.
func startDocker(t *testing.T, dir string) docker {
	expect.NoError(t, os.Mkdir(dir, 0o711))
	d := docker{t: t, dir: dir}
	d.startDaemon("containerd", "--config", fmt.Sprintf(containerdConfig, d.path("containerd")))
	d.startDaemon("dockerd", "--config-file", fmt.Sprintf(dockerdConfig, d.path("docker"), cgroupParent(dir)))
	expect.Eventually(t, d.tryInfo)
	return d
}

func (d docker) startDaemon(program, configFlag, config string) {
	configPath := d.path(program + ".conf")
	expect.NoError(d.t, os.WriteFile(configPath, []byte(config), 0o600))
	log, err := os.Create(d.path(program + ".log"))
	expect.NoError(d.t, err)
	defer log.Close()

	cmd := d.command(program, configFlag, configPath)
	cmd.Stdout = log
	cmd.Stderr = log
	expect.NoError(d.t, cmd.Start())
	d.t.Cleanup(func() {
		if d.t.Failed() {
			text := harness.ReadFile(d.t, log.Name())
			d.t.Logf("the log of %s ends:\n%s", program, text[max(0, len(text)-3000):])
		}
	})
}

func (d docker) tryInfo() error { return d.command("docker", "info").Run() }

func (d docker) path(name string) string { return filepath.Join(d.dir, name) }

// command runs in the checkout, with none of the caller's Docker settings or proxies.
func (d docker) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = harness.Checkout
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"),
		"HOME=" + d.dir,
		"DOCKER_HOST=unix:///run/docker.sock",
		// With this, dockerd loads no AppArmor profile into the machine's kernel.
		"container=test",
	}
	return cmd
}

// compose runs a Compose command that must succeed, and returns its standard output.
func (d docker) compose(args ...string) string {
	d.t.Helper()
	return output(d.t, d.command("docker-compose", args...))
}

// run is "docker compose run" for a command that must succeed.
func (d docker) run(service string, command ...string) string {
	d.t.Helper()
	return output(d.t, d.runCommand(service, command))
}

// tryRun is "docker compose run". It returns standard output and error together.
func (d docker) tryRun(service string, command ...string) (string, error) {
	out, err := d.runCommand(service, command).CombinedOutput()
	return string(out), err
}

func (d docker) runCommand(service string, command []string) *exec.Cmd {
	return d.command("docker-compose", append([]string{"run", "--rm", "-T", service}, command...)...)
}

// output returns the standard output of a command that must succeed.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return string(out)
}
