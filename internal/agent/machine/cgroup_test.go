package machine

import (
	"testing"
	"testing/fstest"

	"github.com/billet-sched/billet/pkg/api"
)

func TestCgroupsCapCapacityAndMeasureUse(t *testing.T) {
	const (
		v2Mount = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
		v1None  = "9223372036854771712\n"
	)
	whole := MemoryUse{Used: 1 << 20, Total: 1 << 40}
	for name, c := range map[string]struct {
		files map[string]string
		cpu   api.Quantity
		use   MemoryUse
	}{
		"no cgroups": {use: whole},
		"v2 with limits at two levels": {
			files: map[string]string{
				"proc/self/cgroup":                 "0::/a/b\n",
				"proc/self/mountinfo":              v2Mount,
				"sys/fs/cgroup/a/b/cpu.max":        "max 100000\n",
				"sys/fs/cgroup/a/cpu.max":          "50000 100000\n",
				"sys/fs/cgroup/a/memory.max":       "max\n",
				"sys/fs/cgroup/a/b/memory.max":     "1000\n",
				"sys/fs/cgroup/a/b/memory.current": "990\n",
				"sys/fs/cgroup/a/b/memory.stat":    "anon 600\nactive_file 90\ninactive_file 300\n",
			},
			cpu: 500, use: MemoryUse{Used: 600, Total: 1000},
		},
		"v2 in a cgroup namespace": {
			files: map[string]string{
				"proc/self/cgroup":      "0::/\n",
				"proc/self/mountinfo":   v2Mount,
				"sys/fs/cgroup/cpu.max": "25000 100000\n",
			},
			cpu: 250, use: whole,
		},
		"v1 in a container that mounts a subtree": {
			files: map[string]string{
				"proc/self/cgroup": "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x\n0::/\n",
				"proc/self/mountinfo": "1 0 0:1 /docker/x /cg/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n" +
					"2 0 0:2 /docker/x /cg/my\\040memory ro - cgroup cgroup rw,memory\n",
				"cg/cpu,cpuacct/cpu.cfs_quota_us":    "75000\n",
				"cg/cpu,cpuacct/cpu.cfs_period_us":   "100000\n",
				"cg/my memory/memory.limit_in_bytes": "2000\n",
				"cg/my memory/memory.usage_in_bytes": "1500\n",
				"cg/my memory/memory.stat":           "inactive_file 1\ntotal_inactive_file 500\n",
			},
			cpu: 750, use: MemoryUse{Used: 1000, Total: 2000},
		},
		"v1 without limits": {
			files: map[string]string{
				"proc/self/cgroup":         "1:cpu,memory:/\n",
				"proc/self/mountinfo":      "1 0 0:1 / /cg rw - cgroup cgroup rw,cpu,memory\n",
				"cg/cpu.cfs_quota_us":      "-1\n",
				"cg/cpu.cfs_period_us":     "100000\n",
				"cg/memory.limit_in_bytes": v1None,
				"cg/memory.usage_in_bytes": "1500\n",
			},
			use: whole,
		},
	} {
		t.Run(name, func(t *testing.T) {
			root := fstest.MapFS{}
			for path, text := range c.files {
				root[path] = &fstest.MapFile{Data: []byte(text)}
			}
			free, m := &Machine{}, &Machine{cgroups: ownCgroups(root)}
			if c.cpu == 0 {
				c.cpu = free.detectCPU(t.Context())
			}
			if got := m.detectCPU(t.Context()); got != c.cpu {
				t.Errorf("cpu = %d, want %d", got, c.cpu)
			}
			want, _ := free.detectMemory(t.Context())
			if c.use != whole {
				want = api.Quantity(c.use.Total)
			}
			if got, err := m.detectMemory(t.Context()); err != nil || got != want {
				t.Errorf("memory = %d, %v; want %d", got, err, want)
			}
			if got := fullest(whole, m.cgroups); got != c.use {
				t.Errorf("use = %+v, want %+v", got, c.use)
			}
		})
	}
}
