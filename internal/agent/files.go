package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/image"
	"github.com/billet-sched/billet/internal/agent/inputs"
	"github.com/billet-sched/billet/internal/agent/outputs"
	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/agent/storeclient"
	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// DefaultCacheSize is the default of Config.CacheSize.
	DefaultCacheSize = 10 << 30
	// stoppedStoreTime is how long the outputs of an attempt that has been stopped may take to store.
	stoppedStoreTime = 10 * time.Second
	// maxStoring bounds the processes that read outputs, and helperTries how often one is started for an attempt.
	maxStoring  = 16
	helperTries = 3
	// exitFiles is the exit code of an attempt that fails for its files, as for the supervisor's own failures.
	exitFiles = 125

	fetchingInputs = "fetching its inputs"
	neverStarted   = "stopped before it started"
)

// fileState is the part of an agent that moves the files of attempts and replicas.
type fileState struct {
	transfers *transfers
	store     *storeclient.Client
	inputs    *inputs.Fetcher
	images    *image.Store
	storing   chan struct{}
	// installing has the runs that start once their image and inputs are in place.
	installing map[string]*supervisor.Spec
}

// setUpFiles follows setUpCleaner, and comes before any status is observed.
func (a *agent) setUpFiles(stored reconcile.State, known []supervisor.Status) {
	var keys []string
	for _, s := range known {
		keys = append(keys, s.Key)
	}
	a.transfers = newTransfers()
	a.store = storeclient.New(a.Conn, a.pool, a.Host.ID)
	a.storing = make(chan struct{}, maxStoring)
	a.installing = map[string]*supervisor.Spec{}
	a.inputs = inputs.New(inputs.Config{
		Dir:       a.dir,
		Store:     a.store,
		CacheSize: a.CacheSize,
		NoOverlay: a.NoOverlay,
		MakeRoom:  a.cleaner.MakeRoom,
		Log:       a.Log,
	}, keys)
	a.setUpImages(stored, keys)
	a.cleaner.FreeCache = a.freeCaches
	abandoned := a.dir.AbandonStaged(func(key string) bool { return slices.Contains(keys, key) })
	a.transfers.goroutines.Go(func() { a.inputs.Run(a.transfers.ctx, abandoned) })
}

func (a *agent) closeFiles() {
	a.transfers.close()
	a.images.Close()
	a.store.Close()
}

// finishTransfers stops all that waits for a transfer, and returns once that has ended.
func (a *agent) finishTransfers() {
	for key := range a.transfers.active {
		a.transfers.stop(key)
	}
	for len(a.transfers.active) > 0 {
		<-a.transfers.wake
		a.transfers.collect()
	}
}

// prepareTask starts an attempt once its image and its directory are ready, which for most is at once.
func (a *agent) prepareTask(ctx context.Context, attempt protocol.Attempt) error {
	if len(attempt.Inputs) == 0 && attempt.Workdir == "" && attempt.Image == "" {
		return a.startTask(ctx, attempt, nil)
	}
	key := attempt.Key
	t := &transfer{doing: fetchingInputs, progress: func(text string) { a.reconciler.Transferring(key, text) }}
	if len(attempt.Inputs) > 0 {
		t.work = func(ctx context.Context, progress files.Progress) error {
			return a.fetchError(a.inputs.Stage(ctx, a.inputsRequest(key, attempt.Owner, attempt.Inputs, progress)))
		}
	}
	if attempt.Workdir != "" {
		t.doing = "waiting for its workdir"
		t.work = func(ctx context.Context, _ files.Progress) error {
			return a.awaitWorkdir(ctx, attempt.Workdir, a.userFor(attempt.Owner))
		}
	}
	pulled := a.addImage(t, taskImage(attempt))
	a.addMounts(t, attempt.ExecSpec)
	attempt.Env = withoutRegistryAuth(attempt.Image, attempt.Env)
	t.stop = func() {
		t.abort()
		a.observeTask(supervisor.Status{Key: key, Outcome: supervisor.Stopped, Reason: neverStarted}, "")
		wakeup.Poke(a.transfers.wake)
	}
	t.finish = func(err error) {
		// An order to stop may have come that has not been acted on.
		if entry, _ := a.reconciler.Active(key); t.cancelled || entry.Stopping {
			a.observeTask(supervisor.Status{Key: key, Outcome: supervisor.Stopped, Reason: neverStarted}, "")
			return
		}
		if err == nil && pulled.digest != "" {
			a.reconciler.Resolved(key, pulled.digest)
			return
		}
		if err == nil {
			err = a.startTask(ctx, attempt, pulled.root)
			a.started.Fire()
		}
		if err != nil {
			a.observeTask(unprepared(key, err), "")
		}
	}
	a.transfers.start(key, t)
	return nil
}

func (a *agent) inputsRequest(key, owner string, list []api.Input, progress files.Progress) inputs.Request {
	return inputs.Request{Key: key, Owner: owner, User: a.userFor(owner), Inputs: list, Progress: progress}
}

func (a *agent) fetchError(err error) error {
	if err != nil {
		return fmt.Errorf("its inputs cannot be fetched to host %s: %w", a.Host.ID, err)
	}
	return nil
}

// unprepared is the end of an attempt or a run whose directory could not be prepared.
func unprepared(key string, err error) supervisor.Status {
	if inputs.HostFault(err) {
		return supervisor.Status{Key: key, Outcome: supervisor.HostFault, Reason: err.Error()}
	}
	return supervisor.Status{Key: key, Outcome: supervisor.Exited, ExitCode: new(exitFiles), Reason: err.Error()}
}

// awaitWorkdir is checkWorkdir, but gives up when ctx ends, since shared storage can hang.
func (a *agent) awaitWorkdir(ctx context.Context, dir string, user *taskuser.User) error {
	return awaitCheck(ctx, func() error { return a.checkWorkdir(dir, user) })
}

func awaitCheck(ctx context.Context, check func() error) error {
	checked := make(chan error, 1)
	go func() { checked <- check() }()
	select {
	case err := <-checked:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// checkWorkdir says why a task cannot run in a directory. It asks as the tasks' user, whom
// shared storage may allow more than it does root.
func (a *agent) checkWorkdir(dir string, user *taskuser.User) error {
	fault := func(why string) error { return fmt.Errorf("its workdir %s %s on host %s", dir, why, a.Host.ID) }
	hidden := a.leadsOutOfSight(dir)
	// Of a hidden path only the spelling is judged, so that the reason does not tell what exists there.
	if !hidden && a.dir.Contains(dir) || strings.HasPrefix(filepath.Clean(dir)+"/", string(a.dir)+"/") {
		return fault("is in the agent's data directory")
	}
	if hidden {
		return fault("leads into the agent's data directory, or to something else that tasks cannot see,")
	}
	inside := dir + "/."
	_, err := os.Stat(inside)
	enters := err == nil
	if user != nil {
		rights, err := user.Rights(inside)
		if err != nil {
			return err
		}
		enters = rights[inside].Search
	}
	switch pathErr, _ := errors.AsType[*fs.PathError](err); {
	case enters:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return fault("does not exist")
	case pathErr != nil:
		return fault("cannot be entered (" + pathErr.Err.Error() + ")")
	}
	return fault("cannot be entered by user " + user.Name)
}

// endFiles is for an attempt that has ended.
func (a *agent) endFiles(s supervisor.Status) {
	if a.transfers.active[s.Key] != nil {
		return // The end is observed again when the transfer has finished.
	}
	if s.PID == 0 {
		a.transfers.goroutines.Go(func() { _ = a.dir.Unstage(s.Key) })
	}
	if s.Outcome == supervisor.HostFault && strings.Contains(s.Reason, workdir.ErrMount.Error()) {
		a.inputs.MountFailed()
	}
}

// forgetFiles lets go of the images and inputs of attempts whose ends are in the journal. Until then, a later
// agent might store their outputs again, and an unchanged input may be among those.
func (a *agent) forgetFiles(keys []string) {
	for _, key := range keys {
		// A transfer that is still active observes the end again when it has finished.
		if a.transfers.active[key] != nil {
			continue
		}
		a.images.Release(key)
		if a.inputs.Forget(key) {
			a.transfers.goroutines.Go(a.inputs.RemoveCopies)
		}
	}
}

// awaitsOutputs returns the entry of an attempt that has ended with outputs to store.
func (a *agent) awaitsOutputs(s supervisor.Status) (_ reconcile.Entry, ok bool) {
	if !s.Over() || s.PID == 0 || s.Outcome == supervisor.Lost {
		return reconcile.Entry{}, false
	}
	entry, _ := a.reconciler.Active(s.Key)
	return entry, entry.Files != nil && len(entry.Files.Outputs) > 0 && !entry.Orphan
}

// distrustOutputs is for the attempts that ended before the machine restarted. Their files were
// never synced, so one that has yet to store its outputs cannot count as a success.
func (a *agent) distrustOutputs(known []supervisor.Status) {
	for _, s := range known {
		if _, ok := a.awaitsOutputs(s); !ok {
			continue
		}
		if succeeded(s) {
			s.Outcome = supervisor.Lost
			s.ExitCode = nil
		}
		s.Reason = driver.JoinReasons(s.Reason, "the host restarted before its outputs were stored")
		a.observeTask(s, "")
	}
}

func succeeded(s supervisor.Status) bool {
	return s.Outcome == supervisor.Exited && s.ExitCode != nil && *s.ExitCode == 0
}

// storeOutputs reports whether an attempt's end must wait for its outputs, and observes it once they
// are stored. Until then the supervisor keeps the result, for any later agent to do the same.
func (a *agent) storeOutputs(s supervisor.Status) bool {
	entry, ok := a.awaitsOutputs(s)
	if !ok || a.transfers.active[s.Key] != nil {
		return ok
	}
	a.reconciler.Observe(protocol.Report{Key: s.Key, Started: true})
	job := outputs.Job{Dir: a.dir, Key: s.Key, Patterns: entry.Files.Outputs, Workdir: entry.Files.Workdir, User: a.userOf(s)}
	job.Policy = a.policy
	var result outputs.Result
	t := &transfer{doing: "storing its outputs", progress: func(text string) { a.reconciler.Transferring(s.Key, text) }}
	t.work = func(ctx context.Context, progress files.Progress) (err error) {
		result, err = a.sendOutputs(ctx, job, progress)
		return err
	}
	t.stop = func() {
		if entry, _ := a.reconciler.Active(s.Key); entry.Orphan {
			t.abort()
		} else {
			time.AfterFunc(stoppedStoreTime, t.cancel)
		}
	}
	t.finish = func(err error) { a.observeTask(a.withOutputs(s, job, result, err), result.Manifest) }
	a.transfers.start(s.Key, t)
	if entry.Stopping || s.Outcome == supervisor.Stopped {
		t.stop()
	}
	return true
}

func (a *agent) sendOutputs(ctx context.Context, job outputs.Job, progress files.Progress) (outputs.Result, error) {
	select {
	case a.storing <- struct{}{}:
		defer func() { <-a.storing }()
	case <-ctx.Done():
		return outputs.Result{}, ctx.Err()
	}
	for tries := 1; ; tries++ {
		result, err := outputs.Store(ctx, job, a.store.For(job.Key), progress)
		if !errors.Is(err, outputs.ErrHelper) || tries == helperTries {
			return result, err
		}
		if !wakeup.Sleep(ctx, time.Second) {
			return outputs.Result{}, ctx.Err()
		}
	}
}

// withOutputs returns an attempt's end, given what became of its outputs.
func (a *agent) withOutputs(s supervisor.Status, job outputs.Job, result outputs.Result, err error) supervisor.Status {
	var faults []string
	switch {
	case errors.Is(err, outputs.ErrGone):
		faults = append(faults, "its outputs were not stored, since "+job.Path()+" is gone")
	case errors.Is(err, context.Canceled):
		faults = append(faults, fmt.Sprintf("its outputs were not stored within %s of the stop, and are in %s on host %s",
			stoppedStoreTime, job.Path(), a.Host.ID))
		if succeeded(s) {
			s.Outcome = supervisor.Stopped
		}
	case err != nil:
		faults = append(faults, fmt.Sprintf("its outputs are left in %s on host %s, since they cannot be stored: %v", job.Path(), a.Host.ID, err))
	case succeeded(s):
		for _, missing := range result.Missing {
			faults = append(faults, missing.String())
		}
	}
	if len(faults) > 0 && succeeded(s) {
		s.ExitCode = new(exitFiles)
	}
	s.Reason = driver.JoinReasons(s.Reason, driver.JoinReasons(faults...))
	return s
}
