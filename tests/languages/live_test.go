package languages

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/pkg/bus/embedded"
	"github.com/billet-sched/billet/tests/expect"
)

// A pool cannot be made to drop or repeat an event on cue, so here the test plays the
// worker on a real server.
func TestALiveSubscriptionsFaults(t *testing.T) {
	t.Parallel()
	for name, l := range languages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, err := embedded.Start(embedded.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir()})
			expect.NoError(t, err)
			t.Cleanup(server.Stop)
			nc, err := nats.Connect(server.URL())
			expect.NoError(t, err)
			t.Cleanup(nc.Close)
			js, err := jetstream.New(nc)
			expect.NoError(t, err)
			inbox, err := js.CreateStream(t.Context(), jetstream.StreamConfig{
				Name:     "inbox",
				Subjects: []string{"billet.default.submit.*"},
				MaxMsgs:  1,
				Discard:  jetstream.DiscardNew,
			})
			expect.NoError(t, err)
			s := session{language: l, pool: &pool{env: []string{"NATS_URL=" + server.URL(), "BILLET_CLIENT=ann"}}}
			const document = `{"tasks": [{"command": ["true"]}, {"command": ["true"]}]}`

			x := s.submit(t, document)
			context := x.shows(`^submitted 1 as context (.+)`)[1]
			for _, event := range []string{
				`{"seq": 4, "kind": "rejected", "submission": 2, "reason": "another's"}`,
				`{"seq": 5, "kind": "succeeded", "task": "a", "context": "OURS"}`,
				`{"seq": 5, "kind": "succeeded", "task": "a", "context": "OURS"}`,
				`{"seq": 6, "kind": "succeeded", "task": "x", "context": "another"}`,
				`{"seq": 8, "kind": "succeeded", "task": "b", "context": "OURS"}`,
			} {
				expect.NoError(t, nc.Publish("billet.default.events.any._", []byte(strings.ReplaceAll(event, "OURS", context))))
			}
			x.ends(1, fmt.Sprintf(`^events were missed; ask: billet wait --context %s\n$`, context))
			if len(x.lines) != 2 || x.lines[1] != "event succeeded a" {
				t.Errorf("it shows %q, want the first task's end once", x.lines)
			}

			s.submit(t, document).ends(1, "maximum messages exceeded")
			if info, err := inbox.Info(t.Context()); err != nil || info.State.LastSeq != 1 {
				t.Errorf("the inbox is %+v, %v; want the first document alone", info, err)
			}
		})
	}
}
