// Command runtime-agent offers one machine to a Billet pool and runs the tasks
// and replicas that the pool places on it.
package main

import (
	"os"

	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/daemon"
	"github.com/billet-sched/billet/internal/daemon/agentcmd"
)

func main() {
	// The agent starts this binary again as its supervisor. Otherwise this returns at once.
	supervisor.Main()
	os.Exit(daemon.Main(agentcmd.New()))
}
