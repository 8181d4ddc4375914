package agentcmd

import (
	"testing"

	"github.com/nats-io/nats.go"
)

func TestAServersUserIsCheckedOnlyWithoutTLS(t *testing.T) {
	for url, checked := range map[string]bool{"nats://127.0.0.1": true, "127.0.0.1": true, "tls://127.0.0.1": false, "wss://127.0.0.1": false} {
		options := nats.Options{Servers: []string{url}}
		if err := new(trustedDialer).install(&options); err != nil || (options.CustomDialer != nil) != checked {
			t.Errorf("%s: the dialer is %v, and the error %v", url, options.CustomDialer, err)
		}
	}
}
