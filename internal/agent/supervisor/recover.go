package supervisor

import (
	"os"
	"sync"
)

// recoverAttempts takes over the records of earlier supervisors. An attempt
// without an end was cut off from its parent, the only process that could have
// learnt its exit status, so it is killed and counted as lost. One whose
// parent is a retired supervisor is left to that.
func (s *server) recoverAttempts() error {
	entries, err := os.ReadDir(s.dir.Records())
	if err != nil {
		return err
	}
	retired := retiredID(s.dir)
	if retired == s.id {
		// The records that this supervisor does not know are its successor's.
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var abandoning sync.WaitGroup
	for _, entry := range entries {
		if s.attempts[entry.Name()] != nil {
			continue
		}
		r := readRecord(s.dir.Record(entry.Name()), entry.Name())
		if r.ofRetired(retired) {
			continue
		}
		a := s.add(r.Status)
		if !r.Over() {
			abandoning.Go(func() { s.storeAndNotify(a, s.abandon(r)) })
		}
	}
	s.firstRecovery.Do(func() {
		go func() {
			abandoning.Wait()
			s.temp.RemoveAbandoned()
		}()
	})
	return nil
}

// abandon kills what remains of an attempt whose supervisor has died, and returns its last record.
func (s *server) abandon(r record) record {
	defer s.unmount(r.Key)
	if r.Boot != s.boot {
		return r.lost("the host restarted while it ran")
	}
	s.driver.Recover(r.PID, r.Handle)
	return r.lost("its supervisor process died, so its result is unknown")
}
