package embedded

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/billet-sched/billet/internal/platform/wakeup"
)

// After a failed write, nats-server neither takes nor answers another message on that
// stream, or turns JetStream off, until it is restarted. So a server whose disk has been
// full is restarted in place once there is room again.

const (
	// roomToRestart allows for the server's rewriting a block of 8 MiB as it trims.
	roomToRestart = 16 << 20
	roomInterval  = 500 * time.Millisecond
)

var errDiskFull = errors.New("the NATS server's disk is full: free 16 MiB or more on it, and the pool goes on by itself")

// restarter owns the running server, and replaces it after its disk has been full.
type restarter struct {
	full    atomic.Bool
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// Start returns once the server accepts connections. A member of a cluster has
// JetStream only later, when it has met a majority.
func Start(cfg Config) (*Server, error) {
	r := new(restarter)
	cfg.onFull = func() { r.full.Store(true) }
	first, err := start(cfg)
	if err != nil {
		return nil, err
	}
	cfg.Listen = first.nats.Addr().String()
	ctx, cancel := context.WithCancel(context.Background())
	s := *first
	s.restarter = r
	r.cancel = cancel
	r.running.Go(func() { r.run(ctx, cfg, first) })
	return &s, nil
}

// Stop shuts the server down and waits for it.
func (s *Server) Stop() {
	s.restarter.cancel()
	s.restarter.running.Wait()
}

// DiskFull returns an error from a write that found the disk full until the server has recovered.
func (s *Server) DiskFull() error {
	if s.restarter.full.Load() {
		return errDiskFull
	}
	return nil
}

func (r *restarter) run(ctx context.Context, cfg Config, current *Server) {
	defer func() { current.stop() }()
	pause := roomInterval
	for wakeup.Sleep(ctx, pause) {
		if !r.full.Load() || !hasRoom(cfg.DataDir) {
			pause = roomInterval
			continue
		}
		cfg.Log.Warn().Msg("the disk has room again; restarting NATS")
		current.stop()
		r.full.Store(false)
		next, err := start(cfg)
		if err == nil {
			current = next
		} else {
			r.full.Store(true)
			cfg.Log.Error().Err(err).Msg("cannot restart NATS")
		}
		// Restarts back off, since a disk may have room for bytes and none for files.
		pause = min(2*pause, time.Minute)
	}
}

func hasRoom(dir string) bool {
	var fs syscall.Statfs_t
	return syscall.Statfs(dir, &fs) == nil && fs.Bavail*uint64(fs.Bsize) >= roomToRestart
}

// reportsFullDisk reports whether an error in the server's log means that a write found the disk full.
//
// No API of nats-server v2.15 does this job. A stream that fails to write sends no advisory for that.
// Healthz has its error, but also only as text, and would have to be polled.
func reportsFullDisk(text string) bool {
	failedWrite := strings.Contains(strings.ToLower(text), "write error")
	noSpace := strings.Contains(text, syscall.ENOSPC.Error()) || strings.Contains(text, syscall.EDQUOT.Error())
	return failedWrite && noSpace || strings.HasPrefix(text, "JetStream out of")
}
