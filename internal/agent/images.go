package agent

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/image"
	"github.com/billet-sched/billet/internal/agent/image/remote"
	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/text/imagespec"
)

// DefaultImageCacheSize is the default of Config.ImageCacheSize.
const DefaultImageCacheSize = 20 << 30

// setUpImages follows the making of a.inputs. known has the keys of what the supervisor has.
// A replica keeps its image between runs too, so that it can restart without the registry.
func (a *agent) setUpImages(stored reconcile.State, known []string) {
	a.images = image.New(image.Config{
		Dir:        a.dir,
		Registries: remote.Config{AuthFile: a.RegistryAuth, Insecure: a.InsecureRegistries},
		CacheSize:  a.ImageCacheSize,
		FreeInputs: a.inputs.Free,
		MakeRoom:   a.cleaner.MakeRoom,
		Log:        a.Log,
	}, slices.AppendSeq(slices.Clone(known), maps.Keys(stored.Replicas)))
	a.inputs.FreeImages = a.images.Free
	a.transfers.goroutines.Go(func() { a.images.Run(a.transfers.ctx) })
}

// freeCaches takes from the inputs first, since those come from the pool and not from afar.
func (a *agent) freeCaches(amount diskspace.Amount) {
	before := a.dir.Disk().Free
	a.inputs.Free(amount)
	a.images.Free(amount.Minus(a.dir.Disk().Free.Minus(before)))
}

// withoutRegistryAuth returns the env that work may see. The login for its image is for the agent alone.
func withoutRegistryAuth(image string, env map[string]string) map[string]string {
	if image != "" {
		env = maps.Clone(env)
		delete(env, imagespec.LoginVariable)
	}
	return env
}

func taskImage(of protocol.Attempt) image.Request {
	r := image.Request{Key: of.Key, Owner: of.Owner, Image: of.Image, Digest: of.ImageDigest, Auth: of.Env[imagespec.LoginVariable]}
	if index, inArray := of.Env["BILLET_INDEX"]; inArray && of.Number == 1 {
		r.Array = strings.TrimSuffix(of.Task, "."+index)
	}
	return r
}

// replicaImage holds the image under a key, which is the replica's or one of its runs'.
func replicaImage(key string, of protocol.Replica) image.Request {
	return image.Request{Key: key, Owner: of.Owner, Image: of.Image, Digest: of.ImageDigest, Auth: of.Env[imagespec.LoginVariable]}
}

// imageResult has a digest if the image was only resolved, and a root if it was pulled.
type imageResult struct {
	digest string
	root   *driver.Image
}

// addImage has a transfer begin by pulling an image, if the request names one. While the pool has yet to pin the
// image to a digest, the transfer does nothing but resolve its tag. The result is set when the transfer finishes.
func (a *agent) addImage(t *transfer, r image.Request) *imageResult {
	result := new(imageResult)
	if r.Image == "" {
		return result
	}
	r.Watch = func(progress func() image.Progress) {
		t.describeAs(func() string { return describePull(progress()) })
	}
	rest := t.work
	t.work = func(ctx context.Context, progress files.Progress) (err error) {
		t.describeAs(func() string { return pullingImage })
		r.User = a.sharedUser
		if a.submitters != nil {
			// A replica's image is fetched before anything else has needed the account.
			r.User, err = a.findAccount(ctx, r.Owner)
			if err != nil {
				return err
			}
		}
		if r.Digest == "" {
			result.digest, err = a.images.Resolve(ctx, r)
		} else {
			result.root, err = a.images.Pull(ctx, r)
		}
		if err != nil {
			return fmt.Errorf("its image %s cannot be pulled to host %s: %w", r.Image, a.Host.ID, err)
		}
		if r.Digest == "" || rest == nil {
			return nil
		}
		t.describeAs(nil)
		return rest(ctx, progress)
	}
	return result
}

const pullingImage = "pulling its image"

func describePull(p image.Progress) string {
	switch {
	case p.Away != "":
		return imagespec.WaitingForRegistry + p.Away
	case p.Done < p.Total:
		return fmt.Sprintf("%s: %s of %s", pullingImage, sizeText(p.Done), sizeText(p.Total))
	case p.Unpacking:
		return "unpacking its image"
	}
	return pullingImage
}
