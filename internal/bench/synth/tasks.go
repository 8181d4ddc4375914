// Package synth makes up pools and work for benchmarks and tests. Equal seeds give equal results.
package synth

import (
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/billet-sched/billet/pkg/api"
)

func oneOf[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

// Host returns the i-th host of a mixed pool: three zones, 27 sizes, and some tags, labels and limits.
func Host(r *rand.Rand, i int) api.Host {
	return api.Host{
		ID:       fmt.Sprintf("h%05d", i),
		Zone:     oneOf(r, "a", "b", "c"),
		MaxTasks: oneOf(r, 0, 0, 6),
		Tags:     oneOf(r, nil, []string{"ssd"}),
		Labels:   map[string]string{"name": strconv.Itoa(i), "model": oneOf(r, "T4", "A10", "V100")},
		Capacity: api.Resources{
			api.CPU:    oneOf[api.Quantity](r, 8, 32, 96) * api.Core,
			api.Memory: oneOf[api.Quantity](r, 32, 128, 512) << 30,
			api.GPU:    oneOf[api.Quantity](r, 0, 2, 8) * api.Device,
			oneOf(r, "seat", "disk", "fpga", "port", "nic"): 4,
		},
	}
}

// ClusteredHost is Host in two zones, pods of ten clusters and clusters of 25 hosts. It has 8 GPUs or none.
func ClusteredHost(r *rand.Rand, i int, gpus bool) api.Host {
	h := Host(r, i)
	h.Zone = fmt.Sprint("z", i/250%2)
	h.Pod = fmt.Sprint("p", i/250)
	h.Cluster = fmt.Sprint("c", i/25)
	h.MaxTasks = 0
	h.Capacity[api.GPU] = 0
	if gpus {
		h.Capacity[api.GPU] = 8 * api.Device
	}
	return h
}

// GPUClusters gives GPUs to all the hosts of every fourth cluster.
func GPUClusters(host int) bool { return host/25%4 == 0 }

// GPUsEverywhere gives GPUs to a fifth of the hosts of every cluster.
func GPUsEverywhere(host int) bool { return host%5 == 0 }

// Task returns a task that asks for up to 8 cores, 39 GiB and 2 GPUs, and nothing else.
func Task(r *rand.Rand, i int) api.Task {
	return api.Task{ID: strconv.Itoa(i), Context: oneOf(r, "x", "y", "z"), Resources: api.Resources{
		api.CPU:    api.Quantity(1+r.IntN(16)) * 500,
		api.Memory: api.Quantity(r.IntN(40)) << 30,
		api.GPU:    oneOf[api.Quantity](r, 0, 0, 250, 470, 810, 1000, 2000),
	}}
}

// ClusteredTask is Task, except that only one in eight may ask for GPUs.
func ClusteredTask(r *rand.Rand, i int) api.Task {
	t := Task(r, i)
	if i%8 > 0 {
		delete(t.Resources, api.GPU)
	}
	return t
}
