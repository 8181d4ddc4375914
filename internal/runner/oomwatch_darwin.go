package runner

// These are never reached, since no cgroup counts kills here.

func measureGroups(map[int]bool) map[int]processSize { return nil }

func deadOrKilled(int) bool { return false }
