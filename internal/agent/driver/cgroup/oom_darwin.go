package cgroup

// oomCounter is never made, since no Tree opens without cgroups.
type oomCounter struct{}

func newOOMCounter(string) *oomCounter { return nil }
func (*oomCounter) total() uint64      { return 0 }
func (*oomCounter) close()             {}
