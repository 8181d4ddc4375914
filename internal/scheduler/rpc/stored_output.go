package rpc

import (
	"context"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/scheduler/core"
)

const (
	// hostHeadStart is how long a host has to give an ended attempt's output, before the store is asked as well.
	hostHeadStart = 250 * time.Millisecond
	// maxRefusal is more than a host's answer has if it is an error.
	maxRefusal = 4 << 10
)

// endedOutput gets the output of an ended attempt from its host, or else from the store. The host may have
// what the store lacks, so a stored page with a gap is used only once the host has had its chance.
func (s *Server) endedOutput(ctx context.Context, where core.Whereabouts, request protocol.OutputRequest) ([]byte, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var answer []byte
	var hostErr error
	asked := make(chan struct{})
	go func() {
		defer close(asked)
		answer, hostErr = s.askHost(ctx, where.Host, request)
	}()
	if !where.HostLost {
		select {
		case <-asked:
			if hostErr == nil && !isRefusal(answer) {
				return answer, nil
			}
		case <-time.After(hostHeadStart):
		}
	}

	stored, err := s.Logs.Read(ctx, where, request)
	if err != nil {
		s.Log.Debug().Err(err).Msg("cannot read stored output")
	}
	if stored != nil && stored.Stdout.Dropped+stored.Stderr.Dropped == 0 {
		return codec.Marshal(stored)
	}
	<-asked
	answered := hostErr == nil && !isRefusal(answer)
	// A follower, or any reader that has had a page, asks again for a while. So it waits out a restart of the agent.
	asksAgain := request.Reader.Follower != "" || request.Stdout+request.Stderr > 0
	mayReturn := hostErr != nil && !where.HostLost && asksAgain
	if stored == nil || answered || mayReturn {
		return answer, hostErr
	}
	return codec.Marshal(stored)
}

// isRefusal reports whether a host's answer says that it cannot give the output.
func isRefusal(answer []byte) bool {
	var out protocol.Output
	return len(answer) <= maxRefusal && codec.Unmarshal(answer, &out) == nil && out.Error != ""
}
