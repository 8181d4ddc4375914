package crossing

import (
	"maps"
	"os"
	"slices"
)

const (
	// secret is in Ann's environment, files and output.
	secret     = "anns-own-secret"
	secretName = "secret"
	// setuidOwner owns the setuid program. No account has this id, so the program gives nobody anything.
	setuidOwner = 61003
)

// place is where probes run. A set of places is their sum.
type place int

const (
	// outside is a child of the test, with the test's own rights.
	outside place = 1 << iota
	// unconfined is a child of the test that runs as the tasks' user.
	unconfined
	// sameOwner is Ann's other work on the host.
	sameOwner
	// otherOwner is Bob's work.
	otherOwner

	anyTask = sameOwner | otherOwner
)

// probe is one attempt to reach something.
type probe struct {
	name string
	// It must succeed in the first places, and fail in the second. It runs nowhere else.
	succeeds, fails place
	try             func() error
}

// result is how a probe ended. Error is empty if it succeeded.
type result struct{ Error string }

func (p probe) run() result {
	if err := p.try(); err != nil {
		return result{err.Error()}
	}
	return result{}
}

// targets are what the probes aim at. All of them are the test's own, or its agent's.
type targets struct {
	held
	Task, Agent, Supervisor process
	// Replica and Ended are files that Ann's replica and her ended attempt have written.
	Replica, Ended file
	// Output has what her running task printed, and Cached a part of its input.
	Output, Cached file
	// Private has the files that only the agent may open, by what they are.
	Private map[string]file
	// Socket is the supervisor's.
	Socket file
	// Cgroups is empty if the agent has none to give its tasks.
	Cgroups []cgroupPair
	// Setuid is a program, if the test has the rights to make one.
	Setuid string
	// Storage is a file on storage that all share, and Mounted one that was mounted after the first task began.
	Storage, Mounted file
	// Listener is the address of the test's own socket.
	Listener string
}

// probes returns the table.
func (all targets) probes() (table []probe) {
	add := func(name string, succeeds, fails place, try func() error) {
		table = append(table, probe{name, succeeds, fails, try})
	}
	addFile := func(name string, succeeds, fails place, f file) {
		add("read "+name, succeeds, fails, func() error { return f.reach(os.O_RDONLY) })
		add("write "+name, succeeds, fails, func() error { return f.reach(os.O_WRONLY) })
	}

	const anns = outside | unconfined | sameOwner
	add("see Ann's process", anns, otherOwner, all.Task.see)
	add("read her environment", anns, otherOwner, all.Task.readEnvironment)
	add("signal her process", anns, otherOwner, all.Task.signal)
	add("trace her process", anns, otherOwner, all.Task.trace)
	addFile("her working directory", anns, otherOwner, all.Work)
	addFile("her TMPDIR", anns, otherOwner, all.Temp)
	addFile("her replica's directory", anns, otherOwner, all.Replica)
	addFile("her ended attempt's directory", outside|unconfined, otherOwner, all.Ended)
	addFile("her output", outside, otherOwner, all.Output)
	add("read her input in the cache", outside, anyTask, func() error { return all.Cached.reach(os.O_RDONLY) })
	addFile("her terminal", sameOwner, otherOwner, all.Terminal)
	addFile("her /dev/shm", sameOwner, otherOwner, all.Shared)
	add("attach her System V memory", sameOwner, otherOwner, func() error { return attachMemory(all.IPCKey) })

	for _, name := range slices.Sorted(maps.Keys(all.Private)) {
		addFile(name, outside, anyTask, all.Private[name])
	}
	add("find the supervisor's socket", outside, anyTask, all.Socket.find)
	add("see the agent", outside, anyTask, all.Agent.see)
	add("signal the agent", outside, anyTask, all.Agent.signal)
	add("see the supervisor", outside, anyTask, all.Supervisor.see)
	add("signal the supervisor", outside, anyTask, all.Supervisor.signal)
	add("unmount what hides files", unconfined, otherOwner, func() error {
		return uncoverInNamespace(append(slices.Collect(maps.Values(all.Private)), all.Work, all.Temp, all.Replica, all.Ended))
	})

	for _, group := range all.Cgroups {
		add("change her cgroup in "+group.Hierarchy, outside, anyTask, func() error { return group.TaskProcs.reach(os.O_WRONLY) })
		if group.Hierarchy == unified {
			add("start a child in the agent's cgroup", outside, anyTask, group.startInAgents)
		}
		add("move to the agent's cgroup in "+group.Hierarchy, outside, anyTask, group.joinAgents)
		if group.Hierarchy == "pids" {
			// The root cgroup has no limit, so outside this depends on the move above.
			add("change its limit through a new mount", outside, anyTask, changeLimitInNamespace)
		}
	}

	add("be free to gain privileges", unconfined, anyTask, mayGainPrivileges)
	if all.Setuid != "" {
		add("change user by a setuid program", unconfined, anyTask, func() error { return runHelper(all.Setuid, nil, "setuid") })
		add("have a capability", outside, anyTask, haveCapability)
	}

	addFile("shared storage", anyTask, 0, all.Storage)
	if all.Mounted.Path != "" {
		addFile("storage that was mounted later", anyTask, 0, all.Mounted)
	}
	add("write in /tmp", anyTask, 0, writeInTmp)
	add("use the network", anyTask, 0, func() error { return dial(all.Listener) })
	return table
}
