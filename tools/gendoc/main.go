// Command gendoc writes what is derived from the programs' commands: the reference, the
// man pages and the shell completions.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli"
	"github.com/billet-sched/billet/internal/daemon/agentcmd"
	"github.com/billet-sched/billet/internal/daemon/schedulercmd"
)

//go:generate go run . reference ../../docs/reference.md

func main() {
	err := errors.New("usage: gendoc reference FILE | gendoc share DIR")
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "reference":
		err = os.WriteFile(args[1], []byte(reference(programs())), 0o644)
	case len(args) == 2 && args[0] == "share":
		err = writeShare(args[1])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "gendoc:", err)
		os.Exit(1)
	}
}

func programs() []*cobra.Command {
	all := []*cobra.Command{cli.New(), schedulercmd.New(), agentcmd.New()}
	for _, program := range all {
		program.InitDefaultVersionFlag()
	}
	return all
}

// writeShare fills dir as /usr/local/share is laid out.
func writeShare(dir string) error {
	man := filepath.Join(dir, "man", "man1")
	bash := filepath.Join(dir, "bash-completion", "completions")
	zsh := filepath.Join(dir, "zsh", "site-functions")
	fish := filepath.Join(dir, "fish", "vendor_completions.d")
	var faults []error
	for _, dir := range []string{man, bash, zsh, fish} {
		faults = append(faults, os.MkdirAll(dir, 0o755))
	}
	for _, program := range programs() {
		name := program.Name()
		faults = append(faults,
			program.GenBashCompletionFileV2(filepath.Join(bash, name), true),
			program.GenZshCompletionFile(filepath.Join(zsh, "_"+name)),
			program.GenFishCompletionFile(filepath.Join(fish, name+".fish"), true),
		)
	}
	all := programs()
	for _, cmd := range descendants(all) {
		faults = append(faults, os.WriteFile(filepath.Join(man, dashed(cmd)+".1"), []byte(manPage(cmd, all)), 0o644))
	}
	return errors.Join(faults...)
}
