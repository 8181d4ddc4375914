package crossing

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/tests/pids"
)

// helperFlag, as its first argument, makes the test binary run the helper that the second names.
const helperFlag = "-crossing"

// holdLimit ends work that a dead test has left.
const holdLimit = 10 * time.Minute

// Main does not return in a process that Check has started.
func Main() {
	if len(os.Args) < 3 || os.Args[1] != helperFlag {
		return
	}
	helpers := map[string]func(args []string) error{
		"hold": hold, "probe": runProbes, "uncover": uncover, "remount": remountCgroup,
		"setuid": func([]string) error { return wantUID(setuidOwner) },
		"true":   func([]string) error { return nil },
	}
	if err := helpers[os.Args[2]](os.Args[3:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		syscall.Exit(1)
	}
	// With the race detector, os.Exit would sleep.
	syscall.Exit(0)
}

func wantUID(uid int) error {
	if os.Geteuid() != uid {
		return fmt.Errorf("it runs as %d", os.Geteuid())
	}
	return nil
}

// held is what Ann's running task has, as it sees that itself.
type held struct {
	Process                      string
	Work, Temp, Shared, Terminal file
	IPCKey                       int
}

// hold is Ann's running task. Its arguments are the file for its held, and its name from pids.Of.
func hold(args []string) error {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGHUP)
	// Where Yama is on, only a process's ancestors could otherwise trace it.
	_ = unix.Prctl(unix.PR_SET_PTRACER, unix.PR_SET_PTRACER_ANY, 0, 0, 0)
	fmt.Println(secret)

	h := held{Process: args[1], IPCKey: int(time.Now().UnixNano()%(1<<30)) + 1}
	segment, err := unix.SysvShmGet(h.IPCKey, 1, unix.IPC_CREAT|unix.IPC_EXCL|0o600)
	if err != nil {
		return err
	}
	defer func() { _, _ = unix.SysvShmCtl(segment, unix.IPC_RMID, nil) }()
	terminal, err := os.Readlink("/proc/self/fd/0")
	if err != nil {
		return err
	}
	var errs [4]error
	h.Work, errs[0] = writeSecret(os.Getenv("BILLET_TASK_DIR"), secretName)
	h.Temp, errs[1] = writeSecret(os.TempDir(), secretName)
	h.Shared, errs[2] = writeSecret("/dev/shm", os.Getenv("BILLET_TASK"))
	h.Terminal, errs[3] = fileAt(terminal)
	defer os.Remove(h.Shared.Path)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	if err := writeJSON(args[0], h); err != nil {
		return err
	}
	select {
	case <-stop:
	case <-time.After(holdLimit):
	}
	return nil
}

// holdCommand returns the command of Ann's running task.
func holdCommand(program, report string) []string {
	return []string{"sh", "-c", `exec "$@" ` + pids.Self, "sh", program, helperFlag, "hold", report}
}

func writeSecret(dir, name string) (file, error) {
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(secret), 0o644); err != nil {
		return file{}, err
	}
	return fileAt(path)
}

// runProbes takes the file of the targets, the file for the results, and the names of some probes.
func runProbes(args []string) error {
	var all targets
	if err := readJSON(args[0], &all); err != nil {
		return err
	}
	results := map[string]result{}
	for _, p := range all.probes() {
		if slices.Contains(args[2:], p.name) {
			results[p.name] = p.run()
		}
	}
	return writeJSON(args[1], results)
}

// writeJSON makes a file appear whole.
func writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func readJSON(path string, value any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, value)
}
