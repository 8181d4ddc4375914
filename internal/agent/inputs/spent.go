package inputs

import (
	"os"
	"time"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

// copied is a file that an attempt was given. Once the attempt has ended, those that it left as they
// were are removed. Otherwise an array would fill the disk with copies of the same inputs.
type copied struct {
	Path    []byte `json:"path"`
	Size    int64  `json:"size"`
	ModTime int64  `json:"time"`
}

// noteCopies lists a staged attempt's files for RemoveCopies. The list is on the disk, since it may be long.
func (t *transfer) noteCopies(p plan) error {
	var list []copied
	for i := range p {
		if e := &p[i].Entry; e.Mode.IsRegular() {
			list = append(list, copied{[]byte(e.Path), e.Size, e.ModTime.UnixNano()})
		}
	}
	t.mu.Lock()
	t.hasCopies[t.Key] = true
	t.mu.Unlock()
	return os.WriteFile(t.Dir.StagedCopiesNote(t.Key), codec.MustMarshal(list), 0o600)
}

// Forget releases an attempt whose outputs will not be read again. It does no I/O, and reports
// whether RemoveCopies has work to do.
func (f *Fetcher) Forget(key string) bool {
	f.Release(key)
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.hasCopies[key] {
		return false
	}
	delete(f.hasCopies, key)
	f.spent = append(f.spent, key)
	return true
}

// RemoveCopies removes the unchanged inputs of forgotten attempts. It also waits for the removals that are under way.
func (f *Fetcher) RemoveCopies() {
	f.removing.Lock()
	defer f.removing.Unlock()
	f.mu.Lock()
	spent := f.spent
	f.spent = nil
	f.mu.Unlock()
	for _, key := range spent {
		f.removeCopiesOf(key)
	}
}

// removeCopiesOf leaves what it cannot remove to go with the attempt's directory.
func (f *Fetcher) removeCopiesOf(key string) {
	var list []copied
	data, err := os.ReadFile(f.Dir.CopiesNote(key))
	if err != nil || codec.Unmarshal(data, &list) != nil || f.Dir.WorkHoldsMount(key) {
		return
	}
	root, err := os.OpenRoot(f.Dir.Work(key))
	if err != nil {
		return
	}
	defer root.Close()
	for _, file := range list {
		info, err := root.Lstat(string(file.Path))
		if err == nil && info.Mode().IsRegular() && info.Size() == file.Size && info.ModTime().Equal(time.Unix(0, file.ModTime)) {
			_ = root.Remove(string(file.Path))
		}
	}
	_ = os.Remove(f.Dir.CopiesNote(key))
}
