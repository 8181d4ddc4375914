package agentcmd

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/internal/daemon/httpd"
	"github.com/billet-sched/billet/internal/telemetry"
	"github.com/billet-sched/billet/internal/text/sizeflag"
	"github.com/billet-sched/billet/pkg/api"
)

// minOutputLimit keeps output from being stored in files of a few bytes each.
const minOutputLimit = 4 << 10

// minProcesses leaves room for the threads that start a process or a container, whose failure would look like the host's.
const minProcesses = 32

type flags struct {
	pool, dataDir         string
	host                  api.Host
	capacity, labels      []string
	killGrace             time.Duration
	outputLimit, logLevel string
	user                  string
	runAsSubmitter        bool
	trustedUsers          bool
	ociRuntime            string
	allowMounts, cdiDirs  []string
	noCgroups             bool
	maxProcesses          int
	keep                  workdir.Retention
	keepSize, cacheSize   string
	noOverlay             bool
	images                imageFlags
	http                  httpd.Config
}

func (f *flags) register(cmd *cobra.Command) {
	set := cmd.Flags()
	set.SortFlags = false
	set.StringVar(&f.pool, "pool", api.DefaultPool, "`name` of the pool to join")
	set.StringVar(&f.host.ID, "id", "", "`name` of this host in the pool (default the credentials', else the hostname)")
	set.StringVar(&f.dataDir, "data-dir", "",
		"`directory` for the journal and the tasks (default ~/.local/state/billet/agents/POOL/ID)")
	set.StringArrayVar(&f.capacity, "capacity", nil, "`resources` to offer, such as cpu=4,memory=8Gi,gpu=2 (default detected)")
	set.StringVar(&f.host.Zone, "zone", "", "`name` of the host's zone")
	set.StringVar(&f.host.Pod, "pod", "", "`name` of the host's pod")
	set.StringVar(&f.host.Cluster, "cluster", "", "`name` of the host's cluster")
	set.StringArrayVar(&f.labels, "label", nil, "a label, as `NAME=VALUE`; repeat for more")
	set.StringSliceVar(&f.host.Tags, "tag", nil, "a `tag`; repeat for more")
	set.IntVar(&f.host.MaxTasks, "max-tasks", 0, "most `tasks` to run at once (default no limit)")
	set.IntVar(&f.host.MemoryThreshold, "memory-threshold", api.DefaultMemoryThreshold,
		"`percent` of memory in use at which the host takes no more work")
	set.DurationVar(&f.killGrace, "kill-grace", supervisor.DefaultKillGrace,
		"`time` from SIGTERM to SIGKILL when a task is stopped")
	set.StringVar(&f.outputLimit, "output-limit", api.Quantity(supervisor.DefaultOutputLimit).Text(api.Memory),
		"`size` of the output to keep for each attempt or replica; past it, the beginning and the end")
	set.StringVar(&f.user, "task-user", "", "`name` of the user that an agent running as root runs tasks and replicas as")
	set.BoolVar(&f.runAsSubmitter, "run-as-submitter", false, "run each owner's tasks and replicas as the local account of that name")
	set.BoolVar(&f.trustedUsers, "trusted-users", false, "do not keep the tasks and replicas of different owners apart")
	set.StringVar(&f.ociRuntime, "oci-runtime", "", "`program` that runs containers, or none (default runc, else crun, if it works here)")
	set.StringArrayVar(&f.allowMounts, "allow-mount", nil, "a path that containers may mount, as `PATH[:ro]`; repeat for more")
	set.StringArrayVar(&f.cdiDirs, "cdi-dir", nil,
		"a `directory` of CDI specs, which describe GPUs to containers; repeat for more (default /etc/cdi and /var/run/cdi)")
	set.BoolVar(&f.noCgroups, "no-cgroups", false, "do not limit CPU, memory or processes, hide GPUs, or catch detached children")
	set.IntVar(&f.maxProcesses, "max-processes", 0,
		"most `processes` and threads of each attempt or replica (default a share of the host's)")
	set.StringVar(&f.cacheSize, "cache-size", api.Quantity(agent.DefaultCacheSize).Text(api.Memory),
		"`size` of the fetched inputs to keep for later tasks")
	set.BoolVar(&f.noOverlay, "no-overlay", false, "give every attempt a copy of its inputs, and mount nothing")
	f.images.register(set)
	keep := agent.DefaultRetention()
	set.DurationVar(&f.keep.Age, "keep-age", keep.Age,
		"`time` to keep the directory of an ended attempt or a dropped replica's log; 0 is for ever")
	set.IntVar(&f.keep.Count, "keep-count", keep.Count, "most such `directories` to keep; 0 is no limit")
	set.StringVar(&f.keepSize, "keep-size", "0", "most total `size` of such directories to keep; 0 is no limit but the disk's")
	set.DurationVar(&f.keep.PartitionAge, "keep-partitions", keep.PartitionAge,
		"`time` to keep a partition's data once no replica here uses it; 0 is for ever")
	f.http.Flags(set, "/metrics, /healthz and /readyz")
	set.StringVar(&f.logLevel, "log-level", "info", "least `level` to log: debug, info, warn or error")
}

// config reports every fault in the flags at once.
func (f flags) config() (agent.Config, error) {
	var faults []error
	check := func(flag string, err error) {
		if err != nil {
			faults = append(faults, fmt.Errorf("--%s: %w", flag, err))
		}
	}
	cfg := agent.Config{
		Pool:         f.pool,
		Host:         f.host,
		DataDir:      f.dataDir,
		KillGrace:    f.killGrace,
		User:         f.user,
		TrustedUsers: f.trustedUsers,
		OCIRuntime:   f.ociRuntime,
		CDIDirs:      f.cdiDirs,
		NoCgroups:    f.noCgroups,
		MaxProcesses: f.maxProcesses,
		NoOverlay:    f.noOverlay,
		Retention:    &f.keep,
	}
	cfg.RunAsSubmitter = f.runAsSubmitter
	check("pool", api.CheckPool(f.pool))

	var err error
	if cfg.Host.ID == "" {
		cfg.Host.ID, err = os.Hostname()
		check("id", err)
	}
	cfg.Host.Capacity, err = sizeflag.ParseCapacity(f.capacity)
	check("capacity", err)
	cfg.DiskWithoutUnit = sizeflag.DiskWithoutUnit(f.capacity)
	cfg.Host.Labels, err = agent.ParseLabels(f.labels)
	check("label", err)
	cfg.AllowMounts, err = agent.ParseAllowedMounts(f.allowMounts)
	check("allow-mount", err)
	if cfg.Host.MemoryThreshold == 0 {
		// A document uses zero for the default, but typed here it would mislead.
		check("memory-threshold", errors.New("use a percentage from 20 to 100"))
	}
	hostFaults, _ := errors.AsType[api.Faults](cfg.Host.Validate())
	for _, fault := range hostFaults {
		check(flagOf(fault.Field), errors.New(fault.Message))
	}

	switch {
	case f.maxProcesses == 0:
	case f.maxProcesses < minProcesses:
		check("max-processes", fmt.Errorf("%d is too few: use %d or more", f.maxProcesses, minProcesses))
	case f.noCgroups:
		check("max-processes", errors.New("it needs cgroups: remove it or --no-cgroups"))
	}
	if f.killGrace <= 0 {
		check("kill-grace", errors.New("use a time above zero, such as 10s"))
	}
	limit, err := sizeflag.Parse(f.outputLimit)
	if err == nil && limit < minOutputLimit {
		err = fmt.Errorf("%s is too little: use 4Ki or more", f.outputLimit)
	}
	check("output-limit", err)
	cfg.OutputLimit = int64(limit)
	size, err := sizeflag.Parse(f.keepSize)
	check("keep-size", err)
	f.keep.Bytes = int64(size)
	size, err = sizeflag.Parse(f.cacheSize)
	check("cache-size", err)
	// Zero in a Config is the default, and nothing fits in one byte.
	cfg.CacheSize = max(int64(size), 1)
	f.images.apply(&cfg, check)
	check("keep-age", notNegative(int64(f.keep.Age)))
	check("keep-count", notNegative(int64(f.keep.Count)))
	check("keep-partitions", notNegative(int64(f.keep.PartitionAge)))
	cfg.Log, err = telemetry.NewLogger(os.Stderr, f.logLevel)
	check("log-level", err)
	return cfg, errors.Join(faults...)
}

func notNegative(limit int64) error {
	if limit < 0 {
		return errors.New("must not be negative: use 0 for no limit")
	}
	return nil
}

// flagOf names the flag that sets a field of a host, such as "tags[0]".
func flagOf(field string) string {
	if end := strings.IndexAny(field, ".["); end >= 0 {
		field = field[:end]
	}
	if field == "labels" || field == "tags" {
		return strings.TrimSuffix(field, "s")
	}
	return strings.ReplaceAll(field, "_", "-")
}
