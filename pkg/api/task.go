package api

import (
	"fmt"
	"maps"
	"time"
)

// Task is a command that runs to an end on one host. A field left at zero takes its default.
type Task struct {
	// ID names the task in its pool, and is generated if left out. While the task is
	// retained, submitting the same task again adds nothing.
	//schema:word
	ID string `json:"id,omitempty"`
	// Command is the program and its arguments. No shell reads it; for one, write [sh, -c, "..."].
	// With an image it follows the entrypoint, and is by default the image's own.
	//schema:command
	Command []string `json:"command,omitempty"`
	// Env holds variables for the process. BILLET_*, CUDA_VISIBLE_DEVICES and TRACEPARENT are reserved.
	//schema:env
	Env map[string]string `json:"env,omitempty"`
	// Image is a container image to run in, such as registry.example/tools/go:1.26.
	Image string `json:"image,omitempty"`
	// Entrypoint replaces the image's entrypoint and its default command. [""] stands for none.
	Entrypoint []string `json:"entrypoint,omitempty"`
	// Mounts are paths of the host to show in the container, each as PATH or PATH:TO, with :ro to make it read-only.
	Mounts []string `json:"mounts,omitempty"`
	// Inputs are put in the working directory before the command starts.
	//schema:short-for-text
	Inputs []Input `json:"inputs,omitempty"`
	// Outputs are the files that the pool keeps, as paths or patterns beneath the working directory. A directory
	// stands for all that is in it. The task fails if one that is named without a wildcard is missing.
	Outputs []string `json:"outputs,omitempty"`
	// Workdir is a directory that the hosts already have, to run in. By default each attempt gets a new one.
	Workdir string `json:"workdir,omitempty"`
	// Stdin takes the standard input from a client that stays, as billet run sets it to. By default the input is empty.
	Stdin *Stdin `json:"stdin,omitempty"`
	// Context is the application that the task belongs to. By default each document is one.
	//schema:word
	Context string `json:"context,omitempty"`
	// Exclusivity says what may share the host. A context-exclusive task shares it only
	// with its own context, and an exclusive one runs alone. The default is shared.
	//schema:default=shared
	Exclusivity Exclusivity `json:"exclusivity,omitempty"`
	// Resources is what the task asks for: by default 1 cpu and nothing else.
	Resources Resources `json:"resources,omitempty"`
	// DedicatedCores gives the task whole cores that no other work may use. Its cpu must be a whole number.
	DedicatedCores bool `json:"dedicated_cores,omitempty"`
	// Require is what the host's labels must be, as in {gpu_model: [A10, T4]}.
	Require Selector `json:"require,omitempty"`
	// Tags are tags that the host must have.
	//schema:word
	Tags []string `json:"tags,omitempty"`
	// Zone is the zone to run in.
	//schema:group
	Zone string `json:"zone,omitempty"`
	// Pod is the pod to run in.
	//schema:group
	Pod string `json:"pod,omitempty"`
	// Cluster is the cluster to run in.
	//schema:group
	Cluster string `json:"cluster,omitempty"`
	// Avoid is where the task must not run. It overrides zone, pod and cluster.
	Avoid *Avoid `json:"avoid,omitempty"`
	// Planner is how to choose among the hosts that fit. By default it is the pool's.
	Planner Planner `json:"planner,omitempty"`
	// Queue is the path of a leaf queue, such as research/vision. If it is left out, the task
	// goes to the queue named default or, without that, to the only leaf open to the submitter.
	//schema:queue-path default=default
	Queue string `json:"queue,omitempty"`
	// Priority orders waiting tasks. Larger is more urgent, and the default is 0.
	//schema:range=-1000000000..1000000000
	Priority int `json:"priority,omitempty"`
	// Retries is how many further attempts are allowed. A non-zero exit, a timeout and
	// a lost host each use one up.
	//schema:range=0..1000000000
	Retries int `json:"retries,omitempty"`
	// RetryDelay is the pause before the first retry of a failed attempt, by default 1s. It
	// doubles with each further failure, up to a minute or to itself if that is longer.
	RetryDelay *Duration `json:"retry_delay,omitempty"`
	// LostAfter is how long an attempt is waited for once its host is lost. By default that is 30m
	// if no retry would replace it, and otherwise as long as it had run, from the host timeout to 10m.
	LostAfter *Duration `json:"lost_after,omitempty"`
	// Timeout is the limit for each attempt, such as 30m. By default there is none.
	Timeout Duration `json:"timeout,omitempty"`
	// After lists ids that must succeed first, from this document or already in the pool.
	//schema:word
	After []string `json:"after,omitempty"`
	// AfterFailure runs the task once those that it waits for have ended in any way.
	// Without it, the task is cancelled as soon as one of them does not succeed.
	AfterFailure bool `json:"after_failure,omitempty"`
	// Count makes an array of so many tasks, named ID.0, ID.1 and so on and told
	// their BILLET_INDEX. The id then stands for them all.
	//schema:range=1..1000000
	Count int `json:"count,omitempty"`
	// Gang names tasks of this document that start together or not at all.
	//schema:no-boolean
	Gang string `json:"gang,omitempty"`
	// Preemptible lets another queue stop the task to take back its guarantee. The task
	// then waits again, and has used no retry.
	Preemptible bool `json:"preemptible,omitempty"`
}

func (Task) fieldOptions() optionsByName {
	return optionsByName{
		"id":          {read: reads((*decoder).id)},
		"command":     commandOptions(),
		"entrypoint":  commandOptions(),
		"env":         envOptions(),
		"inputs":      inputsOptions(),
		"workdir":     {size: optionalTextSize},
		"image":       {size: optionalTextSize},
		"stdin":       stdinOptions(),
		"exclusivity": {equal: withDefault(Shared)},
		"resources":   {equal: compares(sameRequest)},
		"avoid":       {example: "{hosts: [h1], pods: [p2]}"},
		"queue":       {equal: withDefault(DefaultQueue)},
		"count":       {ifZero: "an array needs a task: use 1 or more, or remove the entry"},
		"gang":        {read: reads(readGang), budget: noBudget},
	}
}

// readGang refuses "gang: true", which would put every such task in a gang named true.
func readGang(d *decoder, t tree) string {
	gang := d.text(t)
	if gang == "true" || gang == "false" {
		d.fail(t, "write the gang's name, such as gang: train, on each of its entries")
	}
	return gang
}

// Request returns a copy of what the task asks for, with one core where it
// names no cpu. An explicit zero stays zero.
func (t Task) Request() Resources { return withDefaultCPU(t.Resources) }

func withDefaultCPU(r Resources) Resources {
	request := Resources{CPU: Core}
	maps.Copy(request, r)
	return request
}

func sameRequest(a, b Resources) bool { return sameAmounts(withDefaultCPU(a), withDefaultCPU(b)) }

// Equal reports whether t and u mean the same task. A default equals its
// explicit value, and among the lists only the order of the command and of the inputs matters.
// Stdin makes no difference.
func (t Task) Equal(u Task) bool { return taskFields.equal(valueAt(&t), valueAt(&u)) }

func (v *validator) task(t *Task, p Purpose) {
	if t.ID != "" {
		v.check("id", checkID("task id", t.ID))
	}
	v.refuse("command", len(t.Command) == 0 && t.Image == "" && p != ForPlan, "a task needs a command, such as [echo, hello]")
	v.command("command", t.Command)
	checkEntries(v, "env", t.Env, v.variable)
	v.container(t.Image, t.Entrypoint, t.Command, t.Mounts)
	v.taskFiles(t)
	v.stdin(t)
	if t.Context != "" {
		v.check("context", checkID("context", t.Context))
	}
	if t.Exclusivity != "" {
		v.check("exclusivity", checkChoice("exclusivity", t.Exclusivity, []Exclusivity{Shared, ContextExclusive, Exclusive}))
	}
	v.resources("resources", t.Resources, checkTaskGPU)
	if cpu, given := t.Resources[CPU]; t.DedicatedCores && given && (cpu == 0 || cpu%Core != 0) {
		v.failField("dedicated_cores", "a cpu of %s is not a number of cores: ask for 1, 2 or more", cpu.Text(CPU))
	}
	checkEntries(v, "require", t.Require, v.requirement)
	v.place(t.Zone, t.Pod, t.Cluster, t.Tags)
	v.avoid(t.Avoid)
	if t.Planner != "" {
		v.check("planner", checkPlanner(t.Planner))
	}
	if t.Queue != "" {
		v.check("queue", checkToken("queue", t.Queue, maxQueueDepth*(maxPoolBytes+1), "-_/", `ASCII letters, digits, "-", "_" and "/"`))
	}
	v.between("priority", t.Priority, -maxCount, maxCount)
	v.between("retries", t.Retries, 0, maxCount)
	v.wait("retry_delay", t.RetryDelay)
	v.wait("lost_after", t.LostAfter)
	if t.Timeout < 0 {
		v.failField("timeout", "%s is negative: omit timeout for no limit", t.Timeout)
	}
	v.checkItems("after", t.After, func(id string) error {
		if id == t.ID && id != "" {
			return fmt.Errorf("task %s cannot wait for itself: remove it from the list", quote(id))
		}
		return checkID("task id", id)
	})
	v.grouping(t)
	v.taskSize(t)
}

// maxWait bounds the times for which a task can ask the pool to wait.
const maxWait = Duration(365 * 24 * time.Hour)

func (v *validator) wait(field string, d *Duration) {
	if d != nil && (*d < 0 || *d > maxWait) {
		v.failField(field, "%s is out of range: use 0s to %s", *d, maxWait)
	}
}

func checkTaskGPU(q Quantity) error {
	switch {
	case q > maxGPUs*Device:
		return fmt.Errorf("%s devices are more than any host has: use at most %d", q.Text(GPU), maxGPUs)
	case q > Device && q%Device != 0:
		return fmt.Errorf("%s: ask for a share of one device, below 1, or for whole devices", q.Text(GPU))
	}
	return nil
}

// Exclusivity says what may share a host with a task.
type Exclusivity string

// The kinds of exclusivity.
const (
	// Shared tasks run beside any others, on hosts that no other context holds.
	Shared Exclusivity = "shared"
	// ContextExclusive tasks share a host only with tasks of their own context.
	ContextExclusive Exclusivity = "context-exclusive"
	// Exclusive tasks run alone.
	Exclusive Exclusivity = "exclusive"
)

// Planner names a way to choose among the hosts that can take a task.
type Planner string

// The planners.
const (
	// LeastTasks chooses the host that runs the fewest tasks.
	LeastTasks Planner = "least-tasks"
	// FirstFit chooses the least loaded cluster that stays within its thresholds.
	FirstFit Planner = "first-fit"
	// UserDispersing is FirstFit, but prefers clusters with few of the owner's tasks.
	UserDispersing Planner = "user-dispersing"
	// UserConcentrated is FirstFit, but prefers pods with many of the owner's tasks.
	UserConcentrated Planner = "user-concentrated"
	// Pack chooses the host where the task leaves the least room that likely work cannot use.
	Pack Planner = "pack"
)
