// Command billet submits work to a Billet pool, follows it and explains it.
package main

import (
	"os"

	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/cli"
)

func main() {
	supervisor.Main()
	os.Exit(cli.Main(os.Args[1:]))
}
