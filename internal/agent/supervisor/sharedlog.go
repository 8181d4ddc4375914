package supervisor

import (
	"cmp"
	"log"
	"math"
)

// openLog is the Runner's side of a log that several attempts share.
type openLog struct {
	limit int64
	readers
}

// OpenLog creates or continues a log that attempts can name in Spec.Log, and that
// Read serves under its name. It does nothing for one that is open, or a bad name.
func (r *Runner) OpenLog(name string, limit int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.logs[name] == nil && CheckName(name) == nil {
		l := &openLog{limit: cmp.Or(limit, DefaultOutputLimit), readers: newReaders()}
		r.logs[name] = l
		r.put(command{OpenLog: name, Limit: l.limit})
	}
}

// CloseLog ends a log once its attempts have ended. Its files stay.
func (r *Runner) CloseLog(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l := r.logs[name]; l != nil {
		l.wakeReaders()
		delete(r.logs, name)
		r.put(command{CloseLog: name})
	}
}

// PartitionDir returns the lasting directory of a service's partition, for Spec.Dir.
func (r *Runner) PartitionDir(service string, partition int) string {
	return r.dir.partition(service, partition)
}

func (s *supervisor) openLog(name string, limit int64) {
	if s.logs[name] != nil {
		return
	}
	s.logs[name] = newOutputLog(s.dir.sharedLog(name), limit, s.grew(name))
	if err := s.dir.makeLasting(s.dir.sharedLog(name)); err != nil {
		log.Printf("open the output of %s: %v", name, err)
	}
}

func (s *supervisor) closeLog(name string) {
	if output := s.logs[name]; output != nil {
		delete(s.logs, name)
		if err := output.close(); err != nil {
			log.Printf("store the output of %s: %v", name, err)
		}
	}
}

func (s *supervisor) findOutput(key string) *outputLog {
	if a := s.find(key); a != nil {
		return a.output
	}
	return s.logs[key]
}

// resume goes on from what an earlier supervisor stored, in its last segments, so that restarts
// do not pile up small files. It waits for the first attempt, since a retired supervisor may be writing until then.
func (o *outputLog) resume() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.resumed {
		return nil
	}
	o.resumed = true
	files, err := listSegments(o.dir())
	if err != nil {
		return err
	}
	for stream := range o.streams {
		s := &o.streams[stream]
		for i := range files.starts[stream] {
			segment, err := files.segment(stream, i)
			if err != nil {
				return err
			}
			s.segments = append(s.segments, segment)
			s.kept += segment.size
			s.next, s.stored = segment.end(), segment.end()
		}
	}
	// Failed writes can leave a mark past the stored bytes, or a part of a mark.
	lastMark, _, _, err := files.marksAround(math.MaxInt64, 0)
	o.streams[stdoutStream].next = max(o.streams[stdoutStream].next, lastMark.Stdout)
	o.streams[stderrStream].next = max(o.streams[stderrStream].next, lastMark.Stderr)
	o.streams[orderStream].next = (o.streams[orderStream].next + markSize - 1) / markSize * markSize
	o.streams[stdoutStream].reopen(o.segmentSize())
	o.streams[stderrStream].reopen(o.segmentSize())
	o.streams[orderStream].reopen(o.orderSegmentSize())
	if o.position().Stderr > lastMark.Stderr {
		// The next write, to whichever stream, begins with a mark.
		o.current = noStream
	}
	return err
}
