package agentcmd

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/pkg/api"
)

func parse(t *testing.T, line string) (agent.Config, error) {
	t.Helper()
	var f flags
	cmd := &cobra.Command{}
	f.register(cmd)
	if err := cmd.ParseFlags(strings.Fields(line)); err != nil {
		t.Fatal(err)
	}
	return f.config()
}

func TestFlagsDescribeTheHost(t *testing.T) {
	cfg, err := parse(t, "--id h1 --capacity cpu=4,memory=8Gi --capacity gpu=2 --zone z --pod p --cluster c "+
		"--label rack=r7 --label gpu_model=T4 --tag ssd --tag fast --max-tasks 15 --output-limit 1Mi")
	if err != nil {
		t.Fatal(err)
	}
	want := api.Host{
		ID: "h1", Zone: "z", Pod: "p", Cluster: "c", MaxTasks: 15, MemoryThreshold: 90,
		Capacity: api.Resources{api.CPU: 4000, api.Memory: 8 << 30, api.GPU: 2000},
		Labels:   map[string]string{"rack": "r7", "gpu_model": "T4"}, Tags: []string{"ssd", "fast"},
	}
	if diff := cmp.Diff(want, cfg.Host); diff != "" || cfg.OutputLimit != 1<<20 {
		t.Errorf("output limit %d; host:\n%s", cfg.OutputLimit, diff)
	}
}

func TestFlagsSetTheRetention(t *testing.T) {
	for line, want := range map[string]workdir.Retention{
		"": agent.DefaultRetention(),
		"--keep-age 1h --keep-count 0 --keep-size 2Gi --keep-partitions 0": {Age: time.Hour, Bytes: 2 << 30},
	} {
		if cfg, err := parse(t, line); err != nil || *cfg.Retention != want {
			t.Errorf("%q gives %+v, %v", line, cfg.Retention, err)
		}
	}
}

func TestEveryBadFlagIsNamed(t *testing.T) {
	for _, line := range []string{
		"--pool=a.b --id=a/b --capacity=memory=8Gx --label=rack --max-tasks=-1 --memory-threshold=0 --kill-grace=0s --output-limit=10B --log-level=loud",
		"--capacity=gpu=1.5 --label==x --memory-threshold=19 --output-limit=lots --keep-age=-1h --keep-count=-1 --keep-size=lots --keep-partitions=-1s",
		"--max-processes=31",
	} {
		_, err := parse(t, line)
		for _, arg := range strings.Fields(line) {
			if flag, _, _ := strings.Cut(arg, "="); err == nil || !strings.Contains(err.Error(), flag+": ") {
				t.Errorf("%s is not named in: %v", arg, err)
			}
		}
	}
}
