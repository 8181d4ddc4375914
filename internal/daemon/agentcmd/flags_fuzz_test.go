package agentcmd

import (
	"maps"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/pkg/api"
)

// FuzzHostFlags demands that flags either describe a valid host, or are refused by name.
func FuzzHostFlags(f *testing.F) {
	f.Add("h1", "cpu=4,memory=8Gi,gpu=2", "rack=r7", "ssd,fast", "1Mi")
	f.Add("a.b", " cpu = 500m ,", "a==b", `"a,b"`, "4 KiB")
	f.Add("*", "CPU=1", "=", "a b", "-1")
	f.Fuzz(func(t *testing.T, id, capacity, label, tags, outputLimit string) {
		var given flags
		cmd := &cobra.Command{}
		given.register(cmd)
		if cmd.ParseFlags([]string{"--id", id, "--capacity", capacity, "--label", label, "--tag", tags, "--output-limit", outputLimit}) != nil {
			return
		}
		cfg, err := given.config()
		if err != nil {
			if !strings.HasPrefix(err.Error(), "--") {
				t.Fatalf("no flag is named in: %v", err)
			}
			return
		}
		if err := cfg.Host.Validate(); err != nil || cfg.OutputLimit <= 0 {
			t.Fatalf("accepted %+v with an output limit of %d: %v", cfg.Host, cfg.OutputLimit, err)
		}
		if back, err := api.ParseResources(cfg.Host.Capacity.String()); err != nil || !maps.Equal(back, cfg.Host.Capacity) {
			t.Fatalf("%v reads back as %v, %v", cfg.Host.Capacity, back, err)
		}
	})
}
