//go:build linux && amd64 && !race

package vm

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/need"
)

const (
	// inGuest is set for the copy of this program that runs in the virtual machine.
	inGuest = "BILLET_TEST_IN_GUEST"
	// bootLimit bounds the whole life of the virtual machine.
	bootLimit = 9 * time.Minute
)

// kernelArguments leave out what only makes the guest slower. With norandmaps, QEMU can
// use its translation of a program again.
const kernelArguments = "console=ttyS0 loglevel=4 panic=-1 mitigations=off cryptomgr.notests norandmaps maxcpus=1 " +
	"systemd.unit=test.service systemd.show_status=error systemd.mask=modprobe@.service " +
	"systemd.mask=systemd-modules-load.service systemd.mask=systemd-sysusers.service systemd.mask=systemd-random-seed.service " +
	"systemd.mask=systemd-journal-flush.service systemd.mask=systemd-update-utmp.service"

// initScript makes the root an ordinary mount, since a container's runtime cannot leave an initramfs by pivot_root.
const initScript = `#!/bin/sh -e
mkdir /new
busybox mount --bind / /new
cd /new
busybox mount --move . /
exec busybox chroot . /lib/systemd/systemd
`

// testUnit runs the checks, which print to the second serial port, and then stops the machine.
const testUnit = `[Unit]
Wants=dbus.socket
After=dbus.socket
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
Type=oneshot
Environment=` + inGuest + `=1 HOME=/root
ExecStart=/usr/bin/vm.test -test.v -test.run=^TestUnderSystemd$
WorkingDirectory=/root
StandardOutput=tty
TTYPath=/dev/ttyS1
`

// The users are those that the packages of Billet and of D-Bus make.
var guestFiles = map[string]string{
	"etc/systemd/system/test.service": testUnit,
	"etc/machine-id":                  "0123456789abcdef0123456789abcdef\n",
	"etc/passwd": "root:x:0:0::/root:/bin/sh\nmessagebus:x:100:100::/nonexistent:/bin/false\n" +
		"billet:x:901:901::/nonexistent:/bin/false\nbillet-task:x:902:902::/nonexistent:/bin/false\n",
	"etc/group":  "root:x:0:\nmessagebus:x:100:\nbillet:x:901:\nbillet-task:x:902:\n",
	"root/.keep": "",
}

// installed maps files of the repository to where the packages put them.
var installed = map[string]string{
	"deploy/systemd/billet-agent.service":     "usr/lib/systemd/system/billet-agent.service",
	"deploy/systemd/billet-scheduler.service": "usr/lib/systemd/system/billet-scheduler.service",
	"deploy/packages/agent.yaml":              "etc/billet/agent.yaml",
	"deploy/packages/scheduler.yaml":          "etc/billet/scheduler.yaml",
}

func TestUnderSystemd(t *testing.T) {
	if os.Getenv(inGuest) != "" {
		checkGuest(t)
		return
	}
	need.Slow(t, "boots a virtual machine")
	qemu := need.Tool(t, "qemu-system-x86_64")
	need.Tool(t, "cpio")
	cache, err := os.UserCacheDir()
	expect.NoError(t, err)
	guest := filepath.Join(cache, "billet", "vm-2"+os.Getenv("BILLET_TEST_GUEST"))
	if _, err := os.Stat(guest); err != nil {
		need.Lacks(t, "the guest that tests/vm/fetch downloads")
	}

	dir := t.TempDir()
	initramfs := filepath.Join(dir, "initramfs")
	console := filepath.Join(dir, "console")
	results := filepath.Join(dir, "results")
	writeInitramfs(t, initramfs, filepath.Join(guest, "root.cpio"))
	ctx, cancel := context.WithTimeout(t.Context(), bootLimit)
	defer cancel()
	// With -icount the guest's clock counts its instructions and skips its idle time, so
	// its timeouts mean the same however busy this machine is.
	cmd := exec.CommandContext(ctx, qemu, "-accel", "tcg", "-icount", "shift=1,sleep=off", "-nic", "none", "-m", "1024", "-smp", "2",
		"-nodefaults", "-display", "none", "-no-reboot", "-serial", "file:"+console, "-serial", "file:"+results,
		"-kernel", filepath.Join(guest, "vmlinuz"), "-initrd", initramfs,
		"-append", kernelArguments)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	qemuOutput, err := cmd.CombinedOutput()

	printed, _ := os.ReadFile(results)
	printed = bytes.ReplaceAll(printed, []byte("\r"), nil)
	t.Logf("the guest printed:\n%s", printed)
	if err != nil || !bytes.Contains(printed, []byte("--- PASS: TestUnderSystemd (")) {
		log, _ := os.ReadFile(console)
		t.Errorf("the checks did not pass. QEMU: %v %s\nThe guest's console:\n%s", err, qemuOutput, log)
	}
}

// writeInitramfs puts an archive with Billet after the base. The kernel unpacks one over the other.
func writeInitramfs(t *testing.T, path, base string) {
	checkout, err := filepath.Abs("../..")
	expect.NoError(t, err)
	expect.NoError(t, need.Sources())
	root := t.TempDir()
	put := func(name string, content []byte, mode os.FileMode) {
		expect.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		expect.NoError(t, os.WriteFile(filepath.Join(root, name), content, mode))
	}
	for name, text := range guestFiles {
		put(name, []byte(text), 0o644)
	}
	for from, to := range installed {
		put(to, readFile(t, filepath.Join(checkout, from)), 0o644)
	}
	put("init", []byte(initScript), 0o755)
	put("usr/bin/vm.test", readFile(t, "/proc/self/exe"), 0o755)
	build := exec.Command("go", "build", "-ldflags=-s", "-o", filepath.Join(root, "usr/bin"), "./cmd/...")
	build.Dir = checkout
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	output(t, build)

	pack := exec.Command("sh", "-ec", `chmod -R u=rwX,go=rX .; cp "$1" "$2"; find . | cpio --quiet --create --format=newc --owner=0:0 >>"$2"`, "sh", base, path)
	pack.Dir = root
	output(t, pack)
}

// output returns what a command that must succeed prints on standard output.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return string(out)
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	expect.NoError(t, err)
	return content
}
