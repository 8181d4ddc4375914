package image

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode"

	"github.com/billet-sched/billet/internal/agent/image/layer"
	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
)

// One pull may unpack maxFiles, and fill half of the disk up to maxBytes.
const (
	maxFiles = 4_000_000
	maxBytes = 256 << 30
	// roomStep is how much more than is needed at once the caches are asked to free.
	roomStep = 64 << 20
)

var errNoRoom = errors.New("the disk has no room for it")

// budget counts what a pull has read from its layers: once for their users, and once for all their files.
type budget struct {
	mu           sync.Mutex
	users, files diskspace.Amount
}

func checkSize(size diskspace.Amount, disk diskspace.Disk) error {
	most := int64(maxBytes)
	if disk.Total.Bytes > 0 {
		most = min(most, disk.Total.Bytes/2)
	}
	switch {
	case size.Bytes > most:
		return fmt.Errorf("it takes more than %d MiB, which is the most for an image on this disk", most>>20)
	case size.Inodes > maxFiles:
		return fmt.Errorf("it has more than %d files", maxFiles)
	}
	return nil
}

// spender returns a layer.Options.Spend.
func (p *pull) spender(ctx context.Context, usersOnly bool) func(diskspace.Amount) error {
	spent := &p.budget.files
	if usersOnly {
		spent = &p.budget.users
	}
	disk := p.Dir.Disk()
	return func(amount diskspace.Amount) error {
		p.budget.mu.Lock()
		*spent = spent.Plus(amount)
		err := checkSize(*spent, disk)
		p.budget.mu.Unlock()
		if err != nil {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return p.findRoom(amount.Bytes)
	}
}

// findRoom makes sure that the host can still take work after some bytes more. It empties the caches if need be.
func (s *Store) findRoom(bytes int64) error {
	// Twice the margin keeps the host from being short even for a moment, while several pulls write.
	lacking := func() diskspace.Amount {
		disk := s.Dir.Disk()
		margin := disk.Wants(diskspace.WorkMargin())
		return margin.Plus(margin).Plus(diskspace.Amount{Bytes: min(bytes, disk.Total.Bytes)}).Minus(disk.Free)
	}
	for _, free := range []func(diskspace.Amount){s.blobs.Free, s.cache.Free, s.FreeInputs} {
		short := lacking()
		if short == (diskspace.Amount{}) {
			return nil
		}
		free(short.Plus(diskspace.Amount{Bytes: min(roomStep, s.Dir.Disk().Total.Bytes/64)}))
	}
	if lacking() != (diskspace.Amount{}) {
		return errNoRoom
	}
	return nil
}

// hostErrors are those that no image can cause.
var hostErrors = []syscall.Errno{syscall.EIO, syscall.EROFS, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM}

// blame returns an error that wraps a syscall.Errno only if another host, or this one later, may do better.
// Otherwise one bad image would go from host to host.
func (p *pull) blame(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, errNoRoom) || diskspace.IsFull(err) {
		return p.noRoom()
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	if slices.Contains(hostErrors, errno) || errors.Is(err, layer.ErrNoMarks) {
		return err
	}
	// The names in a layer may be anything.
	return errors.New(strings.Join(strings.FieldsFunc(err.Error(), unicode.IsControl), " "))
}

// noRoom blames the host if its attempts' directories, which will go in time, take more than the image has so far.
func (p *pull) noRoom() error {
	taken := p.budget.files.Plus(diskspace.Amount{Bytes: p.job.done.Load()})
	passing, _ := diskspace.Used(p.Dir.Attempt(""), time.Time{})
	if passing.Bytes < taken.Bytes {
		return fmt.Errorf("%w: it had taken %d MiB and %d files when the disk ran short", errNoRoom, taken.Bytes>>20, taken.Inodes)
	}
	p.MakeRoom(taken.Plus(taken))
	return fmt.Errorf("%w now: %w", errNoRoom, syscall.ENOSPC)
}
