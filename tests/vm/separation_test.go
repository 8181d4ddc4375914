//go:build linux && amd64 && !race

package vm

import (
	"strconv"
	"testing"

	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/crossing"
	"github.com/billet-sched/billet/tests/expect"
)

func TestMain(m *testing.M) {
	crossing.Main()
	m.Run()
}

// checkSeparation tries to cross between owners under the packaged agent.
func checkSeparation(t *testing.T) {
	host := crossingHost(t, "/var/lib/billet-agent", "/etc/billet/host.creds")
	host.Restart = func() { sh(t, "systemctl restart billet-agent") }
	crossing.Check(t, host)
}

// checkUnprivilegedSeparation has an agent whose tasks own their cgroups' files. Before version 254,
// systemd gives such an agent cgroups only in a unit that kills its tasks, so it is not restarted.
func checkUnprivilegedSeparation(t *testing.T) {
	const dataDir, credentials = "/var/lib/unprivileged", "/etc/unprivileged/host.creds"
	sh(t, `mkdir -p "$1" /etc/unprivileged; cp secure/hosts/h2.creds "$2"; chown billet-task "$1" "$2"`, dataDir, credentials)
	reconfigure(t, "User=billet-task\nKillMode=control-group\nExecStart=\n"+
		"ExecStart=/usr/bin/runtime-agent --data-dir "+dataDir+" --creds "+credentials)
	crossing.Check(t, crossingHost(t, dataDir, credentials))
}

func crossingHost(t *testing.T, dataDir, credentials string) crossing.Host {
	connect := func(name string) *client.Client {
		c, err := client.Connect(t.Context(), client.Config{Access: bus.Access{Creds: "secure/clients/" + name + ".creds", Alone: true}})
		expect.NoError(t, err)
		t.Cleanup(c.Close)
		return c
	}
	const storage = "/storage"
	sh(t, `mkdir -p "$1"`, storage)
	return crossing.Host{
		Ann: connect("ann"), Bob: connect("bob"),
		DataDir: dataDir, Credentials: credentials, Storage: storage, Limits: true,
		AgentPID: func() int {
			pid, err := strconv.Atoi(agentPID(t))
			expect.NoError(t, err)
			return pid
		},
	}
}
