// Package sandbox keeps the work of different owners apart on a Linux host.
//
// Each owner has a long-lived sandbox: PID, mount and IPC namespaces, which a small init process holds
// (init_linux.go). The supervisor stays the parent of every attempt, and knows it by its id on the host. It forks
// from a thread that has entered the sandbox (threads_linux.go). A sandbox sees the host's files, less what a
// Policy hides (plan_linux.go, view_linux.go). Of the data directory it sees only the directories of its own
// attempts (homes_linux.go).
//
// The supervisor of an unprivileged agent runs in a user namespace, which gives it the right to do all that.
package sandbox

import (
	"syscall"

	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/internal/agent/workdir"
)

// InitName is the argv[0] of a sandbox's first process.
const InitName = "billet-sandbox"

// Mode is what is fixed for the life of a supervisor, since a thread cannot undo its restrictions.
type Mode string

// The modes.
const (
	// Off runs everything in the host's own namespaces.
	Off Mode = ""
	// SharedAccount is for attempts that all run as one user other than root.
	// They cannot use the kernel's keyrings, which belong to the user.
	SharedAccount Mode = "shared-account"
	// AnyAccount is for attempts that run as root, or each as its owner's account.
	AnyAccount Mode = "any-account"
)

// Policy says what sandboxes must not reach. Its paths are absolute, and need not exist.
type Policy struct {
	Mode Mode `json:"mode,omitempty"`
	// DataDir is hidden, as are the temporary directories that are noted in it.
	DataDir workdir.Layout `json:"data_dir,omitempty"`
	// Secrets are hidden files, which someone may replace with a new version.
	Secrets []string `json:"secrets,omitempty"`
	// Hidden are further files and directories to hide.
	Hidden []string `json:"hidden,omitempty"`
	// ReadOnly and Pinned are for attempts that run as an unprivileged agent's own user.
	// Pinned are the directories and links that cannot be renamed or removed.
	ReadOnly []string `json:"read_only,omitempty"`
	Pinned   []string `json:"pinned,omitempty"`
	// UserNamespaces lets such attempts make user namespaces, as a root agent's always can. Nothing is then pinned,
	// and an attempt that tries can change its cgroup or replace what is read-only.
	UserNamespaces bool `json:"user_namespaces,omitempty"`
}

// Starter starts a child of the supervisor, and waits for it.
type Starter func(path string, args []string, attr *syscall.ProcAttr) (pid int, exited <-chan proc.Exit, err error)

// Request describes an attempt that needs a sandbox.
type Request struct {
	Owner string
	// Home is its own directory, and TempDir its temporary one or "".
	Home, TempDir string
	// CgroupTree is the directory that holds its cgroup, or "".
	CgroupTree string
	// User is nil for the supervisor's own.
	User *taskuser.User
	// Beside, unless nil, is a member whose sandbox it shares, if that still has one.
	Beside *Member
}

// DirError means that an attempt cannot enter its working directory.
type DirError struct{ Err error }

func (e *DirError) Error() string { return "enter the working directory: " + e.Err.Error() }

func (e *DirError) Unwrap() error { return e.Err }
