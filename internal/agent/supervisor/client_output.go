package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/billet-sched/billet/internal/agent/output"
	"github.com/billet-sched/billet/internal/agent/workdir"
)

// readers is what those who follow some output wait on.
type readers struct {
	// changed closes, and is replaced, when they should look again.
	changed chan struct{}
}

func newReaders() readers { return readers{make(chan struct{})} }

func (r *readers) wakeReaders() {
	close(r.changed)
	r.changed = make(chan struct{})
}

// changes returns a channel that closes at the next change of a live attempt or an open log.
func (c *Client) changes(key string) (<-chan struct{}, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if a := c.live[key]; a != nil {
		return a.changed, true
	}
	if l := c.logs[key]; l != nil {
		return l.changed, true
	}
	return nil, false
}

// openLog is the Client's side of a log that several attempts share.
type openLog struct {
	limit int64
	readers
}

// OpenLog creates or continues a log that attempts can name in Spec.Log, and that
// Read serves under its name. It does nothing for one that is open, or a bad name.
func (c *Client) OpenLog(name string, limit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.logs[name] == nil && workdir.CheckName(name) == nil {
		l := &openLog{limit: cmp.Or(limit, DefaultOutputLimit), readers: newReaders()}
		c.logs[name] = l
		c.put(command{OpenLog: name, Limit: l.limit})
	}
}

// CloseLog ends a log once its attempts have ended. Its files stay.
func (c *Client) CloseLog(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := c.logs[name]; l != nil {
		l.wakeReaders()
		delete(c.logs, name)
		c.put(command{CloseLog: name})
	}
}

// Read returns up to limit bytes of both streams together. If a live attempt has nothing
// new, it waits for output, for the attempt's end or for ctx, and in the last
// case returns an empty page and no error. A log reads as an attempt that is
// live for as long as the log is open.
func (c *Client) Read(ctx context.Context, key string, from output.Offsets, limit int) (output.Page, error) {
	if err := workdir.CheckName(key); err != nil {
		return output.Page{}, err
	}
	if from.Stdout < 0 || from.Stderr < 0 || limit <= 0 {
		return output.Page{}, fmt.Errorf("read output of %s: offsets must not be negative, and the limit must be positive", key)
	}
	for {
		// An attempt is live from before it has a directory until its files are complete. So
		// only these steps in this order tell one that has ended from one that is about to start.
		dir, found := c.dir.OutputDir(key)
		changed, live := c.changes(key)
		if !found && !live {
			return output.Page{}, fmt.Errorf("read output of %s: %w", key, output.ErrUnknownAttempt)
		}
		page, err := c.readStored(key, dir, live, from, limit)
		if err != nil {
			return output.Page{}, fmt.Errorf("read output of %s: %w", key, err)
		}
		if !live || page.Next() != from || ctx.Err() != nil {
			return page, nil
		}
		c.send(command{Watch: key, Seen: page.Stored})
		select {
		case <-changed:
		case <-ctx.Done():
			return page, nil
		}
	}
}

// readStored reads what is on disk now.
func (c *Client) readStored(key, dir string, live bool, from output.Offsets, limit int) (output.Page, error) {
	endedTask := !live && c.dir.IsAttempt(dir)
	var last record
	if endedTask {
		last = lastRecord(c.dir, key)
	}
	page, err := output.Read(dir, from, last.Printed, limit)
	if live && errors.Is(err, output.ErrUnknownAttempt) {
		// The supervisor has yet to make its directory.
		return output.Page{Stdout: output.Chunk{Next: from.Stdout}, Stderr: output.Chunk{Next: from.Stderr}}, nil
	}
	page.Done = page.Done && !live
	if page.Done && endedTask {
		page.Cut = cmp.Or(last.cut(page.Printed), output.Late(dir))
	}
	return page, err
}

// Tail returns the position that the last n stored bytes of both streams together follow.
// It is the beginning if the output cannot be read.
func (c *Client) Tail(key string, n int64) output.Offsets {
	if workdir.CheckName(key) != nil {
		return output.Offsets{}
	}
	dir, _ := c.dir.OutputDir(key)
	return output.Tail(dir, n)
}

type followerKey struct{ key, id string }

// Follow makes, renews or ends a follower's lease. Shared logs ignore it, so that no reader slows a service.
func (c *Client) Follow(f output.Follower) {
	c.mu.Lock()
	defer c.mu.Unlock()
	who := followerKey{f.Key, f.ID}
	if f.For > 0 {
		c.followers[who] = time.Now().Add(f.For)
	} else {
		delete(c.followers, who)
	}
	if c.live[f.Key] != nil {
		c.put(command{Follow: &f})
	}
}

// Followed returns the keys that have a follower whose lease has not expired.
func (c *Client) Followed() map[string]bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.followers, func(_ followerKey, expiry time.Time) bool { return time.Now().After(expiry) })
	keys := map[string]bool{}
	for who := range c.followers {
		keys[who.key] = true
	}
	return keys
}
