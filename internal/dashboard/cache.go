package dashboard

import (
	"sync"
	"time"
)

const (
	// maxEntries bounds a cache. The least recently used entry is evicted.
	maxEntries = 256
	// forgetAfter frees what nobody looks at.
	forgetAfter = 30 * time.Second
)

// cache shares results, failures included, between viewers. It refreshes a result only
// when it is asked for. The zero value is ready to use.
type cache[T any] struct {
	mu      sync.Mutex
	entries map[string]*entry[T]
}

type entry[T any] struct {
	// asked and expiry are guarded by the cache's mu.
	asked  time.Time
	expiry *time.Timer

	// mu is held while the value is made, so that those who come meanwhile wait for it.
	mu    sync.Mutex
	made  time.Time
	value T
	err   error
}

// get returns the result under a key, and first makes it if it is older than maxAge.
func (m *cache[T]) get(key string, maxAge time.Duration, create func() (T, error)) (T, error) {
	e := m.entry(key)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.made.IsZero() || time.Since(e.made) >= maxAge {
		e.value, e.err = create()
		e.made = time.Now()
	}
	return e.value, e.err
}

func (m *cache[T]) entry(key string) *entry[T] {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.entries[key]
	if e == nil {
		m.makeRoom()
		e = new(entry[T])
		e.expiry = time.AfterFunc(forgetAfter, func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			if m.entries[key] == e {
				delete(m.entries, key)
			}
		})
		m.entries[key] = e
	}
	e.asked = time.Now()
	e.expiry.Reset(forgetAfter)
	return e
}

func (m *cache[T]) makeRoom() {
	if m.entries == nil {
		m.entries = map[string]*entry[T]{}
	}
	if len(m.entries) < maxEntries {
		return
	}
	var oldest *entry[T]
	var oldestKey string
	for key, e := range m.entries {
		if oldest == nil || e.asked.Before(oldest.asked) {
			oldest = e
			oldestKey = key
		}
	}
	oldest.expiry.Stop()
	delete(m.entries, oldestKey)
}
