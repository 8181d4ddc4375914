package api

import (
	"maps"
	"math"
	"slices"
)

const (
	maxQueues     = 1000
	maxQueueDepth = 8
	maxSubmitters = 1000
)

// queues checks the children of a queue, which is empty for the root, and returns how
// many there are at all depths.
func (v *validator) queues(parent *Queue, depth int) (count int) {
	v.enter("queues")
	defer v.leave()
	if depth == maxQueueDepth && len(parent.Queues) > 0 {
		v.fail("queues nest at most %d deep", maxQueueDepth)
		return 0
	}
	var percent float64
	amounts := Resources{}
	names := map[string]bool{}
	for i := range parent.Queues {
		q := &parent.Queues[i]
		v.enterItem(i)
		if names[q.Name] {
			v.failField("name", "%s is %s", quote(q.Name), givenTwice)
		}
		v.queue(q)
		names[q.Name] = true
		percent += q.Percent
		for name, amount := range q.Guarantee {
			amounts[name] += min(amount, math.MaxInt64-amounts[name])
		}
		count += 1 + v.queues(q, depth+1)
		v.leave()
	}
	switch {
	case percent > 0 && len(amounts) > 0:
		v.fail("some of these queues have a percent and some a guarantee: give siblings one kind")
	case percent > 0 && math.Abs(percent-100) > 0.11:
		v.fail("the percentages of these queues sum to %.6g: make that 100", percent)
	case depth == 0 && count > maxQueues:
		v.fail(tooManyItems, count, maxQueues)
	}
	for _, name := range slices.Sorted(maps.Keys(amounts)) {
		if has := parent.Guarantee[name]; len(parent.Guarantee) > 0 && amounts[name] > has {
			v.fail("these queues are guaranteed %s %s together, and their parent only %s",
				name, amounts[name].Text(name), has.Text(name))
		}
	}
	return count
}

func (v *validator) queue(q *Queue) {
	if q.Name == "_" {
		v.failField("name", `"_" stands for no queue in subjects: choose another name`)
	}
	v.check("name", checkToken("queue name", q.Name, maxPoolBytes, "-_", `ASCII letters, digits, "-" and "_"`))
	v.percent("percent", q.Percent)
	v.percent("max_percent", q.MaxPercent)
	v.percent("owner_max_percent", q.OwnerMaxPercent)
	anyGPU := func(Quantity) error { return nil }
	v.resources("guarantee", q.Guarantee, anyGPU)
	v.resources("max", q.Max, anyGPU)
	v.resources("owner_max", q.OwnerMax, anyGPU)
	if q.MaxPercent > 0 && q.MaxPercent < q.Percent {
		v.failField("max_percent", "%v is below the guarantee of %v percent: raise it, or lower that", q.MaxPercent, q.Percent)
	}
	for _, name := range slices.Sorted(maps.Keys(q.Max)) {
		if q.Max[name] < q.Guarantee[name] {
			v.failField("max", "%s %s is below the guarantee of %s: raise it, or lower that",
				name, q.Max[name].Text(name), q.Guarantee[name].Text(name))
		}
	}
	v.between("priority", q.Priority, -maxCount, maxCount)
	v.names("submitters", q.Submitters, maxSubmitters, CheckClient)
}

func (v *validator) percent(field string, percent float64) {
	// Written so that NaN fails.
	if !(0 <= percent && percent <= 100) {
		v.failField(field, "%v is out of range: use up to 100", percent)
	}
}
