package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// copyingTask returns a task whose output "copy" is its input, which has so many random bytes.
func copyingTask(c *harness.Cluster, id string, size int) (task api.Task, content string) {
	data := make([]byte, size)
	rand.Read(data)
	task = c.ScriptTask(id, "cp data copy")
	task.Inputs = []api.Input{{Path: c.WriteFile(id+".in", string(data)), To: "data"}}
	task.Outputs = []string{"copy"}
	return task, string(data)
}

func checkCopied(c *harness.Cluster, id, content string) {
	c.T.Helper()
	c.AwaitState(id, api.Succeeded)
	c.Retry(func() error {
		_, err := c.Client.Fetch(c.Context(), id, c.Path(id+".out"), client.FetchOptions{})
		return err
	})
	if got := harness.ReadFile(c.T, c.Path(id+".out/copy")); got != content {
		c.T.Errorf("the output has %d bytes, and differs from the input of %d", len(got), len(content))
	}
}

// checkStoreRefuses sends a request to the file store until it has an answer, which must be a failure with a code.
func checkStoreRefuses[Request protocol.Query, Reply any](
	c *harness.Cluster, nc *nats.Conn, subject func(op string) string, op protocol.Op[Request, Reply], req Request, code protocol.FailureCode,
) {
	c.T.Helper()
	req.Header().Version = protocol.Version
	expect.Eventually(c.T, func() error {
		msg, err := nc.Request(subject(op.Name()), codec.MustMarshal(req), 3*protocol.MaxHold)
		if err != nil {
			return err
		}
		_, err = op.DecodeReply(msg.Data)
		failure, refused := errors.AsType[*protocol.Failure](err)
		if refused && failure.Code == protocol.Behind {
			return err
		}
		if !refused || failure.Code != code {
			c.T.Errorf("%s gives %v, want the code %s", subject(op.Name()), err, code)
		}
		return nil
	})
}

// awaitOrderToStart returns the first attempt that a subscription to a host's orders starts.
func awaitOrderToStart(c *harness.Cluster, orders *nats.Subscription) (key string, spec protocol.ExecSpec) {
	for {
		msg, err := orders.NextMsgWithContext(c.Context())
		expect.NoError(c.T, err)
		var order protocol.Order
		expect.NoError(c.T, codec.Unmarshal(msg.Data, &order))
		if len(order.Start) > 0 {
			return order.Start[0].Key, order.Start[0].ExecSpec
		}
	}
}

func TestOnlyItsOwnerAndItsHostGetATasksFiles(t *testing.T) {
	t.Parallel()
	secured := harness.StartSecured(t, true)
	c := secured.Cluster
	done, content := copyingTask(c, "done", 1<<20)
	c.Submit(done)
	checkCopied(c, "done", content)
	stream, err := c.JS.Stream(c.Context(), pool.StreamName(streams.Files))
	expect.NoError(t, err)
	if replicas := stream.CachedInfo().Config.Replicas; replicas != 3 {
		t.Errorf("the files have %d replicas", replicas)
	}

	orders, err := c.NC.SubscribeSync(pool.Orders("h1"))
	expect.NoError(t, errors.Join(err, c.NC.Flush()))
	held := c.HeldTask("held")
	held.Inputs = done.Inputs
	held.Outputs = []string{"*"}
	c.StartTask(held)
	key, spec := awaitOrderToStart(c, orders)
	manifest := protocol.Digest(spec.Inputs[0].Manifest)

	for _, other := range []struct {
		name, creds string
		storing     protocol.FailureCode
	}{{"bob", "clients/bob", protocol.Unannounced}, {"reader", "clients/reader", protocol.Unannounced}, {"h2", "hosts/h2", protocol.Forbidden}} {
		identity, subjectOf := bus.AsClient(other.name), pool.Query
		if other.name == "h2" {
			identity, subjectOf = bus.AsHost(other.name), pool.Chunk
		}
		nc := secured.Dial(secured.LastServer, other.creds, identity)
		subject := func(op string) string { return subjectOf(other.name, op) }
		scope := protocol.FileScope{Key: key}
		checkStoreRefuses(c, nc, subject, protocol.OpFilesOutputs, &protocol.OutputsRequest{Scope: scope, Task: "done"}, protocol.Forbidden)
		checkStoreRefuses(c, nc, subject, protocol.OpFilesPut, &protocol.PutRequest{Scope: scope, Chunk: manifest}, other.storing)
		scope.Owner = "ann"
		get := &protocol.GetRequest{Scope: scope, Manifest: manifest, Chunk: manifest}
		checkStoreRefuses(c, nc, subject, protocol.OpFilesGet, get, protocol.Forbidden)
	}
	if _, err := secured.ClientOf("reader").Submit(c.Context(), api.Document{Tasks: []api.Task{done}}); err == nil {
		t.Error("a reader has uploaded and submitted")
	}

	// Knowing the manifest does not make it an input of another owner's task, or an output of the host's attempt.
	stolen := c.QuickTask("stolen")
	stolen.Inputs = spec.Inputs
	bob := secured.ClientOf("bob")
	expect.Eventually(t, func() error {
		_, err := bob.Submit(c.Context(), api.Document{Tasks: []api.Task{stolen}})
		if err == nil {
			t.Fatal("bob has submitted ann's files")
		}
		return expect.That(strings.Contains(err.Error(), "does not have an input's files"), "bob's submission gives %v", err)
	})
	report := protocol.Report{Key: key, Started: true, Outcome: protocol.Exited, ExitCode: new(0), Outputs: manifest}
	reports := codec.MustMarshal(protocol.Reports{Version: protocol.Version, Reports: []protocol.Report{report}})
	h1 := secured.Dial(c.URL, "hosts/h1", bus.AsHost("h1"))
	expect.Eventually(t, func() error {
		_, err := h1.Request(pool.Report("h1"), reports, 3*protocol.MaxHold)
		return err
	})
	if status := c.AwaitState("held", api.Failed); !strings.Contains(status.Reason, "did not store its outputs") {
		t.Errorf("the task has failed because %s", status.Reason)
	}
	c.Release("held")
}

func TestAFullFileStoreStopsNothingElse(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, WorkerFlags: []string{"--files-size", "4Mi", "--files-per-owner", "4Mi"}})
	tooLarge, _ := copyingTask(c, "too-large", 4<<20)
	_, err := c.Client.Submit(c.Context(), api.Document{Tasks: []api.Task{tooLarge}})
	if !errors.Is(err, client.ErrFull) || !strings.Contains(err.Error(), "--files-") {
		t.Errorf("an input that does not fit gives %v", err)
	}

	fits, content := copyingTask(c, "fits", 2<<20)
	c.Submit(fits)
	checkCopied(c, "fits", content)
	greedy := c.ScriptTask("greedy", "head -c 3000000 /dev/urandom >out")
	greedy.Outputs = []string{"out"}
	c.Submit(greedy, c.QuickTask("plain"))
	if status := c.AwaitState("greedy", api.Failed); !strings.Contains(status.Reason, "--files-") {
		t.Errorf("the task has failed because %s", status.Reason)
	}
	c.CheckRanOnce("plain")
	checkCopied(c, "fits", content)
}

func TestAnOwnerCanKeepChangingALargeInput(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, WorkerFlags: []string{"--files-size", "8Mi"}})
	for i := range 4 {
		task, _ := copyingTask(c, fmt.Sprint("try-", i), 3<<20)
		task.Outputs = nil
		c.Submit(task)
		c.AwaitState(task.ID, api.Succeeded)
	}
}

func TestTransfersOutliveTheWriter(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Hosts: 1})
	// The first request of each transfer: the client's upload, the host's fetch, and the host's upload.
	var begun []*nats.Subscription
	for _, subject := range []string{
		pool.Query("*", protocol.OpFilesPut.Name()), pool.Chunk("*", protocol.OpFilesGet.Name()), pool.Chunk("*", protocol.OpFilesPut.Name()),
	} {
		sub, err := c.NC.SubscribeSync(subject)
		expect.NoError(t, errors.Join(err, sub.AutoUnsubscribe(1), c.NC.Flush()))
		begun = append(begun, sub)
	}
	task, content := copyingTask(c, "large", 24<<20)
	submitted := make(chan error, 1)
	go func() {
		submitted <- expect.Poll(func() error {
			_, err := c.Client.Submit(t.Context(), api.Document{Tasks: []api.Task{task}})
			return err
		})
	}()
	for _, sub := range begun {
		_, err := sub.NextMsgWithContext(c.Context())
		expect.NoError(t, err)
		writer := c.Writer()
		writer.Kill()
		writer.Start()
	}
	expect.NoError(t, <-submitted)
	checkCopied(c, "large", content)
	if attempts := c.Events("large").OfKind(api.EventAssigned); len(attempts) != 1 {
		t.Errorf("the task was assigned %d times", len(attempts))
	}
}

func TestFilesTravelThroughALeafNode(t *testing.T) {
	t.Parallel()
	hub := harness.ReserveAddress(t)
	leaf := harness.ReserveAddress(t)
	c := harness.StartServer(t, "", fmt.Sprintf("leafnodes {listen: %q}", hub))
	c.LaunchServer("leaf", fmt.Sprintf("listen: %q\nleafnodes {remotes: [{url: %q}]}", leaf, "nats://"+hub))
	c.AddWorker()
	c.AwaitHost(c.AddAgent("--server", leaf), api.HostUp)
	task, content := copyingTask(c, "far", 3<<20)
	c.Submit(task)
	checkCopied(c, "far", content)
}

func TestTheFileStoreKeepsToAnAccountsLimits(t *testing.T) {
	t.Parallel()
	for limits, refusal := range map[string]string{"max_file: 256M, max_bytes_required: true": "", "max_streams: 8": "max_streams"} {
		t.Run(limits, func(t *testing.T) {
			t.Parallel()
			c := harness.StartServer(t, "", account(limits))
			c.AddWorker()
			c.AwaitHost(c.AddAgent(), api.HostUp)
			task, content := copyingTask(c, "limited", 1<<20)
			if refusal == "" {
				c.Submit(task)
				checkCopied(c, "limited", content)
				return
			}
			_, err := c.Client.Submit(c.Context(), api.Document{Tasks: []api.Task{task}})
			if !errors.Is(err, client.ErrFull) || !strings.Contains(err.Error(), refusal) {
				t.Errorf("the submission gives %v", err)
			}
		})
	}
}

// A service stays its owner's, so its hosts could never read an administrator's files.
func TestAnAdministratorCannotGiveAServiceOtherFiles(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, WorkerFlags: []string{"--administrator", "admin"}})
	c.WriteFile("page", "the owner's")
	document := c.WriteFile("web.yaml", "services: [{name: web, command: [sleep, '600'], inputs: [page]}]")
	if r := c.Billet("submit", document); r.Code != 0 {
		t.Fatalf("billet submit gave %+v", r)
	}
	c.WriteFile("page", "the administrator's")
	if r := c.Billet("submit", "--client", "admin", document); r.Code == 0 || !strings.Contains(r.Stderr, "only its owner") {
		t.Errorf("billet submit gave %+v", r)
	}
	c.DeleteService("web")
}
