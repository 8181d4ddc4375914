package agent_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/pkg/api"
)

const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

func TestEveryOutcomeIsReported(t *testing.T) {
	t.Parallel()
	r := joined(t)
	slow, absent, empty, huge := script("slow", "sleep 600"), script("absent", ""), script("empty", ""), script("huge", "true")
	slow.Timeout, empty.Command, huge.Resources = 10*time.Millisecond, nil, api.Resources{api.CPU: 2000 * api.Core}
	// This command also makes the order too large for one message.
	absent.Command = []string{strings.Repeat("x", 2<<20)}
	r.start(script("ok", "true"), script("bad", "exit 3"), script("cancelled", "sleep 600"), slow, absent, empty, huge)
	r.started("cancelled")
	r.order(protocol.Order{Stop: []string{"cancelled", "unborn"}, Keep: []string{"unknown"}})

	r.wantEnd("ok", protocol.Exited, 0)
	r.wantEnd("bad", protocol.Exited, 3)
	r.wantEnd("slow", protocol.TimedOut, 143)
	r.wantEnd("cancelled", protocol.Stopped, 143)
	r.wantEnd("unborn", protocol.Stopped, -1)
	r.wantEnd("unknown", protocol.Lost, -1)
	r.wantEnd("empty", protocol.Exited, -1)
	if report := r.wantEnd("absent", protocol.Exited, 127); report.Started || len(report.Reason) > 2000 {
		t.Errorf("started: %v, with a reason of %d bytes", report.Started, len(report.Reason))
	}
	if report := r.wantEnd("huge", protocol.Declined, -1); !strings.Contains(report.Reason, "cpu") {
		t.Errorf("reason = %q", report.Reason)
	}
}

func TestEnvironment(t *testing.T) {
	t.Setenv("NATS_URL", "nats://user:secret@127.0.0.1:1")
	t.Setenv("NATS_CREDS", "/etc/billet/agent.creds")
	t.Setenv("HTTPS_PROXY", "http://127.0.0.1:1")
	t.Setenv("CUDA_VISIBLE_DEVICES", "4,6")
	t.Setenv("PATH", t.TempDir())
	r := joined(t, func(c *agent.Config) { c.Host.Capacity[api.GPU] = 2 * api.Device })
	gpu, plain := script("gpu", ""), script("plain", "")
	gpu.Command, plain.Command = []string{"/usr/bin/env"}, []string{"/usr/bin/env"}
	gpu.Resources, gpu.GPUs = api.Resources{api.CPU: 1500, api.Memory: 1 << 20, api.GPU: 250}, []int{1}
	gpu.Env, gpu.Traceparent = map[string]string{"MODE": "quick", "LANG": "C", "CUDA_VISIBLE_DEVICES": "4"}, traceparent
	r.start(gpu, plain)

	got, _ := r.follow("gpu")
	want := []string{
		"BILLET_ATTEMPT=1", "BILLET_CONTEXT=c", "BILLET_CPU=1.5", "BILLET_GPU=0.25", "BILLET_GPU_IDS=6", "BILLET_HOST=" + hostID,
		"BILLET_MEMORY=1048576", "BILLET_POOL=default", "BILLET_TASK=task-gpu", "BILLET_TASK_DIR=" + r.workDir("gpu"),
		"CUDA_DEVICE_ORDER=PCI_BUS_ID", "CUDA_VISIBLE_DEVICES=6", "HOME=" + r.workDir("gpu"), "LANG=C", "MODE=quick",
		"PATH=" + os.Getenv("PATH"), "TRACEPARENT=" + traceparent, "",
	}
	if diff := cmp.Diff(want, withoutLogin(t, got)); diff != "" {
		t.Error(diff)
	}
	if got, _ := r.follow("plain"); !strings.Contains(got, "\nCUDA_VISIBLE_DEVICES=\n") || strings.Contains(got, "TRACEPARENT") {
		t.Errorf("a task with no GPU and no trace got:\n%s", got)
	}
}

func TestRunSpanParentsTheProcess(t *testing.T) {
	t.Parallel()
	spans := tracetest.NewSpanRecorder()
	r := joined(t, func(c *agent.Config) {
		c.Tracer = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test")
	})
	a := script("a", `printf %s "$TRACEPARENT"`)
	a.Traceparent = traceparent
	r.start(a)
	r.wantEnd("a", protocol.Exited, 0)

	if len(spans.Ended()) != 1 {
		t.Fatalf("%d spans ended", len(spans.Ended()))
	}
	span := spans.Ended()[0]
	trace := span.SpanContext().TraceID()
	if parent := fmt.Sprintf("00-%s-%s-01", trace, span.Parent().SpanID()); span.Name() != "run" || parent != traceparent {
		t.Errorf("span %q has parent %s", span.Name(), parent)
	}
	if got, _ := r.follow("a"); got != fmt.Sprintf("00-%s-%s-01", trace, span.SpanContext().SpanID()) {
		t.Errorf("TRACEPARENT = %q", got)
	}
}

func TestOutputRequests(t *testing.T) {
	t.Parallel()
	r := joined(t)
	if out := r.ask(protocol.OutputRequest{Key: "a", Stdout: 5}); out.Done || out.Error != "" || out.Stdout.Next != 5 {
		t.Errorf("before the order: %+v", out)
	}
	if out := r.ask(protocol.OutputRequest{Key: "a", Ended: true, Wait: true}); !out.Done {
		t.Errorf("for an attempt that never ran: %+v", out)
	}
	for _, bad := range []protocol.OutputRequest{{Key: "../tasks"}, {Key: "a", Stderr: -1}} {
		if out := r.ask(bad); out.Error == "" {
			t.Errorf("%+v gave %+v", bad, out)
		}
	}
	r.start(script("a", "head -c 700000 /dev/zero; echo oops >&2"))
	if stdout, stderr := r.follow("a"); len(stdout) != 700000 || stderr != "oops\n" {
		t.Errorf("%d bytes of stdout, and stderr %q", len(stdout), stderr)
	}
}

func TestGapAsksForAFullOrder(t *testing.T) {
	t.Parallel()
	r := joined(t)
	r.must(r.worker.Publish(pool.Orders(hostID), []byte("not an order")))
	r.number++
	r.start(script("early", "true"))
	if asked := r.resync(protocol.Order{}); asked.Number != 1 || asked.Memory == nil {
		t.Errorf("heartbeat = %+v", asked)
	}
	if _, err := os.Stat(r.workDir("early")); err == nil {
		t.Error("the order after the gap was obeyed")
	}
}

func TestRefusalIsLoggedOnce(t *testing.T) {
	t.Parallel()
	r := joined(t)
	for range 3 {
		r.must(r.worker.Publish(pool.Orders(hostID), codec.MustMarshal(protocol.Order{Host: hostID, Instance: r.instance, Refusal: "name in use"})))
	}
	r.start(script("a", "true"))
	r.wantEnd("a", protocol.Exited, 0)
	if n := r.logged("name in use"); n != 1 {
		t.Errorf("logged %d times", n)
	}
}

func TestReportsWaitOutARefusingInbox(t *testing.T) {
	t.Parallel()
	r := joined(t)
	r.setInbox(1)
	r.start(script("a", "exit 2"))
	r.awaitLog("did not take a report")
	r.setInbox(0)
	r.wantEnd("a", protocol.Exited, 2)
}

func TestAnUnconfirmedExitIsStoredWithoutAHeartbeat(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.startAgent()
	r.resync(protocol.Order{Interval: time.Hour})
	r.start(script("a", "exit 2"))
	r.wantEnd("a", protocol.Exited, 2)
	// The supervisor moves its record here once the journal has the result.
	result := filepath.Join(r.workDir("a"), "..", "result")
	for giveUp := time.Now().Add(testTimeout); ; time.Sleep(time.Millisecond) {
		if _, err := os.Stat(result); err == nil {
			return
		} else if time.Now().After(giveUp) {
			t.Fatal(err)
		}
	}
}

// BenchmarkTasks runs true on a host with 32 slots, from the order to the
// confirmation of the stored report, with every sync of agent and server.
func BenchmarkTasks(b *testing.B) {
	r := joined(b)
	b.ResetTimer()
	for ordered, ended := 0, 0; ended < b.N; {
		var o protocol.Order
		r.await("an end", func() bool {
			for key, report := range r.reports {
				delete(r.reports, key)
				if report.Outcome != "" {
					o.Forget = append(o.Forget, key)
				}
			}
			return ordered == 0 || len(o.Forget) > 0
		})
		for ended += len(o.Forget); ordered < min(b.N, ended+32); ordered++ {
			o.Start = append(o.Start, protocol.Attempt{Key: fmt.Sprint(ordered), ExecSpec: protocol.ExecSpec{Command: []string{"true"}}})
		}
		r.order(o)
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "tasks/s")
}
