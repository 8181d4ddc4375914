package tests

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"
)

func TestShippedNATSConfigIsDurable(t *testing.T) {
	opts, err := server.ProcessConfigFile("../deploy/nats.conf")
	must(t, err)
	if !opts.JetStream || opts.StoreDir == "" || !opts.SyncAlways {
		t.Errorf("JetStream: %t, in %q, syncing every write: %t", opts.JetStream, opts.StoreDir, opts.SyncAlways)
	}
	if opts.MaxPayload != 8<<20 {
		t.Errorf("max_payload is %d, want 8 MiB as in the embedded server", opts.MaxPayload)
	}
}
