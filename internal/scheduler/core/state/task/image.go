package task

import (
	"cmp"

	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/text/imagespec"
)

// imagePin is what an image's reference stands for. The tasks of one document that name the same
// reference share one, so that all their attempts run the same image, wherever its tag moves meanwhile.
type imagePin struct {
	// first is the serial of the first of them, by which a snapshot names the pin.
	first uint64
	// digest is empty until a host has resolved the tag.
	digest string
}

// ImageDigest is the image that the task runs. It is empty without one, and until its tag has been resolved.
func (t *Task) ImageDigest() string {
	if t.pin == nil {
		return ""
	}
	return t.pin.digest
}

// pinFor returns the pin of a task that is being accepted, or nil if it has no image.
func (s *Store) pinFor(c *change.Accepted) *imagePin {
	if c.Spec.Image == "" {
		return nil
	}
	if first := s.Named(c.SameImageAs); first != nil && first.pin != nil {
		return first.pin
	}
	return &imagePin{first: s.serial + 1, digest: imagespec.DigestIn(c.Spec.Image)}
}

func (s *Store) pinImage(t *Task, digest string) bool {
	if !t.Active() || t.pin == nil {
		return false
	}
	t.pin.digest = cmp.Or(t.pin.digest, digest)
	s.hostStore.NumberOrder(t.Host())
	return true
}
