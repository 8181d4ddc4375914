package proc

import "golang.org/x/sys/unix"

// Inspect describes a process, if it exists.
func Inspect(pid int) (Info, bool) {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return Info{}, false
	}
	return describe(info), true
}

// All lists the ids of the host's processes.
func All() (pids []int) {
	infos, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for i := range infos {
		pids = append(pids, int(infos[i].Proc.P_pid))
	}
	return pids
}

// Environment returns the arguments and variables that a process was started with, each ended by a zero byte.
func Environment(pid int) ([]byte, error) { return unix.SysctlRaw("kern.procargs2", pid) }

// Members describes the processes of a process group.
func Members(group int) []Info {
	infos, _ := unix.SysctlKinfoProcSlice("kern.proc.pgrp", group)
	found := make([]Info, len(infos))
	for i := range infos {
		found[i] = describe(&infos[i])
	}
	return found
}

func describe(info *unix.KinfoProc) Info {
	// These are SZOMB and P_EXEC in sys/proc.h.
	const zombie, calledExec = 5, 0x4000
	pid := int(info.Proc.P_pid)
	session, _ := unix.Getsid(pid)
	return Info{
		PID:     pid,
		Parent:  int(info.Eproc.Ppid),
		Name:    unix.ByteSliceToString(info.Proc.P_comm[:]),
		Group:   int(info.Eproc.Pgid),
		Session: session,
		Birth:   uint64(info.Proc.P_starttime.Nano()),
		Zombie:  info.Proc.P_stat == zombie,
		Forked:  info.Proc.P_flag&calledExec == 0,
	}
}
