package api

// Host describes a machine that runs work. A field left at zero takes its default.
type Host struct {
	// ID names the host, and is unique in its pool or document.
	//schema:host required
	ID string `json:"id"`
	// Zone is the host's zone.
	//schema:group default=default
	Zone string `json:"zone,omitempty"`
	// Pod is the host's pod, within its zone.
	//schema:group default=default
	Pod string `json:"pod,omitempty"`
	// Cluster is the host's cluster, within its pod.
	//schema:group default=default
	Cluster string `json:"cluster,omitempty"`
	// Capacity is what the host offers.
	Capacity Resources `json:"capacity"`
	// Labels are what a task's require is matched against.
	Labels map[string]string `json:"labels,omitempty"`
	// Tags are what a task's tags are matched against.
	//schema:word
	Tags []string `json:"tags,omitempty"`
	// MaxTasks is the most tasks and replicas that run at once. By default there is no limit.
	//schema:range=1..1000000000
	MaxTasks int `json:"max_tasks,omitempty"`
	// MemoryThreshold is the measured memory use, from 20 to 100 percent, at
	// which the host takes no more work. The default is 90.
	//schema:range=20..100 default=90
	MemoryThreshold int `json:"memory_threshold,omitempty"`
	// Disabled means that the host takes no work.
	Disabled bool `json:"disabled,omitempty"`
	// Serves is set by a Go program that has joined the pool. Such a host takes the
	// replicas of these services, and nothing else.
	//schema:hidden
	Serves []string `json:"serves,omitempty"`
	// Features lists what the host's agent can do. A task goes only to a host that lists all it needs.
	//schema:hidden
	Features []string `json:"features,omitempty"`
	// Enforces lists what the host's agent enforces: separation, cpu, memory, processes, disk and gpus.
	//schema:hidden
	Enforces []string `json:"enforces,omitempty"`
	// CPUs counts the logical CPUs of a host that has dedicated cores.
	//schema:hidden
	CPUs int `json:"cpus,omitempty"`
	// CPUsPerCore is how many of those are dedicated to a task at a time.
	//schema:hidden
	CPUsPerCore int `json:"cpus_per_core,omitempty"`
	// KillGrace is the agent's time from SIGTERM to SIGKILL. Nil means that it did not say.
	//schema:hidden
	KillGrace *Duration `json:"kill_grace,omitempty"`
}

func (Host) fieldOptions() optionsByName {
	return optionsByName{
		"labels":           {read: textMapReader("a map such as {gpu_model: T4}")},
		"max_tasks":        {ifZero: "0 is ambiguous: omit max_tasks for no limit, or use disabled: true for no tasks"},
		"memory_threshold": {ifZero: "0 is out of range: use 20 to 100"},
		// Only an agent or a joined program gives these.
		"serves":        {hidden: true},
		"features":      {hidden: true},
		"enforces":      {hidden: true},
		"cpus":          {hidden: true},
		"cpus_per_core": {hidden: true},
		"kill_grace":    {hidden: true},
	}
}

// Validate applies the rules for a document's hosts to h. The error is a Faults.
func (h Host) Validate() error {
	v := validator{report: new(newReport(maxFaults))}
	v.host(&h)
	return v.err()
}

func (v *validator) host(h *Host) {
	v.check("id", CheckHostID(h.ID))
	v.place(h.Zone, h.Pod, h.Cluster, h.Tags)
	v.resources("capacity", h.Capacity, checkWholeGPUs)
	checkEntries(v, "labels", h.Labels, func(name, value string) {
		v.checkKey(name, checkWord("label name", name, "="))
		v.check(name, checkLabelValue(value))
	})
	v.optional("max_tasks", h.MaxTasks, 1, maxCount)
	v.optional("cpus", h.CPUs, 1, maxCount)
	v.optional("cpus_per_core", h.CPUsPerCore, 1, maxCount)
	v.optional("memory_threshold", h.MemoryThreshold, 20, 100)
	v.checkItems("serves", h.Serves, checkServiceName)
	v.hostSize(h)
}
