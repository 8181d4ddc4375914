package agent

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/internal/protocol"
)

// ErrSeparation marks a refusal to run with credentials on a host that cannot keep owners apart.
var ErrSeparation = errors.New("this host cannot keep the tasks of different owners apart")

// startupFiles, in a home directory, name commands that run outside any sandbox when the user logs in or works there.
var startupFiles = []string{
	".profile", ".pam_environment", ".forward", ".k5login", ".rhosts", ".shosts",
	".bash_profile", ".bash_login", ".bashrc", ".bashrc.d", ".bash_aliases", ".bash_logout",
	".zshenv", ".zprofile", ".zshrc", ".zlogin", ".zlogout", ".cshrc", ".tcshrc", ".login", ".config/fish",
	".xprofile", ".xsession", ".xsessionrc", ".xinitrc", ".local/share/dbus-1",
	".gitconfig", ".config/git", ".config/nats", ".local/bin", "bin",
}

// startupDirs are as startupFiles, but are safe to create. Only what exists can be made read-only.
var startupDirs = []string{".ssh", ".config/systemd", ".config/environment.d", ".config/autostart", ".local/share/systemd"}

// crashDirs are where hosts store the memory of crashed programs, for the user that they ran as.
var crashDirs = []string{"/var/crash", "/var/lib/apport/coredump", "/var/lib/systemd/coredump"}

// setUpSeparation decides on the sandboxes' policy. It follows the choice of the tasks' user and of tempBase.
func (a *agent) setUpSeparation() error {
	if a.TrustedUsers {
		return nil
	}
	if err := sandbox.Check(); err != nil && a.hasCredentials() {
		return fmt.Errorf("%w: %w; if all who submit to the pool trust each other, give --trusted-users", ErrSeparation, err)
	} else if err != nil {
		a.Log.Warn().Msgf("%v: %v; --trusted-users silences this warning", ErrSeparation, err)
		return nil
	}
	a.policy = a.ownFiles()
	a.policy.Mode = sandbox.AnyAccount
	root := os.Geteuid() == 0
	if root && a.userFor("") == nil {
		// Root can undo a sandbox.
		return nil
	}
	a.Host.Enforces = append(a.Host.Enforces, protocol.EnforcesSeparation)
	if !a.RunAsSubmitter {
		a.policy.Mode = sandbox.SharedAccount
		a.policy.Hidden = append(a.policy.Hidden, crashDirs...)
	}
	// Through the sockets here, a user's systemd and D-Bus would start processes outside the sandbox.
	a.policy.Hidden = append(a.policy.Hidden, "/run/user")
	if !root {
		a.protectOwnUser()
	}
	return nil
}

// ownFiles returns a policy that hides the agent's own files, and has no mode.
func (a *agent) ownFiles() sandbox.Policy {
	policy := sandbox.Policy{
		DataDir: workdir.Layout(absolute(a.DataDir)[0]),
		Secrets: absolute(slices.Concat(a.SecretFiles, []string{a.ConfigFile})...),
		Hidden:  absolute(a.PrivateDirs...),
	}
	policy.Hidden = append(policy.Hidden, setUpDirs(policy.Secrets)...)
	return policy
}

func (a *agent) warnOfUnseparated() {
	if n := a.supervisor.Unseparated(); n > 0 && a.policy.Mode != sandbox.Off {
		a.Log.Warn().Int("processes", n).
			Msg("tasks and replicas from before this start run outside any sandbox, and can reach other owners' until they end")
	}
}

// absolute leaves out empty paths.
func absolute(paths ...string) (all []string) {
	for _, path := range paths {
		if abs, err := filepath.Abs(path); path != "" && err == nil {
			all = append(all, abs)
		}
	}
	return all
}

// setUpDirs returns the parts of a set-up that hold secrets, if one of the files is still where billet setup wrote it.
func setUpDirs(secrets []string) (dirs []string) {
	for _, secret := range secrets {
		setUp := filepath.Dir(filepath.Dir(secret))
		if _, err := os.Stat(filepath.Join(setUp, "ca.pem")); err != nil || filepath.Dir(secret) != filepath.Join(setUp, "hosts") {
			continue
		}
		for _, name := range []string{"authority", "servers", "workers", "hosts", "clients"} {
			dirs = append(dirs, filepath.Join(setUp, name))
		}
	}
	return dirs
}

// protectOwnUser extends the policy of an unprivileged agent, whose tasks have all its rights to files.
func (a *agent) protectOwnUser() {
	p := &a.policy
	p.Hidden = append(p.Hidden, "/run/screen", "/tmp/tmux-"+strconv.Itoa(os.Geteuid()))
	p.Hidden = append(p.Hidden, absolute(os.Getenv("XDG_RUNTIME_DIR"), os.Getenv("SSH_AUTH_SOCK"))...)
	if state, err := stateDir(); err == nil {
		// The user's other agents keep their directories here.
		p.Hidden = append(p.Hidden, absolute(filepath.Join(state, "billet", "agents"))...)
	}
	// Without credentials anyone can claim any owner's name, so it would protect nobody to take more from tasks.
	if !a.hasCredentials() {
		p.UserNamespaces = true
		return
	}
	binary, _ := os.Executable()
	p.ReadOnly = absolute(append([]string{binary}, a.TrustedFiles...)...)
	p.ReadOnly = append(p.ReadOnly, writableProgramDirs()...)
	for _, home := range slices.Compact(absolute(a.self.Home, os.Getenv("HOME"))) {
		for _, name := range slices.Concat(startupFiles, startupDirs) {
			path := filepath.Join(home, name)
			if slices.Contains(startupDirs, name) && unix.Access(home, unix.W_OK) == nil {
				_ = os.MkdirAll(path, 0o700)
			}
			p.ReadOnly = append(p.ReadOnly, path)
		}
	}
	p.Pinned = replaceable(slices.Concat([]string{string(p.DataDir), a.tempBase}, p.Secrets, p.Hidden, p.ReadOnly))
}

// writableProgramDirs lists the places in which a task could put a program, such as nvidia-smi, for the agent to run.
func writableProgramDirs() []string {
	return slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		return !filepath.IsAbs(dir) || unix.Access(dir, unix.W_OK) != nil
	})
}

// replaceable lists the directories and links on the way to some paths that the agent's user could rename.
func replaceable(paths []string) []string {
	passed := traversal{dirs: map[string]bool{}, links: map[string]uint32{}}
	for _, path := range absolute(paths...) {
		if _, err := os.Stat(path); err == nil {
			_, _ = passed.follow(path + "/.")
		}
	}
	all := slices.AppendSeq(slices.Collect(maps.Keys(passed.dirs)), maps.Keys(passed.links))
	slices.Sort(all)
	return slices.DeleteFunc(all, func(path string) bool {
		var parent unix.Stat_t
		// An owner can make a directory writable.
		owned := unix.Stat(filepath.Dir(path), &parent) == nil && int(parent.Uid) == os.Geteuid()
		return path == "/" || !owned && unix.Access(filepath.Dir(path), unix.W_OK) != nil
	})
}

// leadsOutOfSight reports whether a path passes through something that sandboxes hide.
// The answer does not depend on what is in there.
func (a *agent) leadsOutOfSight(path string) bool {
	if a.policy.Mode == sandbox.Off {
		return false
	}
	passed := traversal{dirs: map[string]bool{}, links: map[string]uint32{}}
	_, _ = passed.follow(path + "/.")
	return a.policy.HidesAny(slices.Collect(maps.Keys(passed.dirs)))
}
