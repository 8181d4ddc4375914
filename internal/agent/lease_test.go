package agent_test

import (
	"context"
	"log"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/tests/pids"
)

// agentProcess is an agent that a test can kill or pause.
func agentProcess(url, dir string) {
	conn, err := bus.Connect(url, bus.AsHost(hostID))
	if err == nil {
		host := api.Host{ID: hostID, Capacity: api.Resources{api.GPU: 2 * api.Device}, MemoryThreshold: 100}
		err = agent.Run(context.Background(), agent.Config{Conn: conn, DataDir: dir, Host: host})
	}
	log.Fatal(err)
}

func (r *rig) spawnAgent() (process *os.Process, kill func()) {
	self, err := os.Executable()
	r.must(err)
	cmd := exec.Command(self, "agent", r.url, r.cfg.DataDir)
	r.must(cmd.Start())
	kill = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	r.t.Cleanup(kill)
	return cmd.Process, kill
}

// shortenLease shortens the lease, once a test no longer needs it to hold.
func (r *rig) shortenLease(replicas ...protocol.Replica) {
	const interval = 200 * time.Millisecond
	r.order(protocol.Order{Full: true, Interval: interval, Replicas: replicas})
	r.await("the new interval", func() bool { return r.beat.Interval == interval })
}

func TestLapseWithdrawsTopRoles(t *testing.T) {
	t.Parallel()
	r := joined(t, func(c *agent.Config) { c.KillGrace = time.Hour })
	hooked, deaf, stuck, rising := follower("hooked"), follower("deaf"), follower("stuck"), follower("rising")
	deaf.Command, deaf.OnRoleChange = sh(`[ $BILLET_ROLE = follower ] || trap "" TERM; `+serve), nil
	stuck.OnRoleChange = sh("echo " + pids.Self + " > hook; exec sleep 600")
	rising.OnRoleChange = stuck.OnRoleChange
	all := []protocol.Replica{leading(hooked, 2), leading(deaf, 2), leading(stuck, 2), rising}
	r.place(all...)
	for _, spec := range all {
		r.wantReplica(spec.Key, api.ReplicaReady, spec.Epoch)
	}
	all[3] = leading(rising, 2)
	r.place(all[3])
	doomed := []pids.Process{r.pidIn("rising", "hook"), r.pidIn("rising", "pid"), r.pidIn("deaf", "pid"), r.pidIn("stuck", "pid")}

	r.acknowledgeBeats(false)
	r.shortenLease(all...)
	for _, spec := range all {
		if report := r.wantReplica(spec.Key, api.ReplicaReady, 0); report.Restarts != 0 {
			t.Errorf("%+v counts a withdrawal as a failure", report)
		}
	}
	for _, pid := range append(doomed, r.pidIn("stuck", "hook")) {
		if pid.Alive() {
			t.Errorf("process %v of %v outlived the withdrawal", pid, doomed)
		}
	}
	r.wantStory("deaf", "start leader 2", "start follower 0")
	r.wantStory("rising", "start follower 1", "start follower 0")
	r.await("a new term", func() bool { return r.beat.Term != r.term })
}

func TestTopRoleNeedsTheCurrentTerm(t *testing.T) {
	t.Parallel()
	r := joined(t)
	a, current := follower("a"), r.term
	r.term = "an earlier one"
	r.place(leading(a, 2))
	r.wantReplica("a", api.ReplicaReady, 0)
	r.term = current
	r.place(leading(a, 3))
	r.wantReplica("a", api.ReplicaReady, 3)
	r.wantStory("a", "start follower 0", "hook leader 3")
	r.place(following(a, 4))
}

func TestSupervisorFencesWithoutItsAgent(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			process, kill := r.spawnAgent()
			r.resync(protocol.Order{})
			leader, rising, other := leading(follower("leader"), 2), follower("rising"), follower("other")
			leader.OnRoleChange = sh("echo " + pids.Self + " > hook; exec sleep 600")
			rising.OnRoleChange = leader.OnRoleChange
			r.place(leader, rising, other)
			for _, spec := range []protocol.Replica{leader, rising, other} {
				r.wantReplica(spec.Key, api.ReplicaReady, spec.Epoch)
			}
			r.place(leading(rising, 2))
			doomed := []pids.Process{r.pidIn("leader", "pid"), r.pidIn("rising", "pid"), r.pidIn("rising", "hook")}
			r.shortenLease(leader, leading(rising, 2), other)
			r.must(process.Signal(signal))
			for _, pid := range doomed {
				r.eventually("the fence kills", func() bool { return !pid.Alive() })
			}

			kill()
			r.update(func() { r.beat = protocol.Heartbeat{} })
			r.startAgent()
			r.resync(protocol.Order{Replicas: []protocol.Replica{following(leader, 3), following(rising, 3), other}})
			if report := r.wantReplica("leader", api.ReplicaReady, 3); report.Restarts != 0 {
				t.Errorf("%+v counts the fence as a failure", report)
			}
			r.wantReplica("other", api.ReplicaReady, 1)
			r.wantStory("other", "start follower 1")
		})
	}
}

func TestQuickRestartKeepsALeaderAndItsHook(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	_, kill := r.spawnAgent()
	r.resync(protocol.Order{})
	kept, falling := leading(follower("kept"), 2), leading(follower("falling"), 2)
	falling.OnRoleChange = sh("echo " + pids.Self + " > hook; " + untilReleased + hook)
	r.place(kept, falling)
	r.wantReplica("kept", api.ReplicaReady, 2)
	r.wantReplica("falling", api.ReplicaReady, 2)
	r.place(following(falling, 3))
	r.pidIn("falling", "hook")

	kill()
	r.startAgent()
	r.resync(protocol.Order{Replicas: []protocol.Replica{leading(kept, 4), following(falling, 3)}})
	r.wantReplica("kept", api.ReplicaReady, 4)
	r.update(func() {
		if reports := r.replicas["falling"]; len(reports) > 0 {
			t.Errorf("before its hook has ended and a check has passed, it reports %+v", reports)
		}
	})
	r.must(os.WriteFile(r.file("falling", "released"), nil, 0o600))
	r.wantReplica("falling", api.ReplicaReady, 3)
	r.wantStory("falling", "start leader 2", "hook follower 3")
	if !r.pidIn("kept", "pid").Alive() {
		t.Error("the leader was not kept")
	}
	r.place(following(kept, 5))
}

func TestShutdownHandsOverOrWithdraws(t *testing.T) {
	t.Parallel()
	r := joined(t, func(c *agent.Config) { c.StopTasks = false })
	handed, left := leading(follower("handed"), 2), leading(follower("left"), 2)
	r.place(handed, left)
	r.wantReplica("handed", api.ReplicaReady, 2)
	r.wantReplica("left", api.ReplicaReady, 2)

	go r.stopAgent()
	r.await("the notice", func() bool { return r.beat.Leaving })
	r.place(following(handed, 3))
	r.stopAgent()
	r.wantReplica("handed", api.ReplicaReady, 3)
	r.wantReplica("left", api.ReplicaReady, 0)
	r.wantStory("handed", "start leader 2", "hook follower 3")
	r.wantStory("left", "start leader 2", "hook follower 0")
	if !r.pidIn("handed", "pid").Alive() || !r.pidIn("left", "pid").Alive() {
		t.Error("a replica did not outlive the agent")
	}
	r.cfg.StopTasks = true
	r.startAgent()
	r.resync(protocol.Order{})
}
