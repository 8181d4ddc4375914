package cli

import (
	"github.com/billet-sched/billet/internal/cli/cmdline"
)

// foreignCommands maps other tools' names for commands to Billet's.
var foreignCommands = map[string]string{
	"ls": "tasks", "list": "tasks", "ps": "tasks", "jobs": "tasks", "squeue": "tasks",
	"nodes": "hosts", "node": "hosts", "sinfo": "hosts",
	"kill": "cancel", "stop": "cancel", "scancel": "cancel", "rm": "delete",
	"apply": "submit", "create": "submit", "sbatch": "submit", "srun": "run",
	"show": "status", "describe": "status", "inspect": "status", "explain": "why", "tail": "logs",
	"events": "watch events", "config": "settings", "undrain": "drain --undo", "version": "--version",
}

// slurmFlags has the flags that do the job of Slurm's.
var slurmFlags = map[string]string{
	"gres": "gpu", "cpus-per-task": "cpu", "job-name": "id", "export": "env", "partition": "queue",
	"constraint": "require", "exclude": "avoid-host", "exclusive": "exclusivity", "requeue": "retries",
	"pty": "tty",
}

func suggester() cmdline.Suggester {
	return cmdline.Suggester{Commands: foreignCommands, SlurmFlags: slurmFlags}
}
