package agent_test

import (
	"os"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/accounts"
)

// withAccounts is a rig, yet to be started, on a host where ann and bob have accounts.
func withAccounts(t *testing.T) (r *rig, secret string, directory accounts.Service) {
	r, secret = asNobody(t)
	r.cfg.RunAsSubmitter = true
	directory = accounts.New(t)
	directory.Add("ann", 52001)
	directory.Add("bob", 52002)
	t.Setenv("PATH", directory.Path())
	return r, secret, directory
}

func scriptOf(owner, key, text string) protocol.Attempt {
	a := script(key, text)
	a.Owner = owner
	a.Resources = nil
	return a
}

func TestASlowLookupHoldsUpOnlyItsOwner(t *testing.T) {
	r, _, directory := withAccounts(t)
	release := directory.Stall("ann")
	r.startAgent()
	r.resync(protocol.Order{Start: []protocol.Attempt{
		scriptOf("ann", "slow", "id -u"), scriptOf("ann", "cancelled", "true"), scriptOf("bob", "quick", "id -u"),
	}})
	r.wantEnd("quick", protocol.Exited, 0)
	r.order(protocol.Order{Stop: []string{"cancelled"}})
	r.wantEnd("cancelled", protocol.Stopped, -1)
	r.await("the reason for the wait", func() bool { return strings.Contains(r.reports["slow"].Transfer, "account") })
	release()
	for key, want := range map[string]string{"slow": "52001\n", "quick": "52002\n"} {
		r.wantEnd(key, protocol.Exited, 0)
		if got, _ := r.follow(key); got != want {
			t.Errorf("%s ran as %q", key, got)
		}
	}
}

func TestNoWorkRunsAsASubmitterWhoCanReadTheSecrets(t *testing.T) {
	r, secret, _ := withAccounts(t)
	r.must(os.Chown(secret, 0, 52001))
	r.must(os.Chmod(secret, 0o640))
	r.startAgent()
	r.resync(protocol.Order{Start: []protocol.Attempt{scriptOf("ann", "prying", "true"), scriptOf("bob", "plain", "true")}})
	r.wantEnd("plain", protocol.Exited, 0)
	if end := r.wantEnd("prying", protocol.Exited, 125); end.Started || !end.Unsuitable || !strings.Contains(end.Reason, "not safe") {
		t.Errorf("it ended with %+v", end)
	}
	r.awaitLog("user ann can read or change " + secret)
}

func TestAReplicaKeepsItsUserUntilItRestartsAndThenItsData(t *testing.T) {
	r, _, directory := withAccounts(t)
	spec := follower("s")
	spec.Owner = "ann"
	spec.Command = sh(`umask 077; mkdir -p data; id -u >>data/who; ` + serve)
	spec.OnRoleChange = sh(`echo hook $(id -u) $USER >>data/who`)
	var want string
	wantNext := func(line string) {
		t.Helper()
		want += line + "\n"
		if got, _ := os.ReadFile(r.file("s", "data/who")); string(got) != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	restart := func(epoch uint64) {
		t.Helper()
		r.stopAgent()
		r.await("the last heartbeat", func() bool { return r.beat.Leaving })
		r.cfg.RunAsSubmitter = true
		r.startAgent()
		spec = following(spec, epoch)
		r.resync(protocol.Order{Replicas: []protocol.Replica{spec}})
		r.wantReplica("s", api.ReplicaReady, epoch)
	}
	r.cfg.RunAsSubmitter = false
	r.cfg.StopTasks = false
	r.startAgent()
	r.resync(protocol.Order{Replicas: []protocol.Replica{spec}})
	r.wantReplica("s", api.ReplicaReady, 1)
	wantNext("65534")

	restart(2)
	wantNext("hook 65534 nobody")
	spec = following(spec, 3)
	spec.Version = 2
	r.place(spec)
	r.wantReplica("s", api.ReplicaReady, 3)
	wantNext("52001")

	directory.Remove("ann")
	r.cfg.StopTasks = true
	restart(4)
	wantNext("hook 52001 ann")
}
