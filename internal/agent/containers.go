package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/container"
	"github.com/billet-sched/billet/internal/agent/driver/process"
	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/agent/reexec"
	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
)

// NoRuntime is the Config.OCIRuntime of a host that is to run no containers.
const NoRuntime = "none"

// ErrRuntime marks a refusal to start with a container runtime that does not work.
var ErrRuntime = errors.New("--oci-runtime")

// ParseAllowedMounts reads entries of the form PATH or PATH:ro.
func ParseAllowedMounts(entries []string) (allowed []driver.AllowedMount, _ error) {
	for _, entry := range entries {
		path, readOnly := strings.CutSuffix(entry, ":ro")
		if !filepath.IsAbs(path) || strings.Contains(path, ":") {
			return nil, fmt.Errorf("%q: write a whole path, as in /srv/data, and add :ro to allow only reading", entry)
		}
		allowed = append(allowed, driver.AllowedMount{Path: filepath.Clean(path), ReadOnly: readOnly})
	}
	return allowed, nil
}

// prepareContainers lists the feature for images if the host has a runtime that works.
func (a *agent) prepareContainers(ctx context.Context) error {
	if a.OCIRuntime == NoRuntime {
		return nil
	}
	candidates := []string{a.OCIRuntime}
	if a.OCIRuntime == "" {
		candidates = installedRuntimes()
	}
	for _, name := range candidates {
		path, err := a.probeRuntime(ctx, name)
		switch {
		case err == nil:
			a.containers = a.configureContainers(path)
			a.Host.Features = append(a.Host.Features, protocol.FeatureImages)
			return nil
		case ctx.Err() != nil:
			return nil
		case a.OCIRuntime != "":
			return fmt.Errorf("%w: %s cannot run containers on this host: %w", ErrRuntime, name, err)
		}
		a.Log.Warn().Msgf("%s cannot run containers on this host: %v", name, err)
	}
	return nil
}

// installedRuntimes returns the paths of the runtimes that the host has, best first.
func installedRuntimes() (paths []string) {
	if runtime.GOOS != "linux" {
		return nil
	}
	for _, name := range []string{"runc", "crun"} {
		// Only root's PATH has the directories in which distributions put runc.
		for _, dir := range []string{"", "/usr/local/sbin/", "/usr/sbin/", "/sbin/"} {
			if path, err := exec.LookPath(dir + name); err == nil {
				paths = append(paths, path)
				break
			}
		}
	}
	return paths
}

// probeRuntime returns the whole path of a runtime, once that has made a container.
func (a *agent) probeRuntime(ctx context.Context, name string) (path string, err error) {
	if os.Geteuid() != 0 && a.policy.Mode == sandbox.Off {
		return "", errors.New("an agent that is not root can do so only while it keeps owners apart")
	}
	path, err = exec.LookPath(name)
	if err != nil {
		return "", err
	}
	path, pathErr := filepath.Abs(path)
	binary, binaryErr := reexec.Binary()
	if err := errors.Join(pathErr, binaryErr); err != nil {
		return "", err
	}
	probe := exec.CommandContext(ctx, binary)
	probe.Args = []string{process.ContainerProbeName, path, a.dir.Containers()}
	probe.Env = []string{"GORACE=atexit_sleep_ms=0"}
	probe.SysProcAttr = &syscall.SysProcAttr{}
	sandbox.GrantRights(probe.SysProcAttr)
	container.GrantRights(probe.SysProcAttr)
	var fault strings.Builder
	probe.Stderr = &fault
	if err := probe.Run(); err != nil {
		return "", errors.New(cmp.Or(strings.TrimSpace(fault.String()), err.Error()))
	}
	return path, nil
}

func (a *agent) configureContainers(runtime string) driver.ContainerConfig {
	config := driver.ContainerConfig{Runtime: runtime, AllowMounts: slices.Clone(a.AllowMounts), CDIDirs: a.CDIDirs}
	config.Policy = a.policy
	if a.policy.Mode == sandbox.Off {
		config.Policy = a.ownFiles()
	}
	for i, allowed := range config.AllowMounts {
		// A link that appears later is not followed, since a task may have made it.
		resolved, err := filepath.EvalSymlinks(allowed.Path)
		if err != nil {
			a.Log.Warn().Err(err).Msg("a path of --allow-mount cannot be mounted yet")
			resolved = allowed.Path
		}
		config.AllowMounts[i].Resolved = resolved
	}
	return config
}

// containerFor returns nil for work without an image.
func (a *agent) containerFor(image string, gpus []int) *driver.ContainerConfig {
	if image == "" || a.containers.Runtime == "" {
		return nil
	}
	config := a.containers
	config.Devices = a.machine.CDINames(gpus)
	return &config
}

// addMounts has a transfer begin by checking the host paths of work with an image. That spares a pull for work which
// would be refused, and keeps storage that hangs from holding up the supervisor, whose own check is the one that counts.
func (a *agent) addMounts(t *transfer, work protocol.ExecSpec) {
	if work.Image == "" || len(work.Mounts) == 0 && work.Workdir == "" {
		return
	}
	rest := t.work
	t.work = func(ctx context.Context, progress files.Progress) error {
		t.describeAs(func() string { return "waiting for its mounts" })
		if err := awaitCheck(ctx, func() error { return a.checkMounts(work) }); err != nil {
			return err
		}
		return rest(ctx, progress)
	}
}

func (a *agent) checkMounts(work protocol.ExecSpec) error {
	mounts, err := container.Mounts(work)
	if err != nil {
		return err
	}
	for _, m := range mounts {
		if err := container.CheckAllowed(m, m.Source, a.containers.AllowMounts); err != nil {
			return err
		}
		_, _ = os.Stat(m.Source + "/.")
	}
	return nil
}
