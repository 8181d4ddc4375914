package placement

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// workload is a pool, and tasks that ask for a quarter more than it has of one resource.
type workload struct {
	hosts    []api.Host
	tasks    []api.Task
	resource string
}

// family is a kind of workload. The seed decides its hosts and its shapes of task.
type family struct {
	name                      string
	shapes                    int
	gpus, roomy               bool
	multi, plain, constrained float64 // the parts of the shapes that have several GPUs, none, and a constraint
}

var families = []family{
	{name: "shares", shapes: 60, gpus: true, multi: 0.02, plain: 0.15},
	{name: "roomy", shapes: 80, gpus: true, roomy: true, multi: 0.02, plain: 0.15},
	{name: "training", shapes: 60, gpus: true, multi: 0.2, plain: 0.15},
	{name: "choosy", shapes: 150, gpus: true, multi: 0.03, plain: 0.15, constrained: 0.4},
	{name: "diverse", shapes: 3000, gpus: true, multi: 0.05, plain: 0.2, constrained: 0.1},
	{name: "cpu", shapes: 60, plain: 1},
}

func (f family) generate(seed uint64, hosts int) workload {
	r := rand.New(rand.NewPCG(seed, 7))
	w := workload{resource: api.CPU}
	if f.gpus {
		w.resource = api.GPU
	}
	kinds := make([]api.Resources, 6)
	for i := range kinds {
		size := oneOf[api.Quantity](r, 2, 4, 8, 8)
		cores := size * oneOf[api.Quantity](r, 6, 8, 12, 16, 24, 32)
		kinds[i] = api.Resources{api.CPU: cores * api.Core, api.Memory: cores * oneOf[api.Quantity](r, 3, 4, 6, 8) << 30}
		if f.gpus {
			kinds[i][api.GPU] = size * api.Device
		}
	}
	var pool fleet.Amounts
	for i := range hosts {
		kind := min(r.IntN(len(kinds)), r.IntN(len(kinds)))
		w.hosts = append(w.hosts, api.Host{ID: fmt.Sprintf("h%05d", i), Capacity: kinds[kind], Labels: map[string]string{"kind": strconv.Itoa(kind)}})
		pool = pool.Plus(fleet.AmountsOf(kinds[kind]))
	}

	shapes := make([]api.Task, f.shapes)
	for i := range shapes {
		shapes[i] = f.shape(r, len(kinds))
	}
	var drawn []int
	var asked fleet.Amounts
	for asked.Of(w.resource) < pool.Of(w.resource)*5/4 {
		// A few shapes are common and most are rare.
		i := int(float64(len(shapes)) * math.Pow(r.Float64(), 2.5))
		drawn, asked = append(drawn, i), asked.Plus(fleet.AmountsOf(shapes[i].Resources))
	}
	// The other resources are made nearly as tight as the one that is measured.
	for _, name := range []string{api.CPU, api.Memory} {
		if name != w.resource {
			scale := (0.65 + 0.3*r.Float64()) * 1.25 * float64(pool.Of(name)) / float64(asked.Of(name))
			if f.roomy {
				scale *= 0.75
			}
			for _, s := range shapes {
				s.Resources[name] = api.Quantity(float64(s.Resources[name]) * scale)
			}
		}
	}
	for n, i := range drawn {
		task := shapes[i]
		task.ID, task.Context = strconv.Itoa(n), "c"
		w.tasks = append(w.tasks, task)
	}
	return w
}

func (f family) shape(r *rand.Rand, kinds int) api.Task {
	var gpu api.Quantity
	switch p := r.Float64(); {
	case p < f.plain:
	case p < f.plain+f.multi:
		gpu = oneOf[api.Quantity](r, 2, 2, 4, 8) * api.Device
	case r.IntN(2) == 0:
		gpu = api.Device
	default:
		gpu = api.Quantity(5+r.IntN(86)) * 10
	}
	cores := 8 * math.Exp(0.5*r.NormFloat64()) * float64(gpu+300) / 1300
	if gpu == 0 {
		cores = min(8*math.Exp(0.9*r.NormFloat64()), 60)
	}
	t := api.Task{Resources: api.Resources{
		api.GPU: gpu, api.CPU: api.Quantity(cores * 1000), api.Memory: api.Quantity(cores * math.Exp(0.5*r.NormFloat64()) * (4 << 30)),
	}}
	if r.Float64() < f.constrained {
		t.Require = api.Selector{"kind": {In: []string{strconv.Itoa(r.IntN(kinds)), strconv.Itoa(r.IntN(kinds))}[:1+r.IntN(2)]}}
	}
	return t
}

// bestFit is a planner that Billet does not have: the host with the least left, as parts of the largest.
const bestFit api.Planner = "best-fit"

func tightest(x *Index, d *Demand) (Choice, bool) {
	var best *fleet.Host
	least := math.Inf(1)
	for _, h := range x.Hosts() {
		if left := float64(h.Free(api.CPU))/256e3 + float64(h.Free(api.GPU))/8e3; left < least && Fits(h, d) {
			best, least = h, left
		}
	}
	if best == nil {
		return Choice{}, false
	}
	return Choice{Host: best, GPUs: best.DevicesFor(d.Need.GPU)}, true
}

// offerTo observes a task, and places it if it fits.
func offerTo(x *Index, t api.Task, planner api.Planner) (choice Choice, ok bool) {
	t.Planner = planner
	x.Observe(&t)
	d := x.Demand(t, History{})
	if planner == bestFit {
		choice, ok = tightest(x, d)
	} else {
		choice, ok = x.Select(d)
	}
	if ok {
		d.GPUs = choice.GPUs
		x.Take(choice.Host, d.Claim)
	}
	return choice, ok
}

func indexOf(hosts ...api.Host) *Index {
	x := NewIndex()
	for _, spec := range hosts {
		x.Update(fleet.NewHost(spec))
	}
	return x
}

// allocated returns the percentage in use when all that the pool has has been asked for, and at the end.
func (w workload) allocated(planner api.Planner) (atFull, atEnd float64) {
	x := indexOf(w.hosts...)
	var capacity, asked, placed api.Quantity
	for _, h := range w.hosts {
		capacity += h.Capacity[w.resource]
	}
	for _, t := range w.tasks {
		if _, ok := offerTo(x, t, planner); ok {
			placed += t.Resources[w.resource]
		}
		atEnd = 100 * float64(placed) / float64(capacity)
		if asked += t.Resources[w.resource]; asked <= capacity {
			atFull = atEnd
		}
	}
	return atFull, atEnd
}
