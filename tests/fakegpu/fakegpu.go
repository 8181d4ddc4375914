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

// Make fills dir with bin/nvidia-smi, with driver, which is to be mounted on /proc/driver, and with the device files
// GPU-a and GPU-b. It returns a script that prints the cards that it is told to use, and those that it may open.
func Make(t testing.TB, dir string) (probe string) {
	t.Helper()
	put := func(name, text string) {
		path := filepath.Join(dir, name)
		expect.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		expect.NoError(t, os.WriteFile(path, []byte(text), 0o755))
	}
	smi := "#!/bin/sh\n"
	for index, uuid := range []string{"GPU-a", "GPU-b"} {
		// No real card has such a number.
		minor := 201 - index
		smi += fmt.Sprintf("echo '%d, %s, Tesla T4, 15360 MiB, 00000000:F%[1]d:00.0, [N/A]'\n", index, uuid)
		put(fmt.Sprintf("driver/nvidia/gpus/0000:f%d:00.0/information", index), fmt.Sprintf("Device Minor: \t %d\n", minor))
		file := filepath.Join(dir, uuid)
		expect.NoError(t, unix.Mknod(file, unix.S_IFCHR, int(unix.Mkdev(195, uint32(minor)))))
		expect.NoError(t, os.Chmod(file, 0o666))
	}
	put("bin/nvidia-smi", smi)
	return `echo "told $CUDA_VISIBLE_DEVICES for $BILLET_GPU_IDS, opens" $(cd '` + dir + `' &&
		for card in GPU-a GPU-b; do cat $card 2>&1 | grep -q 'not permitted' || echo $card; done) $(head -c 0 /dev/zero && echo zero)`
}
