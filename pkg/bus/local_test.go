package bus

import (
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/platform/peer"
)

func TestOnlyAServerWithoutTLSHasItsUserChecked(t *testing.T) {
	for name, c := range map[string]struct {
		options nats.Options
		checked bool
	}{
		"plain":    {nats.Options{Servers: []string{"nats://127.0.0.1:4222"}}, true},
		"secure":   {nats.Options{Secure: true}, false},
		"a scheme": {nats.Options{Servers: []string{"tls://127.0.0.1:4222"}}, false},
	} {
		if err := checkLocalServers(new(peer.Dialer), AsHost("h"))(&c.options); err != nil {
			t.Fatal(err)
		}
		if checked := c.options.CustomDialer != nil; checked != c.checked {
			t.Errorf("%s: checked = %v", name, checked)
		}
	}
}
