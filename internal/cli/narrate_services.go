package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// serviceNarrator adds a document's services to the story of its tasks.
type serviceNarrator struct {
	*narrator
	// standing has what was last said of each service as a whole.
	standing map[string]string
	// relayed has the replicas whose output is being shown.
	relayed map[string]bool
}

// narrateServices submits a document, and shows it run until it is interrupted.
func (a *app) narrateServices(ctx context.Context, c *client.Client, doc api.Document) error {
	n := &serviceNarrator{narrator: a.newNarrator(c), standing: map[string]string{}, relayed: map[string]bool{}}
	for _, s := range doc.Services {
		n.standing[s.Name] = ""
	}
	n.out.linef("")
	err := n.tell(ctx, doc)
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		n.out.linef("Stopping the pool.")
		return nil
	}
	return err
}

func (n *serviceNarrator) tell(ctx context.Context, doc api.Document) error {
	defer n.helpers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	events, broken := n.listen(ctx)
	_, err := n.submit(ctx, doc)
	// A look is due soon after any news, and again later while a service is not settled.
	for look := time.After(quietFor); err == nil; {
		select {
		case err = <-broken:
		case e := <-events:
			if err = n.event(ctx, e); look == nil {
				look = time.After(quietFor)
			}
		case <-look:
			var settled bool
			if settled, err = n.look(ctx, doc.Services); settled {
				look = nil
			} else {
				look = time.After(firstLook)
			}
		}
	}
	return err
}

func (n *serviceNarrator) event(ctx context.Context, e api.Event) error {
	if _, ours := n.standing[e.Service]; !ours {
		return n.narrator.event(ctx, e)
	}
	if e.Partition == nil {
		return nil
	}
	name := partitionName(e.Service, *e.Partition)
	switch e.Kind { //nolint:exhaustive // The other steps are too small to tell.
	case api.EventReplicaAdded:
		n.say("%s (%s) goes to %s%s", name, e.Role, e.Host, because(e.Reason))
	case api.EventReplicaReady:
		n.say("%s is ready on %s", name, e.Host)
	case api.EventReplicaFailing:
		n.say("%s is failing on %s%s", name, e.Host, because(e.Reason))
	case api.EventReplicaUpdated:
		n.say("%s restarts on %s with the new command", name, e.Host)
	case api.EventRoleChanged:
		n.say("%s becomes %s on %s%s", name, e.Role, e.Host, because(e.Reason))
	case api.EventPartitionWaiting:
		n.say("%s waits for a copy%s", name, because(e.Reason))
	case api.EventPartitionResumed:
		n.say("%s goes on%s", name, because(e.Reason))
	case api.EventReplicaDropped:
		n.say("%s has left %s%s", name, e.Host, because(e.Reason))
	}
	return nil
}

// look tells how each service stands if that has changed, and shows the output of new replicas.
func (n *serviceNarrator) look(ctx context.Context, services []api.Service) (settled bool, err error) {
	settled = true
	for _, service := range services {
		lines := []string{service.Name + " is deleted"}
		s, err := n.c.Service(ctx, service.Name)
		if err == nil {
			err = n.relayReplicas(ctx, s)
		}
		switch {
		case errors.Is(err, client.ErrNotFound):
		case err != nil:
			return false, err
		case s.Settled:
			lines[0] = s.Name + " is settled, with " + phrase.Counted(s.Ready, "replica") + " ready"
		default:
			settled, lines = false, holdUps(ctx, n.c, s)
		}
		if now := strings.Join(lines, "\n"); now != n.standing[service.Name] {
			n.standing[service.Name] = now
			n.say("%s", lines[0])
			for _, line := range lines[1:] {
				n.detail(strings.TrimSpace(line))
			}
		}
	}
	return settled, nil
}

func (n *serviceNarrator) relayReplicas(ctx context.Context, s api.ServiceStatus) error {
	if len(s.Command) == 0 {
		return nil // Go programs keep their own output.
	}
	for r, err := range n.c.Replicas(ctx, s.Name) {
		if err != nil {
			return err
		}
		if n.relayed[r.ID] {
			continue
		}
		n.relayed[r.ID] = true
		n.helpers.Go(func() {
			name := partitionName(r.Service, r.Partition)
			stdout, stderr, flush := n.quoting(name)
			err := n.c.ReplicaOutput(ctx, r.ID, stdout, stderr, true)
			if flush(); err != nil && ctx.Err() == nil && !errors.Is(err, client.ErrNotFound) {
				n.say("some output of %s is missing: %v", name, err)
			}
		})
	}
	return nil
}
