// Package fakegpu imitates what NVIDIA's driver shows of two cards, for tests that run as root.
// No driver is behind their device files, so opening one fails in one way if a cgroup hides it, and in another if not.
package fakegpu

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/tests/expect"
)

// InContainer is a script that prints the cards that it is told to use, and why it cannot read each that it has.
const InContainer = `echo "told $CUDA_VISIBLE_DEVICES for $BILLET_GPU_IDS"; cat /dev/nvidia* 2>&1; true`

// SecondInContainer is what InContainer prints with the second card.
const SecondInContainer = "told 0 for GPU-b\ncat: can't open '/dev/nvidia200': No such device or address"

// Mount is a script that shows the driver in /proc, given Make's directory in $0. A user namespace may mount
// a /proc of its own only while some other is wholly in view, so it also mounts one where only root can look.
const Mount = `mkdir -m 700 "$0/root" && mkdir "$0/root/proc" && mount -t proc proc "$0/root/proc" && mount --bind "$0/driver" /proc/driver`

// Make fills dir with the programs in bin, a CDI spec in cdi, the device files GPU-a and GPU-b, and what Mount needs.
// It returns a script that prints the cards that it is told to use, and those that it may open.
func Make(t testing.TB, dir string) (probe string) {
	t.Helper()
	put := func(name, text string) {
		path := filepath.Join(dir, name)
		expect.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		expect.NoError(t, os.WriteFile(path, []byte(text), 0o755))
	}
	smi := "#!/bin/sh\n"
	cdi := "cdiVersion: 0.6.0\nkind: nvidia.com/gpu\ndevices:\n"
	for index, uuid := range []string{"GPU-a", "GPU-b"} {
		// No real card has such a number.
		minor := 201 - index
		smi += fmt.Sprintf("echo '%d, %s, Tesla T4, 15360 MiB, 00000000:F%[1]d:00.0, [N/A]'\n", index, uuid)
		put(fmt.Sprintf("driver/nvidia/gpus/0000:f%d:00.0/information", index), fmt.Sprintf("Device Minor: \t %d\n", minor))
		file := filepath.Join(dir, uuid)
		expect.NoError(t, unix.Mknod(file, unix.S_IFCHR, int(unix.Mkdev(195, uint32(minor)))))
		expect.NoError(t, os.Chmod(file, 0o666))
		// The spec numbers the cards the other way round.
		cdi += fmt.Sprintf("- {name: '%d', containerEdits: {deviceNodes: [{path: /dev/nvidia%d, hostPath: %q}]}}\n", 1-index, minor, file)
	}
	put("bin/nvidia-smi", smi)
	// It keeps a test from loading a real driver's modules.
	put("bin/nvidia-modprobe", "#!/bin/sh\n")
	put("cdi/nvidia.yaml", cdi)
	return `echo "told $CUDA_VISIBLE_DEVICES for $BILLET_GPU_IDS, opens" $(cd '` + dir + `' &&
		for card in GPU-a GPU-b; do cat $card 2>&1 | grep -q 'not permitted' || echo $card; done) $(head -c 0 /dev/zero && echo zero)`
}
