package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// ImageRuns is the result of timing `true` in a cached image. Times are medians in
// milliseconds, from the start of a process to its exit.
type ImageRuns struct {
	// Ratio is Image over the sum of Runc and Plain.
	Ratio float64 `json:"ratio"`
	// Image is for `billet run --image`, Runc for `runc run` on the same files, and Plain for `billet run`.
	Image float64 `json:"image_ms"`
	Runc  float64 `json:"runc_ms"`
	Plain float64 `json:"plain_ms"`
	Runs  int     `json:"runs"`
}

// TimeImageRuns starts the three in turn, so many times each. It returns an error unless each
// exits with 0, every task succeeded once, and no layer was pulled while it was timing.
func TimeImageRuns(ctx context.Context, billet string, runs int, opts Options) (ImageRuns, error) {
	if opts.Remote() {
		return ImageRuns{}, errOwnServer
	}
	runc, err := exec.LookPath("runc")
	if err != nil {
		return ImageRuns{}, fmt.Errorf("find the runtime to compare with: %w", err)
	}
	r, err := newHostHarness(ctx, opts, 1)
	if err != nil {
		return ImageRuns{}, err
	}
	defer r.close()
	result, err := r.timeImageRuns(billet, runc, runs)
	if err != nil {
		return result, r.rootCause(err)
	}
	return result, nil
}

func (r hostHarness) timeImageRuns(billet, runc string, runs int) (ImageRuns, error) {
	bundle := filepath.Join(r.dir, "bundle")
	root := filepath.Join(bundle, "rootfs")
	program, err := makeRoot(r.ctx, root)
	if err != nil {
		return ImageRuns{}, fmt.Errorf("build the image: %w", err)
	}
	image, err := r.serveImage(root)
	if err != nil {
		return ImageRuns{}, fmt.Errorf("serve the image: %w", err)
	}
	if err := writeRuncConfig(r.ctx, runc, bundle, program); err != nil {
		return ImageRuns{}, fmt.Errorf("configure runc: %w", err)
	}

	var inImage, inRunc, plain []time.Duration
	round := func() error {
		return errors.Join(
			timeCommand(&inImage, r.billetRunWith(billet, "--image", image.name, "--", program)),
			timeCommand(&inRunc, exec.CommandContext(r.ctx, runc, "--root", filepath.Join(r.dir, "runc"), "run", "--bundle", bundle, filepath.Base(r.dir))),
			timeCommand(&plain, r.billetRun(billet, program)),
		)
	}
	r.progressf("pulling the image")
	if err := round(); err != nil {
		return ImageRuns{}, err
	}
	pulled := image.blobsServed.Load()
	r.progressf("timing %d runs of each", runs)
	for i := range runs {
		if err := round(); err != nil {
			return ImageRuns{}, err
		}
		r.throttledProgressf("%d of %d runs have ended", i+1, runs)
	}
	if now := image.blobsServed.Load(); pulled == 0 || now != pulled {
		return ImageRuns{}, fmt.Errorf("the result is wrong: the first run pulled %d blobs, and the others %d", pulled, now-pulled)
	}
	// The first round is not timed.
	milliseconds := func(times []time.Duration) float64 { return median(times[1:]).Seconds() * 1000 }
	result := ImageRuns{Image: milliseconds(inImage), Runc: milliseconds(inRunc), Plain: milliseconds(plain), Runs: runs}
	result.Ratio = result.Image / (result.Runc + result.Plain)
	return result, newEventChecker(1).await(r.events, len(inImage)+len(plain))
}

// timeCommand runs a command that must succeed, and appends its time to a list.
func timeCommand(times *[]time.Duration, cmd *exec.Cmd) error {
	began := time.Now()
	if message, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, message)
	}
	*times = append(*times, time.Since(began))
	return nil
}

// writeRuncConfig gives a bundle runc's own defaults, but the host's network, as a task has.
func writeRuncConfig(ctx context.Context, runc, bundle, program string) error {
	cmd := exec.CommandContext(ctx, runc, "spec", "--bundle", bundle, fmt.Sprint("--rootless=", os.Geteuid() != 0))
	if message, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, message)
	}
	path := filepath.Join(bundle, "config.json")
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var spec specs.Spec
	if err := json.Unmarshal(data, &spec); err != nil {
		return err
	}
	spec.Process.Args = []string{program}
	spec.Process.Terminal = false
	spec.Linux.Namespaces = slices.DeleteFunc(spec.Linux.Namespaces, func(n specs.LinuxNamespace) bool {
		return n.Type == specs.NetworkNamespace
	})
	data, err = json.Marshal(spec)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}
