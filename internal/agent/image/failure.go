package image

import (
	"errors"
	"maps"
	"syscall"
	"time"
)

// failureTime is how long the other tasks of an array share a failure. Otherwise each would try a
// refused login or fetch a manifest that is no use, and the registry would lock the account or the host out.
const failureTime = 30 * time.Second

type failure struct {
	err   error
	until time.Time
}

type failureKey struct{ array, job string }

// recall returns how the same job has lately failed for the request's array, or nil.
func (s *Store) recall(r Request, job string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.failures[failureKey{r.Array, job}]; time.Now().Before(f.until) {
		return f.err
	}
	return nil
}

// remember keeps a job's failure for the request's array, unless the host was at fault.
func (s *Store) remember(r Request, j *job) {
	if _, hostFault := errors.AsType[syscall.Errno](j.err); j.err == nil || hostFault || r.Array == "" {
		return
	}
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.failures, func(_ failureKey, f failure) bool { return now.After(f.until) })
	s.failures[failureKey{r.Array, j.name}] = failure{j.err, now.Add(failureTime)}
}
