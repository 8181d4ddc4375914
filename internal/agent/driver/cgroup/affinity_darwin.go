package cgroup

import (
	"errors"

	"github.com/billet-sched/billet/internal/agent/machine/cores"
)

func setAffinity([]int, cores.Set, bool) error { return errors.ErrUnsupported }
