package machine

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
)

// host is a file system with what GPU drivers put in /proc, /sys and /dev.
type host fstest.MapFS

func (h host) put(name, text string) { h[name] = &fstest.MapFile{Data: []byte(text)} }

func (h host) addDRM(dir string, number int) {
	h.put(fmt.Sprintf("%s/drm/card%d/dev", dir, number), fmt.Sprintf("226:%d\n", number))
	h.put(fmt.Sprintf("%s/drm/renderD%d/dev", dir, 128+number), fmt.Sprintf("226:%d\n", 128+number))
}

// twoNVIDIA has cards whose minor numbers are not their indexes. Only the first has files in /dev/dri.
func twoNVIDIA() host {
	h := host{}
	for address, minor := range map[string]int{"0000:3b:00.0": 1, "0001:af:00.0": 0} {
		h.put("proc/driver/nvidia/gpus/"+address+"/information",
			fmt.Sprintf("Model: \t\t Tesla T4\nGPU UUID: \t GPU-????????\nBus Location: \t %s\nDevice Minor: \t %d\nGPU Excluded:\t No\n", address, minor))
	}
	h.addDRM("sys/bus/pci/devices/0000:3b:00.0", 2)
	h.put("proc/devices", "Character devices:\n195 nvidia\n234 nvidia-caps-imex-channels\n237 nvidia-caps\n\nBlock devices:\n")
	h.put("proc/driver/nvidia-caps/mig-minors", "config 1\nmonitor 2\ngpu0/gi1/access 12\ngpu0/gi1/ci0/access 13\n"+
		"gpu1/gi1/access 147\ngpu1/gi1/ci0/access 148\ngpu1/gi2/access 156\ngpu1/gi2/ci0/access 157\n")
	return h
}

const (
	twoWhole = `echo '0, GPU-aa, Tesla T4, 15360 MiB, 00000000:3B:00.0, [N/A]
1, GPU-bb, NVIDIA H100 80GB HBM3, 81559 MiB, 00000001:AF:00.0, Disabled'`
	firstSplit = `case "$*" in
-L) echo 'GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aa)
  MIG 3g.20gb     Device  0: (UUID: MIG-x)
  MIG 3g.20gb     Device  1: (UUID: MIG-y)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-bb)';;
'-q -x') echo '<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log><gpu id="00000000:3B:00.0"><mig_devices>
<mig_device><index>0</index><gpu_instance_id>1</gpu_instance_id><compute_instance_id>0</compute_instance_id>
<fb_memory_usage><total>19968 MiB</total></fb_memory_usage></mig_device>
<mig_device><index>1</index><gpu_instance_id>2</gpu_instance_id><compute_instance_id>0</compute_instance_id>
<fb_memory_usage><total>19968 MiB</total></fb_memory_usage></mig_device>
</mig_devices><uuid>GPU-aa</uuid></gpu><gpu><mig_devices>None</mig_devices><uuid>GPU-bb</uuid></gpu></nvidia_smi_log>';;
*) echo '0, GPU-aa, NVIDIA A100-SXM4-40GB, [Insufficient Permissions], 00000000:3B:00.0, Enabled
1, GPU-bb, NVIDIA A100-SXM4-40GB, 40960 MiB, 00000001:AF:00.0, Disabled';;
esac`
)

type amdCard struct {
	unique  uint64
	product string
	// integrated cards are in a laptop. denied ones are kept from the agent by its cgroup.
	integrated, denied bool
}

func withAMD(h host, cards ...amdCard) host {
	h.put(kfdNodes+"/0/properties", "cpu_cores_count 16\nsimd_count 0\ndrm_render_minor 0\n")
	for i, c := range cards {
		node := fmt.Sprintf("%s/%d", kfdNodes, i+1)
		dir := fmt.Sprintf("sys/class/drm/renderD%d/device", 128+i)
		h.put(node+"/properties", fmt.Sprintf(
			"cpu_cores_count 0\nsimd_count 416\ngfx_target_version 90010\ndrm_render_minor %d\nunique_id %d\n", 128+i, c.unique))
		if c.denied {
			h.put(node+"/properties", "")
		}
		h.put(node+"/mem_banks/0/properties", "heap_type 1\nsize_in_bytes 68702699520\n")
		h.put(node+"/mem_banks/1/properties", "heap_type 0\nsize_in_bytes 8589934592\n")
		h.put(fmt.Sprintf("dev/dri/renderD%d", 128+i), "")
		h.put(dir+"/product_name", c.product+"\n")
		h.addDRM(dir, i)
		if c.integrated {
			h.put(dir+"/hwmon/hwmon4/in1_label", "vddnb\n")
		}
	}
	return h
}

// describe says what the host offers, and what the holder of its last device gets.
func describe(m *Machine) []string {
	gpus := int(m.Host.Capacity[api.GPU] / api.Device)
	labels := m.Host.Labels
	lines := []string{strings.TrimSpace(fmt.Sprint(gpus, " ", labels[LabelGPUVendor], " ", labels[LabelGPUModel], " ", labels[LabelGPUMemory]))}
	var last []int
	if gpus > 0 {
		last = []int{gpus - 1}
	}
	if err := m.CheckGPUDevices(); err != nil {
		return append(lines, err.Error())
	}
	lines = append(lines, fmt.Sprint("hides ", m.OtherGPUDevices(last)))
	if gpus == 0 {
		return lines
	}
	for _, alone := range []bool{false, true} {
		env := m.GPUEnvironment(last, alone)
		lines = append(lines, fmt.Sprintf("cuda=%s rocr=%s ids=%s", env[cudaVariable], env[rocrVariable], env["BILLET_GPU_IDS"]))
	}
	return append(lines, fmt.Sprint(m.CDINames(last)))
}

func TestCardsAndTheirDeviceFiles(t *testing.T) {
	laptop := amdCard{integrated: true}
	instinct := func(unique uint64) amdCard { return amdCard{unique: unique, product: "AMD Instinct MI210"} }
	for name, c := range map[string]struct {
		host     host
		smi, env string
		capacity api.Resources
		want     []string
	}{
		"NVIDIA": {host: twoNVIDIA(), smi: twoWhole, want: []string{
			"2 nvidia  15", "hides [195:1 226:2 226:130]", "cuda=1 rocr= ids=GPU-bb", "cuda=0 rocr= ids=GPU-bb", "[[nvidia.com/gpu=GPU-bb /dev/nvidia0]]",
		}},
		"a card that is not on offer is hidden too": {host: twoNVIDIA(), smi: twoWhole, env: "CUDA_VISIBLE_DEVICES=GPU-b", want: []string{
			"1 nvidia H100 80", "hides [195:1 226:2 226:130]", "cuda=GPU-bb rocr= ids=GPU-bb", "cuda=GPU-bb rocr= ids=GPU-bb", "[[nvidia.com/gpu=GPU-bb /dev/nvidia0]]",
		}},
		"none on offer": {host: twoNVIDIA(), smi: "exit 9", capacity: api.Resources{api.GPU: 0}, want: []string{
			"0", "hides [195:1 226:2 226:130 195:0]",
		}},
		"MIG": {host: twoNVIDIA(), smi: firstSplit, env: "CUDA_VISIBLE_DEVICES=MIG-x,MIG-y", want: []string{
			"2 nvidia  20", "hides [237:147 237:148 226:2 226:130 195:0]", "cuda=MIG-y rocr= ids=MIG-y", "cuda=MIG-y rocr= ids=MIG-y", "[[nvidia.com/gpu=MIG-y /dev/nvidia-caps/nvidia-cap157]]",
		}},
		"an unknown MIG instance": {host: twoNVIDIA(), smi: firstSplit, env: "CUDA_VISIBLE_DEVICES=MIG-z", want: []string{
			"1 nvidia", "the driver does not say which device files GPU MIG-z has",
		}},
		"cards that are offered unchecked": {host: twoNVIDIA(), smi: "exit 9", capacity: api.Resources{api.GPU: 2000}, want: []string{
			"2", "the GPUs in --capacity were not detected",
		}},
		"AMD": {host: withAMD(host{}, instinct(0xa), instinct(0xb)), want: []string{
			"2 amd MI210 64", "hides [226:0 226:128]", "cuda=0 rocr=1 ids=GPU-000000000000000b", "cuda=0 rocr= ids=GPU-000000000000000b", "[[amd.com/gpu=GPU-000000000000000b /dev/dri/renderD129]]",
		}},
		"AMD by UUID": {host: withAMD(host{}, instinct(0xa), instinct(0xb)), env: "ROCR_VISIBLE_DEVICES=GPU-000000000000000a", want: []string{
			"1 amd MI210 64", "hides [226:1 226:129]", "cuda=0 rocr=GPU-000000000000000a ids=GPU-000000000000000a", "cuda=0 rocr= ids=GPU-000000000000000a", "[[amd.com/gpu=GPU-000000000000000a /dev/dri/renderD128]]",
		}},
		"partitions with one UUID": {host: withAMD(host{}, instinct(7), instinct(7)), env: "CUDA_VISIBLE_DEVICES=1,0", want: []string{
			"2 amd MI210 64", "hides [226:1 226:129]", "cuda=0 rocr=0 ids=0", "cuda=0 rocr= ids=0", "[[/dev/dri/renderD128]]",
		}},
		"a card beside a processor's": {host: withAMD(host{}, laptop, amdCard{}), want: []string{
			"1 amd gfx90a 64", "hides [226:0 226:128]", "cuda=0 rocr=1 ids=1", "cuda=0 rocr= ids=1", "[[/dev/dri/renderD129]]",
		}},
		"a card that the agent is denied": {host: withAMD(host{}, amdCard{denied: true}, amdCard{}), want: []string{
			"1 amd gfx90a 64", "hides []", "cuda=0 rocr=0 ids=0", "cuda=0 rocr= ids=0", "[[/dev/dri/renderD129]]",
		}},
		"a laptop": {host: withAMD(host{}, laptop), env: "CUDA_VISIBLE_DEVICES=0", want: []string{"0", "hides []"}},
		"a laptop that plays a larger host": {host: withAMD(host{}, laptop), capacity: api.Resources{api.GPU: 4000}, want: []string{
			"4", "the GPUs in --capacity were not detected",
		}},
		"a laptop that offers its GPU": {host: withAMD(host{}, laptop), env: "ROCR_VISIBLE_DEVICES=0", want: []string{
			"1 amd gfx90a 64", "hides []", "cuda=0 rocr=0 ids=0", "cuda=0 rocr= ids=0", "[[/dev/dri/renderD128]]",
		}},
		"both vendors": {host: withAMD(twoNVIDIA(), amdCard{}), smi: twoWhole, capacity: api.Resources{api.GPU: 1000}, want: []string{
			"1 nvidia T4 15", "hides [195:0]", "cuda=0 rocr= ids=GPU-aa", "cuda=0 rocr= ids=GPU-aa", "[[nvidia.com/gpu=GPU-aa /dev/nvidia1]]",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			fakeSMI(t, c.smi)
			if variable, value, ok := strings.Cut(c.env, "="); ok {
				t.Setenv(variable, value)
			}
			m := detect(t.Context(), api.Host{Capacity: c.capacity}, fstest.MapFS(c.host))
			if diff := cmp.Diff(c.want, describe(m)); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestTaskWithoutGPUsIsToldOfNoAMDCard(t *testing.T) {
	fakeSMI(t, "")
	env := detect(t.Context(), api.Host{}, fstest.MapFS(withAMD(host{}, amdCard{}))).GPUEnvironment(nil, false)
	for _, variable := range []string{rocrVariable, "HIP_VISIBLE_DEVICES", cudaVariable} {
		if visible, set := env[variable]; !set || visible != "" {
			t.Errorf("its environment is %v", env)
		}
	}
}

func TestTaskThatIsAloneWithItsCardsHasThemInTheHostsOrder(t *testing.T) {
	for name, c := range map[string]struct {
		host      host
		smi, list string
		cuda, ids string
	}{
		"NVIDIA": {twoNVIDIA(), twoWhole, "GPU-bb,0", "0,GPU-bb", "GPU-aa,GPU-bb"},
		"AMD":    {withAMD(host{}, amdCard{}, amdCard{}), "", "1,0", "0,1", "0,1"},
	} {
		t.Run(name, func(t *testing.T) {
			fakeSMI(t, c.smi)
			t.Setenv(cudaVariable, c.list)
			got := detect(t.Context(), api.Host{}, fstest.MapFS(c.host)).GPUEnvironment([]int{0, 1}, true)
			want := map[string]string{cudaVariable: c.cuda, "BILLET_GPU_IDS": c.ids, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

// fakeModprobe adds an nvidia-modprobe to the PATH that fakeSMI has set.
func fakeModprobe(t *testing.T, script string) {
	expect.NoError(t, os.WriteFile(filepath.Join(os.Getenv("PATH"), "nvidia-modprobe"), []byte("#!/bin/sh\n"+script), 0o755))
}

func TestDeviceFilesAreMadeForTheMIGInstancesOnOffer(t *testing.T) {
	fakeSMI(t, firstSplit)
	fakeModprobe(t, `[ "$1" = -f ] && echo "$2" >> "$PATH/made"`)
	t.Setenv(cudaVariable, "MIG-y")
	detect(t.Context(), api.Host{}, fstest.MapFS(twoNVIDIA()))
	made, _ := os.ReadFile(filepath.Join(os.Getenv("PATH"), "made"))
	const dir = "/proc/driver/nvidia/capabilities/gpu1/mig/gi2"
	if want := dir + "/access\n" + dir + "/ci0/access\n"; string(made) != want {
		t.Errorf("nvidia-modprobe was given %q, want %q", made, want)
	}
}

// On a server without a display, the driver's modules are loaded only when a program first needs them.
func TestDriverIsReadyForTasksAfterABoot(t *testing.T) {
	for name, c := range map[string]struct{ modprobe, warning string }{
		"no module for graphics": {modprobe: `[ "$*" = "-u -c=0 -m" ] && : > "$HOST/dev/nvidia-uvm"; exit 1`},
		"no module for CUDA":     {modprobe: "exit 1", warning: "/dev/nvidia-uvm is missing"},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			t.Setenv("HOST", root)
			expect.NoError(t, os.CopyFS(filepath.Join(root, "unloaded"), fstest.MapFS(twoNVIDIA())))
			expect.NoError(t, os.Mkdir(filepath.Join(root, "dev"), 0o755))
			fakeSMI(t, `/bin/ln -sfn unloaded/proc "$HOST/proc"; `+twoWhole)
			fakeModprobe(t, c.modprobe)

			m := detect(t.Context(), api.Host{}, os.DirFS(root))
			expect.NoError(t, m.CheckGPUDevices())
			if got := fmt.Sprint(m.OtherGPUDevices([]int{0})); got != "[195:0]" {
				t.Errorf("the holder of the first card is kept from %s", got)
			}
			if got := strings.Join(m.Warnings, "\n"); !strings.Contains(got, c.warning) || c.warning == "" && got != "" {
				t.Errorf("warnings %q, want %q", got, c.warning)
			}
		})
	}
}
