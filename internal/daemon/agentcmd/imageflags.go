package agentcmd

import (
	"github.com/spf13/pflag"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/agent/image/remote"
	"github.com/billet-sched/billet/internal/text/sizeflag"
	"github.com/billet-sched/billet/pkg/api"
)

// imageFlags say how container images are pulled and kept.
type imageFlags struct {
	cacheSize, auth string
	insecure        []string
}

func (f *imageFlags) register(set *pflag.FlagSet) {
	set.StringVar(&f.cacheSize, "image-cache-size", api.Quantity(agent.DefaultImageCacheSize).Text(api.Memory),
		"`size` of the unpacked images to keep for later tasks")
	set.StringVar(&f.auth, "registry-auth", "", "Docker config `file` with the logins that this host pulls images with")
	set.StringSliceVar(&f.insecure, "insecure-registry", nil,
		"a registry, as `HOST[:PORT]`, that needs neither TLS nor a good certificate; repeat for more")
}

func (f imageFlags) apply(cfg *agent.Config, check func(flag string, err error)) {
	size, err := sizeflag.Parse(f.cacheSize)
	check("image-cache-size", err)
	// Zero in a Config is the default, and nothing fits in one byte.
	cfg.ImageCacheSize = max(int64(size), 1)
	cfg.RegistryAuth = f.auth
	if f.auth != "" {
		check("registry-auth", remote.CheckAuthFile(f.auth))
	}
	cfg.InsecureRegistries = f.insecure
	for _, registry := range f.insecure {
		check("insecure-registry", remote.CheckRegistry(registry))
	}
}
