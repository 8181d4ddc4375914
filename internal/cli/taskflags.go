package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/text/bytesize"
	"github.com/billet-sched/billet/pkg/api"
)

// taskFlags describes one task on a command line.
type taskFlags struct {
	task                     api.Task
	avoid                    api.Avoid
	cpu, memory, gpu, disk   string
	timeout                  string
	retryDelay, lostAfter    string
	resources, env, requires []string
	inputs                   []string
}

func (f *taskFlags) register(cmd *cobra.Command) {
	set := cmd.Flags()
	t := &f.task
	set.SortFlags = false
	set.StringVar(&t.ID, "id", "", "the task's `id` (default a random one)")
	set.StringVar(&f.cpu, "cpu", "", "`cores` to ask for, such as 2 or 500m (default 1)")
	set.BoolVar(&t.DedicatedCores, "dedicated-cores", false, "give the task whole cores that no other work may use")
	set.StringVar(&f.memory, "memory", "", "`size` of memory to ask for, such as 4Gi")
	set.StringVar(&f.gpu, "gpu", "", "whole `devices`, or a share of one such as 0.5")
	set.StringVar(&f.disk, "disk", "", "`size` of the files that it may write to its directory and its TMPDIR, such as 20Gi")
	set.StringArrayVar(&f.resources, "resource", nil, "any other resource, as `NAME=AMOUNT`; repeat for more")
	set.StringArrayVar(&f.env, "env", nil, "a variable, as `NAME=VALUE`, or NAME for its value here; repeat for more")
	f.registerFiles(cmd)
	set.StringVar(&t.Image, "image", "", "`name` of a container image to run in")
	set.StringArrayVar(&t.Entrypoint, "entrypoint", nil, "a `program` in place of the image's entrypoint, or \"\" for none")
	set.StringArrayVar(&t.Mounts, "mount", nil, "a path of the host to show in the container, as `PATH[:TO][:ro]`; repeat for more")
	set.StringVar(&t.Context, "context", "", "`name` of the application that the task belongs to")
	set.StringVar((*string)(&t.Exclusivity), "exclusivity", "", "`kind` of sharing: shared (default), context-exclusive or exclusive")
	set.StringArrayVar(&f.requires, "require", nil, "a host label and its acceptable values, as `NAME=V[,V]`; repeat for more")
	set.StringSliceVar(&t.Tags, "tag", nil, "a `tag` that the host must have; repeat for more")
	set.StringVar(&t.Zone, "zone", "", "`name` of the zone to run in")
	set.StringVar(&t.Pod, "pod", "", "`name` of the pod to run in")
	set.StringVar(&t.Cluster, "cluster", "", "`name` of the cluster to run in")
	set.StringSliceVar(&f.avoid.Zones, "avoid-zone", nil, "`name` of a zone to stay out of; repeat for more")
	set.StringSliceVar(&f.avoid.Pods, "avoid-pod", nil, "`name` of a pod to stay out of; repeat for more")
	set.StringSliceVar(&f.avoid.Clusters, "avoid-cluster", nil, "`name` of a cluster to stay out of; repeat for more")
	set.StringSliceVar(&f.avoid.Hosts, "avoid-host", nil, "`id` of a host to stay off; repeat for more")
	set.StringVar((*string)(&t.Planner), "planner", "",
		"`name` of the way to choose among hosts: least-tasks, first-fit, user-dispersing, user-concentrated or pack (default the pool's)")
	set.StringVar(&t.Queue, "queue", "", "`path` of the queue to wait in, such as research/vision")
	set.BoolVar(&t.Preemptible, "preemptible", false, "let another queue stop the task to take back its guarantee; it then runs again")
	set.IntVar(&t.Priority, "priority", 0, "`rank` among waiting tasks; larger is more urgent")
	set.IntVar(&t.Retries, "retries", 0, "further `attempts` allowed after a failure")
	set.StringVar(&f.retryDelay, "retry-delay", "",
		"`time` before the first retry; it doubles with each failure, up to a minute (default 1s)")
	set.StringVar(&f.lostAfter, "lost-after", "",
		"`time` to wait for an attempt whose host is lost (default 30m, or at most 10m if a retry would replace it)")
	set.StringVar(&f.timeout, "timeout", "", "`time` limit for each attempt, such as 30m")
	cmdline.CompleteFlag(cmd, "exclusivity", cmdline.CompleteWords(exclusivities...))
	cmdline.CompleteFlag(cmd, "planner", cmdline.CompleteWords(api.Planners()...))
}

// document returns the task as a document, or every fault in the flags.
func (f *taskFlags) document(command []string) (api.Document, error) {
	var faults flagFaults
	task := f.task
	task.Command = command
	task.Resources = f.parseResources(&faults)
	task.Exclusivity = chooseFlag(&faults, "exclusivity", task.Exclusivity, exclusivities)
	task.Planner = chooseFlag(&faults, "planner", task.Planner, api.Planners())
	task.Env = f.parseEnv(&faults)
	task.Inputs = f.parseInputs()
	task.Require = f.parseRequirements(&faults)
	if a := f.avoid; len(a.Zones)+len(a.Pods)+len(a.Clusters)+len(a.Hosts) > 0 {
		task.Avoid = &a
	}
	if f.timeout != "" {
		faults.check("timeout", task.Timeout.UnmarshalText([]byte(f.timeout)))
	}
	task.RetryDelay = optionalDuration(&faults, "retry-delay", f.retryDelay)
	task.LostAfter = optionalDuration(&faults, "lost-after", f.lostAfter)
	doc := api.Document{Tasks: []api.Task{task}}
	faults.checkFields(doc.Validate(api.ForSubmit))
	return doc, errors.Join(faults...)
}

// optionalDuration returns nil for a flag that was not given.
func optionalDuration(faults *flagFaults, flag, text string) *api.Duration {
	if text == "" {
		return nil
	}
	d := new(api.Duration)
	faults.check(flag, d.UnmarshalText([]byte(text)))
	return d
}

func (f *taskFlags) parseResources(faults *flagFaults) api.Resources {
	resources, err := api.ParseResources(strings.Join(f.resources, ","))
	faults.check("resource", err)
	if err != nil {
		resources = api.Resources{}
	}
	for _, flag := range [][2]string{{api.CPU, f.cpu}, {api.Memory, f.memory}, {api.GPU, f.gpu}, {api.Disk, f.disk}} {
		name := flag[0]
		text := flag[1]
		if text == "" {
			continue
		}
		if _, twice := resources[name]; twice {
			faults.check(name, errors.New("--resource gives it too: keep one"))
		}
		resources[name], err = api.ParseQuantity(name, text)
		if name == api.Disk && bytesize.TooSmall(int64(resources[name])) {
			err = fmt.Errorf("%s is below 1Mi: give a size with its unit, such as 20Gi", text)
		}
		faults.check(name, err)
	}
	return resources
}

func (f *taskFlags) parseEnv(faults *flagFaults) map[string]string {
	env := map[string]string{}
	for _, pair := range f.env {
		name, value, found := strings.Cut(pair, "=")
		if !found {
			value, found = os.LookupEnv(name)
			if !found {
				faults.check("env", fmt.Errorf("%q is not set here: write NAME=VALUE", name))
				continue
			}
		}
		env[name] = value
	}
	return env
}

func (f *taskFlags) parseRequirements(faults *flagFaults) api.Selector {
	selector := api.Selector{}
	for _, pair := range f.requires {
		label, values, valued := cutLabel(pair)
		switch _, twice := selector[label]; {
		case !valued || strings.ContainsAny(label, "!<>"):
			faults.check("require", fmt.Errorf("%q: write NAME=VALUE[,VALUE]; negation and comparisons need a document", pair))
		case twice:
			faults.check("require", fmt.Errorf("%q is given twice: list its values between commas", label))
		default:
			selector[label] = api.Requirement{In: values}
		}
	}
	return selector
}
