package streams

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// An unanswered request is repeated after firstRetry, and then every laterRetry.
	firstRetry = 500 * time.Millisecond
	laterRetry = time.Second
	// retryPause is the wait after NATS has said at once that nobody can answer.
	retryPause = 100 * time.Millisecond
	// tryTimeout is how long each try is awaited.
	tryTimeout = 8 * time.Second
	// quorumWindow is how lately a leader must have heard from a majority. Replicas answer
	// it every second, and elect another after four seconds of silence at the soonest.
	quorumWindow = 3 * time.Second
)

// JetStream's error codes that nats.go has no names for.
const (
	codeNoPeers     jetstream.ErrorCode = 10005
	codeUnavailable jetstream.ErrorCode = 10008
	codeLoneServer  jetstream.ErrorCode = 10074
)

// errNoLeader means that no server could answer for a stream, as during an election
// or on the smaller side of a split.
var errNoLeader = errors.New("the stream has no leader that a majority of its replicas follow")

// Unanswered reports whether an error says only that nobody was there to answer.
func Unanswered(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrTimeout) ||
		errors.Is(err, nats.ErrNoResponders) || errors.Is(err, errNoLeader) || transport.HasCode(err, codeUnavailable)
}

// untilAnswered repeats a request until it is answered or ctx ends. Tries overlap: nobody will
// answer one that was sent during an election, but a busy server answers late.
func untilAnswered[T any](ctx context.Context, request func(context.Context) (T, error)) (T, error) {
	type result struct {
		answer T
		err    error
	}
	var tries sync.WaitGroup
	defer tries.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan result)
	next := time.NewTimer(0)
	defer next.Stop()
	gap := firstRetry
	// last is the latest refusal, which says more than a timeout does.
	var last result
	for {
		select {
		case <-next.C:
			next.Reset(gap)
			gap = laterRetry
			tries.Go(func() {
				trying, cancel := context.WithTimeout(ctx, tryTimeout)
				defer cancel()
				answer, err := request(trying)
				select {
				case results <- result{answer, err}:
				case <-ctx.Done():
				}
			})
		case r := <-results:
			if !Unanswered(r.err) {
				return r.answer, r.err
			}
			if !errors.Is(r.err, context.DeadlineExceeded) {
				last = r
				next.Reset(retryPause)
			}
		case <-ctx.Done():
			if last.err == nil || errors.Is(ctx.Err(), context.Canceled) {
				last.err = ctx.Err()
			}
			return last.answer, last.err
		}
	}
}

// fromLeader returns a fresh handle on a stream, whose cached state is the leader's.
//
// Any replica answers for a stream without a leader, and a leader that is cut off
// goes on answering for up to 20 s. Both may lack acknowledged messages.
func fromLeader(ctx context.Context, js jetstream.JetStream, name string) (jetstream.Stream, error) {
	return untilAnswered(ctx, func(ctx context.Context) (jetstream.Stream, error) {
		stream, err := js.Stream(ctx, name)
		if err == nil && !hasQuorum(stream.CachedInfo().Cluster) {
			return nil, errNoLeader
		}
		return stream, err
	})
}

// hasQuorum reports whether the server that described a stream's replicas leads a
// majority of them. A server lists every replica but itself.
func hasQuorum(cluster *jetstream.ClusterInfo) bool {
	if cluster == nil || len(cluster.Replicas) == 0 {
		return true
	}
	votes := 1
	for _, peer := range cluster.Replicas {
		if peer.Name == cluster.Leader {
			return false
		}
		if peer.Active > 0 && peer.Active < quorumWindow {
			votes++
		}
	}
	return cluster.Leader != "" && 2*votes > len(cluster.Replicas)+1
}

func (s *Store) info(ctx context.Context, name string) (*jetstream.StreamInfo, error) {
	stream, err := fromLeader(ctx, s.js, name)
	if err != nil {
		return nil, fmt.Errorf("look at stream %s: %w", name, err)
	}
	return stream.CachedInfo(), nil
}

// LastFrom returns the sequence of a stream's newest message, as its leader has it. That is
// less than known only if the stream has really gone back, and it takes 3 s more to make sure.
//
// The wait is for a deposed leader that wakes from a pause. It takes its replicas' old
// replies for new ones, and so seems to have a quorum until quorumWindow has passed.
func (s *Store) LastFrom(ctx context.Context, stream bus.Stream, known uint64) (uint64, error) {
	name := s.pool.StreamName(stream)
	info, err := s.info(ctx, name)
	if err == nil && info.State.LastSeq < known && info.Config.Replicas > 1 {
		wakeup.Sleep(ctx, quorumWindow)
		info, err = s.info(ctx, name)
	}
	if err != nil {
		return 0, err
	}
	return info.State.LastSeq, nil
}

// Reach asks the leaders of the streams that scheduling needs. It returns an error
// if one has not answered when ctx ends. That a stream is missing is an answer.
func Reach(ctx context.Context, nc *nats.Conn, pool bus.Pool) error {
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	for _, name := range []string{pool.StreamName(bus.Ledger), pool.StreamName(bus.Submissions), pool.StreamName(bus.Control)} {
		if _, err := fromLeader(ctx, js, name); Unanswered(err) {
			return fmt.Errorf("look at stream %s: %w", name, err)
		}
	}
	return nil
}

// LacksServers reports whether a cluster has found too few suitable servers for a stream.
func LacksServers(err error) bool { return transport.HasCode(err, codeNoPeers) }

// AwaitListener returns once messages reach a new stream. In a cluster, it exists before it
// has a leader whose subscriptions this server knows of. The stream refuses the probe for
// naming another, and stores nothing.
func AwaitListener(ctx context.Context, nc *nats.Conn, stream jetstream.Stream) error {
	cfg := stream.CachedInfo().Config
	for _, subject := range cfg.Subjects {
		_, err := untilAnswered(ctx, func(ctx context.Context) (*nats.Msg, error) {
			probe := nats.NewMsg(strings.NewReplacer("*", "probe", ">", "probe").Replace(subject))
			probe.Header.Set(jetstream.ExpectedStreamHeader, "probe")
			return nc.RequestMsgWithContext(ctx, probe)
		})
		if err != nil {
			return fmt.Errorf("wait for stream %s to answer: %w", cfg.Name, err)
		}
	}
	return nil
}
