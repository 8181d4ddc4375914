package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	// filesCores is so many that the other user's tasks never wait for room.
	filesCores = 1024
	// listContents prints all that is in the current directory, with each file's checksum and size.
	listContents = "find . ! -type f -print -o -exec cksum {} +"
)

// Files describes a run that sends files to tasks on a real agent, and gets them back.
type Files struct {
	Options
	// Billet is the program to run.
	Billet string
	// Tree is the directory of which a copy is sent.
	Tree string
	// Runs is how often the tree is timed.
	Runs int
	// Size is that of the random file, in bytes.
	Size int64
}

// FileTimes is the result of a Files run.
type FileTimes struct {
	TreeFiles int   `json:"tree_files"`
	TreeBytes int64 `json:"tree_bytes"`
	Runs      int   `json:"runs"`
	// Cold and Edited run from the command to the task's start. Their baseline is rsync.
	Cold   Comparison `json:"cold"`
	Edited Comparison `json:"edited"`

	Bytes int64 `json:"bytes"`
	// Input runs from the command to the task's start, and Output from the task's end to
	// the command's. Their baseline is a plain write and sync.
	Input  Comparison `json:"input"`
	Output Comparison `json:"output"`

	OtherUser Delays `json:"other_user"`
	// Memory is empty where there is no /proc.
	Memory []MemoryGrowth `json:"memory"`
}

// Comparison has the median times of Billet and of a plain local way to do the same.
type Comparison struct {
	Seconds         float64 `json:"seconds"`
	BaselineSeconds float64 `json:"baseline_seconds"`
	// Ratio is Seconds over BaselineSeconds.
	Ratio float64 `json:"ratio"`
}

func compareTimes(billet, baseline []time.Duration) Comparison {
	seconds := median(billet).Seconds()
	baselineSeconds := median(baseline).Seconds()
	return Comparison{seconds, baselineSeconds, seconds / baselineSeconds}
}

func median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }

// filesRun is a Files run in progress.
type filesRun struct {
	hostHarness
	Files
	other *otherUser
	// fifo is where a task writes a line at the moment that is timed.
	fifo *os.File
}

// RunFiles returns an error unless every task saw exactly what was sent, and the output came back whole.
func RunFiles(ctx context.Context, f Files) (result FileTimes, err error) {
	if f.Remote() {
		return result, errors.New("this benchmark starts its own server: to measure another, time billet run against it")
	}
	if _, err := exec.LookPath("rsync"); err != nil {
		return result, errors.New("this benchmark compares Billet with rsync, which is not in PATH: install rsync")
	}
	if f.Dir != "" {
		// The tasks and billet run are given paths in it, and run elsewhere.
		f.Dir, err = filepath.Abs(f.Dir)
		if err != nil {
			return result, err
		}
	}
	h, err := newHostHarness(ctx, f.Options, filesCores)
	if err != nil {
		return result, err
	}
	defer h.close()
	r := &filesRun{hostHarness: h, Files: f}
	result = FileTimes{Runs: f.Runs, Bytes: f.Size}
	if err := r.run(&result); err != nil {
		return result, r.rootCause(err)
	}
	return result, context.Cause(r.ctx)
}

func (r *filesRun) run(result *FileTimes) (err error) {
	fifo := filepath.Join(r.dir, "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		return fmt.Errorf("make %s: %w", fifo, err)
	}
	r.fifo, err = os.OpenFile(fifo, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer r.fifo.Close()
	if err := r.warmUp(r.events, newEventChecker(1), "true"); err != nil {
		return err
	}
	r.other = r.newOtherUser(r.events)
	endProfiles := r.measure()
	memory := r.watchMemory()
	if err := r.timeTree(result); err != nil {
		return err
	}
	if err := r.timeLargeFile(result); err != nil {
		return err
	}
	result.Memory = memory()
	result.OtherUser = r.other.delays()
	endProfiles()
	return nil
}

// timeInput returns how long a task takes to start with a directory as its input, and checks what it finds.
func (r *filesRun) timeInput(owner, dir string) (time.Duration, error) {
	want, err := r.contentsOf(dir)
	if err != nil {
		return 0, err
	}
	cmd := r.scriptRun(owner, dir, []string{"--in", "."}, `echo >"$0" && `+listContents)
	syscall.Sync()
	stopOther := r.other.begin()
	defer stopOther()
	began := time.Now()
	var started time.Time
	got, err := r.runSignalling(cmd, func() {
		started = time.Now()
		stopOther()
	})
	if err != nil {
		return 0, err
	}
	return started.Sub(began), sameContents(got, want)
}

// timeOutput has a task copy the file in from to its own directory. It returns how long that
// copy takes to get from the task's end into the directory to, and checks it.
func (r *filesRun) timeOutput(owner, from, to string) (time.Duration, error) {
	want, err := r.contentsOf(from)
	if err != nil {
		return 0, err
	}
	cmd := r.scriptRun(owner, to, []string{"--out", randomName}, `cp "$1" . && sync && echo >"$0"`, filepath.Join(from, randomName))
	var ended time.Time
	stopOther := func() {}
	_, err = r.runSignalling(cmd, func() {
		ended = time.Now()
		stopOther = r.other.begin()
	})
	took := time.Since(ended)
	stopOther()
	if err != nil {
		return 0, err
	}
	got, err := r.contentsOf(to)
	if err != nil {
		return 0, err
	}
	return took, sameContents(got, want)
}

// scriptRun returns the process of `billet run` in dir, for a shell script whose $0 is the FIFO.
// Owners share nothing in the store or on a host, so a new owner's run is cold.
func (r *filesRun) scriptRun(owner, dir string, flags []string, script string, args ...string) *exec.Cmd {
	cmd := r.billetRun(r.Billet, append([]string{"sh", "-c", script, r.fifo.Name()}, args...)...)
	cmd.Args = slices.Insert(cmd.Args, slices.Index(cmd.Args, "--"), append(flags, "--client", owner)...)
	cmd.Dir = dir
	return cmd
}

// runSignalling runs `billet run` to its end, and returns what it printed.
// It calls signalled as soon as the task writes to the FIFO, and returns only after that call.
func (r *filesRun) runSignalling(cmd *exec.Cmd, signalled func()) (string, error) {
	read := make(chan error)
	go func() {
		_, err := r.fifo.Read(make([]byte, 1))
		signalled()
		read <- err
	}()
	printed, err := stdoutOf(cmd)
	if err != nil {
		// The task may never have written its line.
		_, _ = r.fifo.WriteString("\n")
	}
	return printed, errors.Join(err, <-read)
}

func (r *filesRun) contentsOf(dir string) (string, error) {
	cmd := exec.CommandContext(r.ctx, "sh", "-c", listContents)
	cmd.Dir = dir
	return stdoutOf(cmd)
}

// sameContents compares two results of listContents, whose lines are in no fixed order.
func sameContents(got, want string) error {
	surplus := map[string]int{}
	for line := range strings.Lines(got) {
		surplus[line]++
	}
	for line := range strings.Lines(want) {
		surplus[line]--
		if surplus[line] < 0 {
			return fmt.Errorf("the result is wrong: this was sent, and did not arrive: %q", strings.TrimSpace(line))
		}
	}
	for line, count := range surplus {
		if count > 0 {
			return fmt.Errorf("the result is wrong: this arrived, and was not sent: %q", strings.TrimSpace(line))
		}
	}
	return nil
}

// stdoutOf runs a command. Its error has what the command said of the failure.
func stdoutOf(cmd *exec.Cmd) (string, error) {
	printed, err := cmd.Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, strings.TrimSpace(string(failure.Stderr)))
	}
	return string(printed), err
}
