package solver

// In a large pool, construct mostly waits for memory, one read after another. Go has no prefetch
// instruction, so these loops read what it is about to need, with nothing in between, and the processor
// fetches it all at once. They change only state.prefetched, which keeps the compiler from dropping them.
//
// Without them, BenchmarkFresh at 600,000 replicas takes about 10% more processor time on a busy machine.

// prefetchBatch is how many slots or hosts are read together.
const prefetchBatch = 32

// prefetchSlots reads the partitions and services of some slots. Each loop follows one more pointer.
func (s *state) prefetchSlots(slots []int32) {
	var sum int64
	for _, r := range slots {
		sum += int64(s.slots[r].part)
	}
	for _, r := range slots {
		p := s.slots[r].part
		sum += int64(s.parts[p].service) + s.sizes[int(p)*s.width] + int64(len(s.homes[p]))
	}
	for _, r := range slots {
		i := s.parts[s.slots[r].part].service
		sum += int64(s.services[i].usableDomains + s.services[i].copies())
		sum += int64(s.perService[i].size + s.counts.services[i].all.fewest)
	}
	s.prefetched += sum
}

// prefetchCounts reads a service's counts on the hosts that its partition is about to be tried on.
func (s *state) prefetchCounts(p int32, hosts []int32) {
	c := &s.perService[s.parts[p].service]
	if c.table == nil {
		return
	}
	var sum int64
	for _, h := range hosts {
		sum += int64(c.table[c.firstProbe(h)])
	}
	s.prefetched += sum
}

// prefetchNewHosts reads the hosts that will enter a class's window if the next draws are all for samples
// of one size. It repeats the draws of sample on a copy of the generator. A wrong guess costs only time.
func (s *state) prefetchNewHosts(c *class, sampleSize int) {
	var hosts [prefetchBatch]int32
	rng := s.rng
	for i := range hosts {
		rng.skip(1)
		hosts[i] = rng.pick(c.open)
		if (i+1)%newHosts == 0 {
			rng.skip(sampleSize)
		}
	}
	var sum int64
	for _, h := range hosts {
		sum += int64(len(s.slotsOn[h])) + int64(s.overLimit[h])
		sum += int64(s.hosts[h].relativeSize) + int64(s.targets[h].level)
		row := s.row(h)
		for d := range row {
			sum += row[d].used
		}
	}
	s.prefetched += sum
}
