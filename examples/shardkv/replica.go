package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
)

// replica is one copy of one partition.
type replica struct {
	partition int
	nc        *nats.Conn
	// fail ends the process, which Billet then starts again.
	fail context.CancelCauseFunc

	// mu is held through each request, so a role is never given up in mid-answer.
	mu    sync.Mutex
	store *store
	// term is nil unless this replica leads.
	term *term
	// current means that it has, or is being sent, every acknowledged write.
	current bool
}

func serve() error {
	stopping, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	ctx, fail := context.WithCancelCause(stopping)
	defer fail(nil)
	r := &replica{fail: fail}
	if err := r.start(); err != nil {
		return err
	}
	go r.catchUp(ctx)
	for tick := time.Tick(recordInterval); ctx.Err() == nil; <-tick {
		r.mu.Lock()
		if r.term != nil {
			r.check(r.term.record())
		}
		r.mu.Unlock()
	}
	if err := r.take(assignment{Role: "stopped"}); err != nil || stopping.Err() != nil {
		return err
	}
	return context.Cause(ctx)
}

func (r *replica) start() error {
	if _, err := fmt.Sscan(os.Getenv("BILLET_PARTITION"), &r.partition); err != nil {
		return errors.New(`serve is for Billet to run: use "billet submit service.yaml"`)
	}
	first, err := assigned()
	if err != nil {
		return err
	}
	r.store, err = openStore()
	if err != nil {
		return err
	}
	// A replica that may have missed a copy starts again, and so catches up again.
	r.nc, err = connect(nats.NoEcho(), nats.NoReconnect(),
		nats.ClosedHandler(func(*nats.Conn) { r.fail(errors.New("the connection to NATS is lost")) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { r.fail(err) }))
	if err != nil {
		return err
	}
	// One subscription keeps the order: a new leader stores the last leader's
	// copies before it sees a request that came after them.
	if _, err := r.nc.Subscribe(subject(r.partition, "*"), r.receive); err != nil {
		return err
	}
	return errors.Join(r.nc.Flush(), r.take(first), r.listenForHooks())
}

func (r *replica) check(err error) {
	if err != nil {
		r.fail(err)
	}
}

// take returns once the replica acts in the given role, and in no other.
func (r *replica) take(a assignment) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.term != nil {
		// The last copies must be with the server before another replica leads.
		err = errors.Join(r.nc.Flush(), r.term.end())
		r.term = nil
	}
	if err == nil && a.Role == "leader" {
		r.term, err = beginTerm(r.partition, a.Epoch)
		// Billet promotes only a replica that is in sync, unless an operator has accepted a loss.
		r.current = true
	}
	log.Printf("%s, epoch %d", a.Role, a.Epoch)
	return err
}

func (r *replica) isCurrent() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current
}

// catchUp fetches what was written before the replica subscribed.
func (r *replica) catchUp(ctx context.Context) {
	for ; ctx.Err() == nil && !r.isCurrent(); time.Sleep(retryPause) {
		if reply, err := r.nc.Request(subject(r.partition, catchUp), nil, replyTimeout); err == nil {
			r.mu.Lock()
			err = r.merge(reply.Data)
			r.current = err == nil
			r.mu.Unlock()
			r.check(err)
		}
	}
}

func (r *replica) merge(data []byte) error {
	var entries map[string]entry
	if err := json.Unmarshal(data, &entries); err != nil {
		return err
	}
	return r.store.merge(entries)
}

func (r *replica) receive(msg *nats.Msg) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case msg.Subject == subject(r.partition, copied):
		r.check(r.merge(msg.Data))
	case r.term == nil:
	case msg.Subject == subject(r.partition, catchUp):
		r.check(r.reply(msg, encode(r.store.entries)))
	case msg.Subject == subject(r.partition, ask):
		r.check(r.reply(msg, encode(r.answer(msg.Data))))
	}
}

// reply skips a sender that wants none, and an answer that is too large to send.
func (r *replica) reply(msg *nats.Msg, data []byte) error {
	err := msg.Respond(data)
	if errors.Is(err, nats.ErrMsgNoReply) || errors.Is(err, nats.ErrMaxPayload) {
		log.Printf("no reply on %s: %v", msg.Subject, err)
		return nil
	}
	return err
}

func (r *replica) answer(data []byte) response {
	var req request
	if err := json.Unmarshal(data, &req); err != nil || partitionOf(req.Key) != r.partition {
		return response{Error: "not a request for this partition"}
	}
	old, found := r.store.entries[req.Key]
	switch {
	case req.Value == nil && !found:
		return response{Error: "no such key"}
	case req.Value == nil:
		return response{Value: old.Value}
	}
	written := map[string]entry{req.Key: {Value: *req.Value, Epoch: r.term.Epoch, Seq: old.Seq + 1}}
	if err := r.store.merge(written); err != nil {
		r.fail(err)
		return response{Error: err.Error()}
	}
	// The copy goes out before the reply and on the same connection, so whoever sees
	// the reply knows that the server has sent it to every other replica.
	if err := r.nc.Publish(subject(r.partition, copied), encode(written)); err != nil {
		return response{Error: err.Error()}
	}
	return response{}
}
