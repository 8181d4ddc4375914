package supervisor

// These are never reached, since no cgroup counts kills here.

type processHandle struct{}

func openHandle(int) processHandle { return processHandle{} }

func (processHandle) close() {}

func fateOf(int, processHandle) fate { return spared }
