// Command billet submits work to a Billet pool, follows it and explains it.
package main

import (
	"os"

	"github.com/billet-sched/billet/internal/cli"
	"github.com/billet-sched/billet/internal/runner"
)

func main() {
	runner.Main()
	os.Exit(cli.Main(os.Args[1:]))
}
