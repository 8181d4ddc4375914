package machine

import (
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"
)

// FuzzHostDescriptions feeds what the kernel and the driver say about a host to the code that reads it.
func FuzzHostDescriptions(f *testing.F) {
	f.Add("0::/a/b\n", "30 24 0:26 / /cg rw - cgroup2 cgroup2 rw\n", "50000 100000\n", "990\n", "anon 600\nactive_file 90\n",
		"0, GPU-aa11-0, Tesla T4\n1, GPU-aa22-1, NVIDIA H100 80GB HBM3\n", "1,GPU-aa1")
	f.Add("4:cpu,memory:/docker/x\n", "2 0 0:2 /docker/x /my\\040cg ro - cgroup cgroup rw,cpu,memory\n", "75000", "100000", "total_inactive_file 500\n",
		"WARNING: infoROM is corrupted\r\n0, GPU-a, [N/A]\r\n", "MIG-1,0,0")
	f.Fuzz(func(t *testing.T, memberships, mounts, limit, use, stat, smi, visible string) {
		checkCgroupFiles(t, memberships, mounts, limit, use, stat)
		checkCardList(t, smi, visible)
	})
}

func checkCgroupFiles(t *testing.T, memberships, mounts, limit, use, stat string) {
	file := func(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text)} }
	groups := ownCgroups(fstest.MapFS{"proc/self/cgroup": file(memberships), "proc/self/mountinfo": file(mounts)})
	if len(groups) > len(memberships) {
		t.Fatalf("%d cgroups from %d bytes", len(groups), len(memberships))
	}
	for _, root := range []fs.FS{
		fstest.MapFS{"cpu.max": file(limit), "memory.max": file(limit), "memory.current": file(use), "memory.stat": file(stat)},
		fstest.MapFS{
			"cpu.cfs_quota_us": file(limit), "cpu.cfs_period_us": file(use),
			"memory.limit_in_bytes": file(limit), "memory.usage_in_bytes": file(use), "memory.stat": file(stat),
		},
	} {
		c := cgroup{root: root, dir: "."}
		if cpu, _ := c.cpuLimit(); cpu < 0 {
			t.Fatalf("a cpu limit of %d", cpu)
		}
		if memory, ok := c.memoryLimit(); ok && memory <= 0 {
			t.Fatalf("a memory limit of %d", memory)
		}
		if used, _ := c.memoryUsed(); used < 0 {
			t.Fatalf("%d bytes in use", used)
		}
	}
}

func checkCardList(t *testing.T, smi, visible string) {
	var found inventory
	found.parse(smi)
	cards := found.cards
	if lines := strings.Count(smi, "\n") + 1; len(cards) > lines {
		t.Fatalf("%d cards from %d lines", len(cards), lines)
	}
	chosen, _ := selectCards(cards, visible)
	seen := map[string]bool{}
	for _, c := range chosen {
		if seen[c.uuid] {
			t.Fatalf("card %q is chosen twice", c.uuid)
		}
		seen[c.uuid] = true
	}
	if model := (gpus{cards: chosen}).model(); strings.ContainsAny(model, " \n") || len(model) > len(smi) {
		t.Fatalf("the model is %q", model)
	}
}
