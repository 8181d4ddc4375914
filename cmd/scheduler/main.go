// Command scheduler is a Billet worker: it places a pool's work, or stands by to
// take over from the worker that does.
package main

import (
	"os"

	"github.com/billet-sched/billet/internal/daemon"
	"github.com/billet-sched/billet/internal/daemon/schedulercmd"
	"github.com/billet-sched/billet/internal/scheduler/gcpace"
)

func main() {
	gcpace.Start()
	os.Exit(daemon.Main(schedulercmd.New()))
}
