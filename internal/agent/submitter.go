package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/billet-sched/billet/internal/agent/link"
	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
)

// With Config.RunAsSubmitter, an attempt or a replica's process first waits for its owner's account,
// which is looked up beside the loop. From its start on, the supervisor's Status says who it runs as.

const findingAccount = "looking up its owner's account"

// ErrSubmitter marks a refusal of Config.RunAsSubmitter.
var ErrSubmitter = errors.New("--run-as-submitter")

// setUpSubmitters follows the choice of sharedUser.
func (a *agent) setUpSubmitters() error {
	switch {
	case !a.RunAsSubmitter:
		return nil
	case os.Geteuid() != 0:
		return fmt.Errorf("%w: only an agent that runs as root can run tasks as other users", ErrSubmitter)
	case !a.hasCredentials():
		return fmt.Errorf("%w: the agent has no credentials, so anyone could submit under any name", ErrSubmitter)
	}
	a.submitters = &taskuser.Submitters{Shared: a.sharedUser, Check: a.checkSubmitter}
	return nil
}

// checkSubmitter holds an account to the rules for a --task-user. It runs beside the loop.
func (a *agent) checkSubmitter(user *taskuser.User) error {
	if err := a.checkUser(user); err != nil {
		a.Log.Warn().Err(err).Msg("no work runs as user " + user.Name)
		return errors.New("the agent's files are not safe from that account; the agent's log says why")
	}
	return nil
}

// userFor returns who an owner's new work runs as, or nil for the agent's own user. It does no I/O, and is safe
// for concurrent use. With RunAsSubmitter, an owner whose account has not been found gets an unprivileged user.
func (a *agent) userFor(owner string) *taskuser.User {
	if a.submitters == nil {
		return a.sharedUser
	}
	return cmp.Or(a.submitters.Last(owner), a.sharedUser, taskuser.Nobody())
}

// userOf returns who a process that has been started runs as, whichever agent started it.
func (a *agent) userOf(s supervisor.Status) *taskuser.User { return cmp.Or(s.Submitter, a.sharedUser) }

// findAccount runs beside the loop.
func (a *agent) findAccount(ctx context.Context, owner string) (*taskuser.User, error) {
	user, err := a.submitters.Find(ctx, owner)
	if err != nil {
		return nil, fmt.Errorf("host %s runs work as its submitter, and cannot run it as %q: %w", a.Host.ID, owner, err)
	}
	return user, nil
}

// beginTask is prepareTask, once the attempt's user is known.
func (a *agent) beginTask(ctx context.Context, attempt protocol.Attempt) error {
	if a.submitters == nil || a.submitters.Fresh(attempt.Owner) {
		return a.prepareTask(ctx, attempt)
	}
	key := attempt.Key
	t := &transfer{doing: findingAccount, progress: func(text string) { a.reconciler.Transferring(key, text) }}
	t.work = func(ctx context.Context, _ files.Progress) error {
		_, err := a.findAccount(ctx, attempt.Owner)
		return err
	}
	t.finish = func(err error) {
		a.reconciler.Transferring(key, "")
		switch entry, _ := a.reconciler.Active(key); {
		case t.cancelled || entry.Stopping:
			a.observeTask(supervisor.Status{Key: key, Outcome: supervisor.Stopped, Reason: neverStarted}, "")
		case err != nil:
			a.reconciler.Observe(protocol.Report{
				Key: key, Outcome: protocol.Exited, ExitCode: new(exitFiles), Unsuitable: true, Reason: link.BoundedReason(err.Error()),
			})
		default:
			if err := a.prepareTask(ctx, attempt); err != nil {
				a.observeTask(unprepared(key, err), "")
			}
			a.started.Fire()
		}
	}
	a.transfers.start(key, t)
	return nil
}

// beginMain calls start with the spec of a replica's command, once its user is known and has its directory.
func (a *agent) beginMain(spec supervisor.Spec, of protocol.Replica, start func(supervisor.Spec) error) error {
	if a.submitters == nil {
		spec.User = a.sharedUser
		return start(spec)
	}
	a.installing[spec.Key] = &spec
	var user *taskuser.User
	dir := spec.Dir
	t := &transfer{doing: findingAccount, progress: func(text string) { a.reconciler.Replicas.Fetching(of.Key, text) }}
	t.work = func(ctx context.Context, _ files.Progress) (err error) {
		user, err = a.findAccount(ctx, of.Owner)
		if err != nil {
			return err
		}
		return workdir.HandOver(ctx, dir, user)
	}
	t.finish = func(err error) {
		delete(a.installing, spec.Key)
		a.reconciler.Replicas.Fetching(of.Key, "")
		if t.cancelled {
			a.observeRun(supervisor.Status{Key: spec.Key, Outcome: supervisor.Stopped, Reason: neverStarted})
			return
		}
		if err == nil {
			spec.User = user
			err = start(spec)
			a.started.Fire()
		}
		if err != nil {
			// This is no HostFault, for which the host would be paused, and so lost to other owners.
			a.endRun(spec.Key, replica.End{Unsuitable: user == nil, Reason: link.BoundedReason(err.Error())})
		}
	}
	a.transfers.start(spec.Key, t)
	return nil
}
