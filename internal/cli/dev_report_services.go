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

// serviceReporter reports a document's services as well as its tasks.
type serviceReporter struct {
	*reporter
	// lastStatus has what was last printed about each service as a whole.
	lastStatus map[string]string
	// copying has the replicas whose output is being shown.
	copying map[string]bool
}

// reportServices submits a document, and shows it run until it is interrupted.
func (a *app) reportServices(ctx context.Context, c *client.Client, doc api.Document) error {
	rep := &serviceReporter{reporter: a.newReporter(c), lastStatus: map[string]string{}, copying: map[string]bool{}}
	for _, s := range doc.Services {
		rep.lastStatus[s.Name] = ""
	}
	rep.out.Linef("")
	err := rep.run(ctx, doc)
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		rep.out.Linef("Stopping the pool.")
		return nil
	}
	return err
}

func (rep *serviceReporter) run(ctx context.Context, doc api.Document) error {
	defer rep.background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	events, failed := rep.listen(ctx)
	_, err := rep.submit(ctx, doc)
	// Poll soon after any event, and keep polling while a service is not settled.
	for poll := time.After(idleInterval); err == nil; {
		select {
		case err = <-failed:
		case e := <-events:
			err = rep.event(ctx, e)
			if poll == nil {
				poll = time.After(idleInterval)
			}
		case <-poll:
			var settled bool
			settled, err = rep.reportStatus(ctx, doc.Services)
			if settled {
				poll = nil
			} else {
				poll = time.After(firstPoll)
			}
		}
	}
	return err
}

func (rep *serviceReporter) event(ctx context.Context, e api.Event) error {
	if _, ours := rep.lastStatus[e.Service]; !ours {
		return rep.reporter.event(ctx, e)
	}
	if e.Partition == nil {
		return nil
	}
	name := partitionName(e.Service, *e.Partition)
	switch e.Kind { //nolint:exhaustive // The other steps are not worth a line.
	case api.EventReplicaAdded:
		rep.printf("%s (%s) goes to %s%s", name, e.Role, e.Host, reasonSuffix(e.Reason))
	case api.EventReplicaReady:
		rep.printf("%s is ready on %s", name, e.Host)
	case api.EventReplicaFailing:
		rep.printf("%s is failing on %s%s", name, e.Host, reasonSuffix(e.Reason))
	case api.EventReplicaUpdated:
		rep.printf("%s restarts on %s with the new command", name, e.Host)
	case api.EventRoleChanged:
		rep.printf("%s becomes %s on %s%s", name, e.Role, e.Host, reasonSuffix(e.Reason))
	case api.EventPartitionWaiting:
		rep.printf("%s waits for a copy%s", name, reasonSuffix(e.Reason))
	case api.EventPartitionResumed:
		rep.printf("%s goes on%s", name, reasonSuffix(e.Reason))
	case api.EventReplicaDropped:
		rep.printf("%s has left %s%s", name, e.Host, reasonSuffix(e.Reason))
	}
	return nil
}

// reportStatus prints each service's status if it has changed, and starts copying the output of new replicas.
func (rep *serviceReporter) reportStatus(ctx context.Context, services []api.Service) (settled bool, err error) {
	settled = true
	for _, service := range services {
		lines := []string{service.Name + " is deleted"}
		s, err := rep.c.Service(ctx, service.Name)
		if err == nil {
			err = rep.copyReplicaOutput(ctx, s)
		}
		switch {
		case errors.Is(err, client.ErrNotFound):
		case err != nil:
			return false, err
		case s.Settled:
			lines[0] = s.Name + " is settled, with " + phrase.Counted(s.Ready, "replica") + " ready"
		default:
			settled = false
			lines = unsettledReasons(ctx, rep.c, s)
		}
		if now := strings.Join(lines, "\n"); now != rep.lastStatus[service.Name] {
			rep.lastStatus[service.Name] = now
			rep.printf("%s", lines[0])
			for _, line := range lines[1:] {
				rep.detail(strings.TrimSpace(line))
			}
		}
	}
	return settled, nil
}

func (rep *serviceReporter) copyReplicaOutput(ctx context.Context, s api.ServiceStatus) error {
	if len(s.Command) == 0 && s.Image == "" {
		return nil // Go programs keep their own output.
	}
	for r, err := range rep.c.Replicas(ctx, s.Name) {
		if err != nil {
			return err
		}
		if rep.copying[r.ID] {
			continue
		}
		rep.copying[r.ID] = true
		rep.background.Go(func() {
			name := partitionName(r.Service, r.Partition)
			stdout, stderr, flush := rep.prefixedWriters(name)
			err := rep.c.ReplicaOutput(ctx, r.ID, stdout, stderr, true)
			flush()
			if err != nil && ctx.Err() == nil && !errors.Is(err, client.ErrNotFound) {
				rep.printf("some output of %s is missing: %v", name, err)
			}
		})
	}
	return nil
}
