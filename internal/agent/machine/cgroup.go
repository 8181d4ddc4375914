package machine

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/billet-sched/billet/pkg/api"
)

// cgroup is one directory of a cgroup hierarchy. The files of v1 and v2 have
// different names, so each method tries both and a hybrid host needs no more.
type cgroup struct {
	root fs.FS
	dir  string
}

// ownCgroups returns this process's cgroups and all their visible ancestors,
// whose limits bind it too. It returns none on a system without cgroups.
func ownCgroups(root fs.FS) []cgroup { return cgroupsOf(root, "self") }

// cgroupsOf is ownCgroups for a process that is named as in /proc.
func cgroupsOf(root fs.FS, process string) []cgroup {
	var groups []cgroup
	mounts, _ := fs.ReadFile(root, "proc/self/mountinfo")
	memberships, _ := fs.ReadFile(root, path.Join("proc", process, "cgroup"))
	for _, controller := range []string{"cpu", "memory", ""} {
		point, below, ok := locate(string(memberships), string(mounts), controller)
		for ; ok; below = path.Dir(below) {
			group := cgroup{root, strings.TrimPrefix(path.Join(point, below), "/")}
			if !slices.ContainsFunc(groups, func(c cgroup) bool { return c.dir == group.dir }) {
				groups = append(groups, group)
			}
			ok = below != "/"
		}
	}
	return groups
}

// CgroupDirs returns this process's directory in the v1 hierarchy of each controller, and
// for "" in the v2 hierarchy. A directory is "" if there is none.
func CgroupDirs(controllers ...string) (map[string]string, error) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, err
	}
	dirs := map[string]string{}
	for _, controller := range controllers {
		point, below, _ := locate(string(memberships), string(mounts), controller)
		dirs[controller] = path.Join(point, below)
	}
	return dirs, nil
}

// MountPoints lists where file systems are mounted, on Linux.
func MountPoints() (points []string) {
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(mounts)) {
		if fields := strings.Split(line, " "); len(fields) > 4 {
			points = append(points, unescape(fields[4]))
		}
	}
	return points
}

func locate(memberships, mounts, controller string) (point, below string, ok bool) {
	for line := range strings.Lines(memberships) {
		// The v2 hierarchy lists no controllers.
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), controller) {
			return findMount(mounts, controller, fields[2])
		}
	}
	return "", "", false
}

// findMount returns where the controller's hierarchy is mounted, and group's
// path below that. In a container, the mount often shows only a subtree.
func findMount(mountinfo, controller, group string) (point, below string, ok bool) {
	for line := range strings.Lines(mountinfo) {
		// proc_pid_mountinfo(5): ID parent device root point ... - type source options
		before, after, _ := strings.Cut(line, " - ")
		mount := strings.Fields(before)
		kind := strings.Fields(after)
		if len(mount) < 5 || len(kind) < 3 {
			continue
		}
		v2 := controller == "" && kind[0] == "cgroup2"
		v1 := kind[0] == "cgroup" && slices.Contains(strings.Split(kind[2], ","), controller)
		below, inside := strings.CutPrefix(group+"/", strings.TrimSuffix(unescape(mount[3]), "/")+"/")
		if (v1 || v2) && inside && !strings.HasPrefix(below, "../") {
			return unescape(mount[4]), path.Clean("/" + below), true
		}
	}
	return "", "", false
}

// unescape undoes the octal escapes of mountinfo.
var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

func (c cgroup) read(name string) string {
	data, _ := fs.ReadFile(c.root, path.Join(c.dir, name))
	return strings.TrimSpace(string(data))
}

// positive parses a limit. "max" and -1, which mean none, are not positive numbers.
func positive(text string) (int64, bool) {
	n, err := strconv.ParseInt(text, 10, 64)
	return n, err == nil && n > 0
}

func (c cgroup) cpuLimit() (api.Quantity, bool) {
	quotaText, periodText, v2 := strings.Cut(c.read("cpu.max"), " ")
	if !v2 {
		quotaText = c.read("cpu.cfs_quota_us")
		periodText = c.read("cpu.cfs_period_us")
	}
	quota, limited := positive(quotaText)
	period, ok := positive(periodText)
	if !limited || !ok {
		return 0, false
	}
	return api.Quantity(quota) * api.Core / api.Quantity(period), true
}

// memoryLimit may exceed the machine's memory, which is how v1 says "none".
func (c cgroup) memoryLimit() (int64, bool) {
	if limit, ok := positive(c.read("memory.max")); ok {
		return limit, true
	}
	return positive(c.read("memory.limit_in_bytes"))
}

// memoryUsed leaves out the page cache, as the machine's available memory does.
// Otherwise a host that had merely read some large files would stay overloaded.
func (c cgroup) memoryUsed() (int64, bool) {
	usage := c.read("memory.current")
	prefix := ""
	if usage == "" {
		usage = c.read("memory.usage_in_bytes")
		prefix = "total_"
	}
	used, err := strconv.ParseInt(usage, 10, 64)
	if err != nil {
		return 0, false
	}
	for line := range strings.Lines(c.read("memory.stat")) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if name == prefix+"inactive_file" || name == prefix+"active_file" || name == "slab_reclaimable" {
			cached, _ := strconv.ParseInt(value, 10, 64)
			used -= cached
		}
	}
	return max(used, 0), true
}
