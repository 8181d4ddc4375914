package agent

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/pkg/api"
)

// Config sets up an agent. Only Conn is required.
type Config struct {
	// Conn comes from bus.Connect as bus.AsHost(Host.ID). The caller closes it
	// after Run returns.
	Conn *nats.Conn
	// Pool defaults to api.DefaultPool.
	Pool string
	// Host is what the user gave. The agent detects the capacity and labels that
	// it leaves out, and its ID defaults to the hostname.
	Host api.Host
	// DiskWithoutUnit means that Host.Capacity has a disk that was given as a bare number, which may count anything.
	DiskWithoutUnit bool
	// DataDir holds the journal and the tasks' directories, and is for this agent
	// alone. It defaults to billet/agents/<pool>/<id> in the user's state directory.
	DataDir string
	Log     zerolog.Logger
	// Tracer defaults to one that records nothing.
	Tracer trace.Tracer
	// Health, if set, is kept up to date.
	Health *Health
	// OnStart, if set, is called once nothing on this machine stands in the way, before the pool is reached.
	OnStart func() error
	// KillGrace is the time from SIGTERM to SIGKILL. It defaults to supervisor.DefaultKillGrace.
	KillGrace time.Duration
	// OutputLimit is how many bytes of output are kept for each attempt or replica. It
	// defaults to supervisor.DefaultOutputLimit.
	OutputLimit int64
	// StopTasks ends all tasks, replicas and their supervisor when the agent shuts down.
	// Without it they keep running, for the next agent on DataDir to adopt.
	StopTasks bool
	// User is the name or id of the user that an agent running as root runs everything
	// as. Such an agent must have one, if only "root", when it has credentials.
	User string
	// RunAsSubmitter runs each owner's work as the local account of that name, in place of User.
	// The caller must know that the pool lets nobody submit under another's name.
	RunAsSubmitter bool
	// SecretFiles are the agent's credentials and keys, which User must be unable to read.
	SecretFiles []string
	// ConfigFile, if set, and PrivateDirs are hidden from sandboxes, as SecretFiles are.
	ConfigFile  string
	PrivateDirs []string
	// TrustedFiles, such as a CA's certificate, are no secret, but must not be changed from a sandbox.
	TrustedFiles []string
	// TrustedUsers runs every owner's work in the host's own namespaces, where each can reach the others'.
	TrustedUsers bool
	// OCIRuntime is the name or path of the program that runs containers, or NoRuntime. By default it is runc, or else crun.
	OCIRuntime string
	// AllowMounts are the paths that containers may mount.
	AllowMounts []driver.AllowedMount
	// CDIDirs, if set, replace the usual directories of the specs that describe GPUs to containers.
	CDIDirs []string
	// NoCgroups runs everything in the agent's own cgroup, with no limits.
	NoCgroups bool
	// MaxProcesses bounds the processes and threads of each attempt. By default that follows from its cpu request.
	MaxProcesses int
	// CacheSize is how many bytes of inputs stay cached while nothing uses them. It defaults to DefaultCacheSize.
	CacheSize int64
	// ImageCacheSize is the same for container images. It defaults to DefaultImageCacheSize.
	ImageCacheSize int64
	// RegistryAuth, if set, is the Docker config file with the host's logins. It must be among SecretFiles.
	RegistryAuth string
	// InsecureRegistries need neither TLS nor a good certificate.
	InsecureRegistries []string
	// NoOverlay gives every attempt a copy of its inputs, even where an overlay could be mounted.
	NoOverlay bool
	// Retention defaults to DefaultRetention.
	Retention *workdir.Retention
	// Temporary says that the caller removes DataDir afterwards. The default Retention
	// then keeps fewer directories, since someone will be waiting for that.
	Temporary bool
}

// DefaultRetention has no limit on size, which could remove a large result as soon as it is made.
// The cleaner removes directories sooner when the disk needs their room.
func DefaultRetention() workdir.Retention {
	const day = 24 * time.Hour
	return workdir.Retention{Age: 7 * day, Count: 10_000}
}

// withDefaults fills in and checks the configuration.
func (c Config) withDefaults() (_ Config, err error) {
	c.Pool = cmp.Or(c.Pool, api.DefaultPool)
	c.KillGrace = cmp.Or(c.KillGrace, supervisor.DefaultKillGrace)
	c.OutputLimit = cmp.Or(c.OutputLimit, supervisor.DefaultOutputLimit)
	c.CacheSize = cmp.Or(c.CacheSize, DefaultCacheSize)
	c.ImageCacheSize = cmp.Or(c.ImageCacheSize, DefaultImageCacheSize)
	keep := DefaultRetention()
	if c.Temporary {
		keep.Count = 1000
	}
	c.Retention = cmp.Or(c.Retention, &keep)
	c.Health = cmp.Or(c.Health, new(Health))
	if c.Tracer == nil {
		c.Tracer = noop.Tracer{}
	}
	if c.Host.ID == "" {
		c.Host.ID, err = os.Hostname()
		if err != nil {
			return c, fmt.Errorf("name this host: %w", err)
		}
	}

	faults := []error{api.CheckPool(c.Pool), api.CheckHostID(c.Host.ID)}
	if c.Conn == nil {
		faults = append(faults, errors.New("the agent needs a NATS connection"))
	}
	if c.KillGrace < 0 || c.OutputLimit < 0 {
		faults = append(faults, errors.New("the kill grace and the output limit must not be negative"))
	}
	if c.DataDir == "" {
		state, err := stateDir()
		c.DataDir = filepath.Join(state, "billet", "agents", c.Pool, c.Host.ID)
		faults = append(faults, err)
	}
	return c, errors.Join(faults...)
}

// stateDir follows the XDG base directory specification.
func stateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return dir, nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("set --data-dir, since there is no default: %w", err)
	}
	return filepath.Join(home, ".local", "state"), nil
}
