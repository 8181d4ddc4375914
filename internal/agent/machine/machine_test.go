package machine

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/pkg/api"
)

const threeCards = `echo '0, GPU-aa11-0, Tesla T4
1, GPU-aa22-1, Tesla T4
2, GPU-bb33-2, NVIDIA H100 80GB HBM3'`

// These follow the output of nvidia-smi in its users' bug reports, and the exit codes in its manual.
const (
	lostLine = "Unable to determine the device handle for GPU0000:65:00.0: Unknown Error"
	oneLost  = `echo '0, GPU-aa11-0, Tesla T4, [N/A]
` + lostLine + `
2, GPU-bb33-2, Tesla T4, [N/A]'; exit 15`
	oneLostEndsQuery = `case "$*" in
-L) echo 'GPU 0: Tesla T4 (UUID: GPU-aa11-0)
` + lostLine + `
GPU 2: Tesla T4 (UUID: GPU-bb33-2)'; exit 15;;
*GPU-aa11-0) echo '0, GPU-aa11-0, Tesla T4, [N/A]';;
*GPU-bb33-2) echo '2, GPU-bb33-2, Tesla T4, [N/A]';;
*) echo '` + lostLine + `'; exit 15;;
esac`
	oneNeedsReset = `case "$*" in
*pstate*) echo 'GPU-aa11-0, [GPU requires reset]
GPU-aa22-1, P0';;
*) echo '0, GPU-aa11-0, NVIDIA A100-SXM4-80GB, Disabled
1, GPU-aa22-1, NVIDIA A100-SXM4-80GB, Disabled';;
esac`
	badInfoROM = `echo '0, GPU-aa11-0, Tesla T4, [N/A]
WARNING: infoROM is corrupted at gpu 0000:00:04.0'; exit 14`
	oneSplit = `echo '0, GPU-aa11-0, NVIDIA A100-SXM4-80GB, Enabled
1, GPU-aa22-1, NVIDIA A100-SXM4-80GB, Disabled'`
	beforeMIG = `case "$*" in *mig*) echo 'Field "mig.mode.current" is not a valid field to query.'; exit 2;; esac
` + threeCards
)

// fakeSMI leaves nothing on PATH but an nvidia-smi that runs script, if there is one.
func fakeSMI(t *testing.T, script string) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	for _, variable := range []string{cudaVariable, rocrVariable} {
		t.Setenv(variable, "")
		_ = os.Unsetenv(variable)
	}
	if script == "" {
		return
	}
	if err := os.WriteFile(filepath.Join(dir, "nvidia-smi"), []byte("#!/bin/sh\n"+script+"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
}

func TestDetectsThisMachine(t *testing.T) {
	fakeSMI(t, "")
	m := Detect(t.Context(), api.Host{})
	if c := m.Host.Capacity; c[api.CPU] <= 0 || c[api.Memory] <= 0 || c[api.Memory]%(1<<20) != 0 || len(c) != 2 || len(m.Warnings) > 0 {
		t.Errorf("capacity %v, warnings %q", c, m.Warnings)
	}
	if use, ok := m.Memory(t.Context()); !ok || use.Used <= 0 || use.Used > use.Total {
		t.Errorf("memory = %+v, %v", use, ok)
	}
}

func TestWhatTheUserGaveStands(t *testing.T) {
	fakeSMI(t, threeCards)
	given := api.Host{
		ID:       "h",
		Capacity: api.Resources{api.CPU: 64_000, api.Memory: 0, api.GPU: 2000, "licence": 3},
		Labels:   map[string]string{LabelOS: "plan9", LabelGPUModel: "old"},
	}
	want := given
	want.Labels = map[string]string{LabelOS: "plan9", LabelGPUModel: "old", LabelArch: runtime.GOARCH, LabelGPUVendor: "nvidia"}
	if diff := cmp.Diff(want, Detect(t.Context(), given).Host); diff != "" || len(given.Labels) != 2 {
		t.Errorf("given labels are now %v; diff:\n%s", given.Labels, diff)
	}
}

func TestGPUs(t *testing.T) {
	const unset = "unset"
	for name, c := range map[string]struct {
		script, visible string
		given           api.Resources
		// devices is what a task holding every device is told.
		gpus                    int
		devices, model, warning string
	}{
		"mixed cards have no model":  {script: threeCards, visible: unset, gpus: 3, devices: "0,1,2"},
		"indexes":                    {script: threeCards, visible: "1, 0", gpus: 2, devices: "1,0", model: "T4"},
		"short UUID":                 {script: threeCards, visible: "GPU-bb", gpus: 1, devices: "GPU-bb33-2", model: "H100"},
		"ambiguous UUID":             {script: threeCards, visible: "GPU-aa", warning: `"GPU-aa"`},
		"one card twice":             {script: threeCards, visible: "0,GPU-aa11", gpus: 1, devices: "0", model: "T4", warning: "GPU-aa11"},
		"bad index ends the list":    {script: threeCards, visible: "2,7,1", gpus: 1, devices: "2", model: "H100", warning: `"7"`},
		"hidden by an empty list":    {script: threeCards, visible: ""},
		"hidden by -1":               {script: threeCards, visible: "-1"},
		"partitions":                 {script: threeCards, visible: "MIG-1,MIG-2", gpus: 2, devices: "MIG-1,MIG-2"},
		"fewer by flag":              {script: threeCards, visible: unset, given: api.Resources{api.GPU: 2000}, gpus: 2, devices: "0,1", model: "T4"},
		"none by flag":               {script: "exit 9", visible: unset, given: api.Resources{api.GPU: 0}},
		"more than are visible":      {script: threeCards, visible: "2", given: api.Resources{api.GPU: 2000}, gpus: 2, devices: "2", model: "H100", warning: "allows 1"},
		"by flag alone":              {visible: unset, given: api.Resources{api.GPU: 2000}, gpus: 2, devices: "0,1"},
		"by flag and list":           {visible: "4,5", given: api.Resources{api.GPU: 2000}, gpus: 2, devices: "4,5"},
		"list alone":                 {visible: "4,5"},
		"broken driver":              {script: "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18", visible: unset, warning: "version mismatch"},
		"one card is lost":           {script: oneLost, visible: unset, gpus: 2, devices: "GPU-aa11-0,GPU-bb33-2", model: "T4", warning: lostLine},
		"a lost card ends the query": {script: oneLostEndsQuery, visible: unset, gpus: 2, devices: "GPU-aa11-0,GPU-bb33-2", model: "T4", warning: lostLine},
		"a lost card in the list":    {script: oneLost, visible: "1,2", gpus: 1, devices: "GPU-bb33-2", model: "T4", warning: `"1" is not among`},
		"a lost card in the flag":    {script: oneLost, visible: unset, given: api.Resources{api.GPU: 3000}, gpus: 3, devices: "GPU-aa11-0,GPU-bb33-2", model: "T4", warning: "lists 2"},
		"one card needs a reset":     {script: oneNeedsReset, visible: unset, gpus: 1, devices: "GPU-aa22-1", model: "A100", warning: "GPU 0 (NVIDIA A100-SXM4-80GB) requires a reset"},
		"a warning and exit 14":      {script: badInfoROM, visible: unset, gpus: 1, devices: "GPU-aa11-0", model: "T4", warning: "infoROM"},
		"MIG is on":                  {script: oneSplit, visible: unset, gpus: 1, devices: "GPU-aa22-1", model: "A100", warning: "GPU 0 (NVIDIA A100-SXM4-80GB) has MIG on"},
		"a MIG card in the list":     {script: oneSplit, visible: "0", warning: "has MIG on"},
		"MIG instances in the list":  {script: oneSplit, visible: "MIG-1,1", gpus: 2, devices: "MIG-1,GPU-aa22-1"},
		"a driver older than MIG":    {script: beforeMIG, visible: unset, gpus: 3, devices: "0,1,2"},
		"strange output":             {script: "echo hello", visible: unset, warning: `no GPU can be used: "hello"`},
	} {
		t.Run(name, func(t *testing.T) {
			fakeSMI(t, c.script)
			if c.visible != unset {
				t.Setenv("CUDA_VISIBLE_DEVICES", c.visible)
			}
			m := detect(t.Context(), api.Host{Capacity: c.given}, fstest.MapFS{})
			gpus := int(m.Host.Capacity[api.GPU] / api.Device)
			devices, model := m.GPUEnvironment([]int{0, 1, 2}[:gpus], false)[cudaVariable], m.Host.Labels[LabelGPUModel]
			if gpus != c.gpus || devices != c.devices || model != c.model {
				t.Errorf("got %d GPUs %q of model %q; want %d %q %q", gpus, devices, model, c.gpus, c.devices, c.model)
			}
			if got := strings.Join(m.Warnings, "\n"); !strings.Contains(got, c.warning) || c.warning == "" && got != "" {
				t.Errorf("warnings %q, want %q", got, c.warning)
			}
		})
	}
}

func TestHungSMIIsAWarning(t *testing.T) {
	fakeSMI(t, "exec /bin/sleep 600")
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if m := Detect(ctx, api.Host{}); len(m.Warnings) != 1 || !strings.Contains(m.Warnings[0], "nvidia-smi failed") {
		t.Errorf("warnings = %q", m.Warnings)
	}
}

func TestShortName(t *testing.T) {
	for product, want := range map[string]string{
		"Tesla V100-SXM2-32GB":           "V100",
		"NVIDIA A10":                     "A10",
		"NVIDIA A10G":                    "A10G",
		"NVIDIA A100-SXM4-80GB":          "A100",
		"NVIDIA H100 PCIe":               "H100",
		"NVIDIA L40S":                    "L40S",
		"NVIDIA RTX A4000":               "RTX-A4000",
		"NVIDIA RTX 6000 Ada Generation": "RTX-6000-Ada",
		"NVIDIA GeForce RTX 4070 Ti":     "RTX-4070-Ti",
		"NVIDIA TITAN V":                 "TITAN-V",
		"[N/A]":                          "",
	} {
		if got := shortName(product); got != want {
			t.Errorf("shortName(%q) = %q, want %q", product, got, want)
		}
	}
}
