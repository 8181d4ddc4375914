// Package admit accepts or rejects what clients submit: documents of tasks and services, and the
// pool's settings. It checks what only the pool can know: taken ids, queues, and limits.
package admit

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"strconv"
	"time"

	"github.com/billet-sched/billet/internal/platform/mutation"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/api"
)

// Submission is one message of the submissions stream.
type Submission struct {
	Seq uint64
	// Stored is when JetStream took it.
	Stored time.Time
	Client string
	// Documents have been validated. A message that cannot be read is one document with an error.
	Documents []api.Decoded
}

// Lifecycle takes over the tasks that are accepted.
type Lifecycle interface {
	Admitted(entry *task.Task)
	ForgetLarge(owner string, bytes int, keep map[string]bool)
}

// Replicas checks and runs services.
type Replicas interface {
	CheckUpdate(spec *api.Service, client string) (field string, err error)
	CheckTotals(changed []api.Service) error
	Put(spec *api.Service, client, trace string)
	HostsChanged(cause, trace string) string
}

// Gate has the rules of admission. It keeps nothing.
type Gate struct {
	*step.Step
	lifecycle Lifecycle
	replicas  Replicas
}

// New returns a gate.
func New(s *step.Step, lifecycle Lifecycle, replicas Replicas) *Gate {
	return &Gate{Step: s, lifecycle: lifecycle, replicas: replicas}
}

// Submit accepts or rejects each document of a submission, as a whole.
func (g *Gate) Submit(m Submission) {
	for i, decoded := range m.Documents {
		err := decoded.Err
		if err == nil {
			err = g.admit(g.newDocument(m, i))
		}
		if err != nil {
			what := change.Refused{Message: protocol.Cursor{Submissions: m.Seq}, Document: i}
			g.Reject(what, m.Client, decoded.Document.Traceparent, err)
		}
	}
}

// document is one document on its way in.
type document struct {
	api.Document
	client string
	stored time.Time
	// name is the context of the tasks that name none, and begins the ids of those that have none.
	name string
	// ids has those that the document gives its entries, and memberLike the arrays whose members some of them look like.
	ids, memberLike map[string]bool
	// newTasks and newBytes are what the entries that the pool lacks would add to it. The check counts them.
	newTasks, newBytes int
	// newWithOutputs counts those of newTasks that name outputs.
	newWithOutputs int
}

func (g *Gate) newDocument(m Submission, index int) *document {
	d := &document{Document: m.Documents[index].Document, client: m.Client, stored: m.Stored, memberLike: map[string]bool{}}
	// The name is the same whichever worker reads the message.
	d.name = fmt.Sprintf("doc-%d", m.Seq)
	if index > 0 {
		d.name += fmt.Sprintf(".%d", index)
	}
	for g.Tasks.Context(d.name) != nil {
		d.name += "+"
	}
	d.ids = make(map[string]bool, len(d.Tasks))
	for i := range d.Tasks {
		id := d.Tasks[i].ID
		d.ids[id] = true
		if array, _, ok := task.SplitMemberID(id); ok {
			d.memberLike[array] = true
		}
	}
	return d
}

func (g *Gate) admit(d *document) error {
	if err := g.check(d); err != nil {
		return err
	}
	if err := cmp.Or(g.replicas.CheckTotals(d.Services), g.checkServiceBytes(d), g.checkKeptOutputs(d)); err != nil {
		return err
	}
	if err := g.makeRoom(d); err != nil {
		return err
	}
	for i := range d.Services {
		g.replicas.Put(&d.Services[i], d.client, d.Traceparent)
	}
	g.Expect(2 * len(d.Tasks)) // Each is accepted, and then assigned or queued.
	before := len(g.Tasks.Entries())
	first := firstIDs{ofGang: map[string]string{}, withImage: map[string]string{}}
	for i := range d.Tasks {
		g.accept(d, i, first)
	}
	for _, entry := range g.Tasks.Entries()[before:] {
		g.lifecycle.Admitted(entry)
	}
	return nil
}

// firstIDs has the first entry of a document that was accepted for each gang, and with each image.
type firstIDs struct{ ofGang, withImage map[string]string }

// accept adds a document's entry, unless the pool has it already.
func (g *Gate) accept(d *document, index int, first firstIDs) {
	spec := &d.Tasks[index]
	id := spec.ID
	if id == "" || mutation.On(mutation.AcceptDuplicates) && g.Tasks.Named(id) != nil {
		id = g.makeUpID(d, index)
	}
	if g.Tasks.Named(id) != nil {
		return
	}
	context := cmp.Or(spec.Context, d.name)
	c := &change.Accepted{
		TaskRef: change.TaskRef{Task: id, Context: context, Trace: d.Traceparent},
		Owner:   d.client, Spec: spec, Fingerprint: fingerprint(spec, d.client, d.stored),
		Lazy: spec.Count > 0,
	}
	if known := g.Tasks.Context(context); known != nil {
		c.ResetsContext = g.startsAfresh(&known.Verdict)
		c.ResetsOwner = g.startsAfresh(known.VerdictFor(d.client))
	}
	if q, _ := g.QueueFor(spec.Queue, d.client); q.Path() != api.DefaultQueue {
		c.Queue = q.Path()
	}
	if spec.Gang != "" {
		first.ofGang[spec.Gang] = cmp.Or(first.ofGang[spec.Gang], id)
		c.Gang = first.ofGang[spec.Gang]
	}
	if spec.Image != "" {
		c.SameImageAs = first.withImage[spec.Image]
		first.withImage[spec.Image] = cmp.Or(c.SameImageAs, id)
	}
	g.Decide(c)
}

func (g *Gate) makeUpID(d *document, index int) string {
	id := fmt.Sprintf("%s-%d", d.name, index+1)
	for d.ids[id] || g.Tasks.Named(id) != nil || g.takenMemberID(d, id, d.Tasks[index].Count) != "" {
		id += "+"
	}
	return id
}

// startsAfresh reports whether a new task drops the forgotten ones from a verdict of its context.
func (g *Gate) startsAfresh(v *task.Verdict) bool {
	return v.Open() == 0 && v.HasForgotten() && g.Now().Sub(v.FailedAt()) > g.Config.KeepFor
}

// fingerprint tells a task from another that gets its id after the store has gone back in time.
// An id that the pool made up names one submission only. Fingerprints are stored, so what goes
// into them must not change for a task that an earlier release could accept.
func fingerprint(spec *api.Task, owner string, stored time.Time) uint64 {
	text := make([]byte, 0, 256)
	if spec.ID == "" {
		text = strconv.AppendInt(text, stored.UnixNano(), 10)
	}
	text = append(text, owner...)
	if spec.Image != "" {
		text = fmt.Appendf(text, "\x01%s%q", spec.Image, spec.Entrypoint)
	}
	for _, word := range spec.Command {
		text = append(text, 0)
		text = append(text, word...)
	}
	hash := fnv.New64a()
	hash.Write(text)
	return hash.Sum64()
}
