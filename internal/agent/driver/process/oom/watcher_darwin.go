package oom

// These are never reached, since no cgroup counts kills here.

type processHandle struct{}

func openHandle(int) processHandle { return processHandle{} }

func (processHandle) close() {}

func endStateOf(int, processHandle) endState { return notKilled }
