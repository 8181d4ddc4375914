// Command billet submits work to a Billet pool, follows it and explains it.
package main

import (
	"os"

	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/cli"
)

func main() {
	// billet dev runs an agent, which starts this binary again as its supervisor. Otherwise this returns at once.
	supervisor.Main()
	os.Exit(cli.Main(os.Args[1:]))
}
