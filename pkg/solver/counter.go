package solver

import "math"

// counter counts by host. There are two for each service, so it is kept small, and in
// proportion to the replicas: a byte for each host or, for a small service in a large
// pool, a hash table of the hosts that it is on. A map has what does not fit a byte.
//
// With a map in place of the table, BenchmarkFresh and BenchmarkScaleOut at 600,000 replicas
// take about 10% more processor time, and allocate 16% and 30% more bytes.
type counter struct {
	bytes []uint8
	// table is probed linearly. An entry is a host's number plus one, above a byte of count.
	table []uint32
	rest  map[int32]int32
	// dense says which of the two is made once anything is counted, and size how long it is then.
	dense bool
	size  int32
	// used counts the entries of the table that are taken.
	used int32
}

// tableHosts is the most hosts that an entry can tell apart.
const tableHosts = 1<<24 - 1

// newCounter expects up to most hosts to have a count at once.
func newCounter(hosts, most int) counter {
	// Bytes are quicker, so they are used wherever they are not much larger.
	if hosts <= max(16*most, min(256*most, 2048)) || hosts > tableHosts {
		return counter{dense: true, size: int32(hosts)}
	}
	return counter{size: int32(2*most + 4)}
}

func (c *counter) get(h int32) int32 {
	if int(h) < len(c.bytes) && c.bytes[h] < math.MaxUint8 {
		return int32(c.bytes[h])
	}
	return c.lookUp(h)
}

func (c *counter) lookUp(h int32) int32 {
	if c.table != nil {
		if n := uint8(*c.entry(h)); n < math.MaxUint8 {
			return int32(n)
		}
	}
	return c.rest[h]
}

// firstProbe is Fibonacci hashing.
func (c *counter) firstProbe(h int32) int {
	return int(uint64(uint32(h)*0x9e3779b1) * uint64(len(c.table)) >> 32)
}

// entry returns a host's entry, or the vacant one that it would get.
func (c *counter) entry(h int32) *uint32 {
	i := c.firstProbe(h)
	for {
		if e := &c.table[i]; *e == 0 || *e>>8 == uint32(h+1) {
			return e
		}
		i++
		if i == len(c.table) {
			i = 0
		}
	}
}

func (c *counter) add(h, n int32) {
	n += c.get(h)
	small := uint8(min(n, math.MaxUint8))
	if c.dense {
		if c.bytes == nil {
			c.bytes = make([]uint8, c.size)
		}
		c.bytes[h] = small
	} else {
		if 4*int(c.used+1) > 3*len(c.table) {
			c.rehash()
		}
		e := c.entry(h)
		if *e == 0 {
			c.used++
		}
		*e = uint32(h+1)<<8 | uint32(small)
	}
	if n >= math.MaxUint8 {
		if c.rest == nil {
			c.rest = map[int32]int32{}
		}
		c.rest[h] = n
	}
}

// rehash makes room, and drops the entries whose counts have returned to zero.
func (c *counter) rehash() {
	old := c.table
	c.used = 0
	for _, e := range old {
		if uint8(e) != 0 {
			c.used++
		}
	}
	c.table = make([]uint32, max(c.size, 2*c.used+4))
	for _, e := range old {
		if uint8(e) != 0 {
			*c.entry(int32(e>>8) - 1) = e
		}
	}
}
