package image

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/agent/cache"
	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/image/layer"
	"github.com/billet-sched/billet/internal/agent/image/remote"
)

// parallelLayers is how many layers one pull works on at once. It leaves one of maxUnpacking to the others.
const parallelLayers = 3

// everyone is the audience of what was fetched with the host's login or with none.
const everyone = "for-everyone"

// pull is the work of one job. It keeps what it has fetched while it waits for the registry.
type pull struct {
	*Store
	job           *job
	repository    *remote.Repository
	owner, digest string
	account       layer.Account
	blobHold      *cache.Hold
	budget        budget

	mu sync.Mutex
	// used has the items of the cache that make up the image, by name.
	used map[string]cache.Item
	// downloads has the blobs that it has needed, by digest.
	downloads map[string]*download
}

func (p *pull) run(ctx context.Context) error {
	p.used = map[string]cache.Item{}
	p.downloads = map[string]*download{}
	p.blobHold = p.blobs.Hold()
	err := p.job.persist(ctx, p.repository, func() (err error) {
		p.job.image, err = p.assemble(ctx)
		return err
	})
	p.dropDownloads()
	// The layers of a pull that has failed spare the next one some work.
	noteErr := p.markUsed(p.used)
	p.job.items = slices.Collect(maps.Keys(p.used))
	return p.blame(cmp.Or(err, noteErr))
}

func (p *pull) assemble(ctx context.Context) (*driver.Image, error) {
	manifest, err := p.manifest(ctx)
	if err != nil {
		return nil, err
	}
	settings := manifest.Settings

	// The owners of the files depend on the image's user, whose name is in those files.
	uid, gid, stated := layer.StatedIDs(settings.User)
	if !stated {
		tables, err := p.layers(ctx, manifest, layer.Options{IDs: p.account.Map(0, 0), UsersOnly: true})
		if err != nil {
			return nil, err
		}
		// This is a guess, since it misses a table that is a hard link.
		guess, _ := layer.LookUpUser(tables, settings.User)
		uid, gid = guess.UID, guess.GID
	}
	ids := p.account.Map(uid, gid)
	layers, err := p.layers(ctx, manifest, layer.Options{IDs: ids})
	if err != nil {
		return nil, err
	}
	user, err := layer.LookUpUser(layers, settings.User)
	if err != nil {
		return nil, err
	}
	if !stated && (user.UID != uid || user.GID != gid) {
		uid, gid = user.UID, user.GID
		ids = p.account.Map(uid, gid)
		layers, err = p.layers(ctx, manifest, layer.Options{IDs: ids})
		if err != nil {
			return nil, err
		}
	}
	user.UID, user.GID = uid, gid
	user.Groups = slices.DeleteFunc(user.Groups, func(group int) bool { return !ids.HasGroup(group) })
	return &driver.Image{
		Layers:     layers,
		Entrypoint: settings.Entrypoint,
		Cmd:        settings.Cmd,
		Env:        settings.Env,
		WorkingDir: settings.WorkingDir,
		StopSignal: settings.StopSignal,
		User:       user,
		UIDs:       ids.UIDs,
		GIDs:       ids.GIDs,
		SharedIDs:  p.account.SharedSpares,
	}, nil
}

// audience is who may use what this pull fetches.
func (p *pull) audience() string {
	if p.repository.UsesOwnLogin() {
		return nameOf("for", p.owner)
	}
	return everyone
}

// find returns the content of an item, if that is cached and the owner may use it.
func (p *pull) find(name string) (content string, ok bool) {
	item, found := p.job.hold.Find(name)
	if !found {
		return "", false
	}
	for _, audience := range []string{everyone, nameOf("for", p.owner)} {
		if _, err := os.Lstat(filepath.Join(item.Path, audience)); err == nil {
			return p.use(name, item), true
		}
	}
	if _, err := os.Lstat(item.Path); errors.Is(err, fs.ErrNotExist) {
		// Someone has emptied the cache by hand.
		p.job.hold.Discard(name)
	}
	return "", false
}

// add is for an item whose bytes this pull has fetched. It has fill create the content unless that is cached.
func (p *pull) add(ctx context.Context, name string, fill func(content string) error) (content string, err error) {
	item, err := p.job.hold.Get(ctx, name, func() (cache.Item, error) { return p.makeItem(fill) })
	if err != nil {
		return "", err
	}
	return p.use(name, item), os.WriteFile(filepath.Join(item.Path, p.audience()), nil, 0o600)
}

func (p *pull) use(name string, item cache.Item) (content string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used[name] = item
	return filepath.Join(item.Path, contentFile)
}

func (p *pull) manifest(ctx context.Context) (manifest remote.Image, err error) {
	name := nameOf("manifest", p.repository.Name(), p.digest)
	if content, ok := p.find(name); ok {
		text, err := os.ReadFile(content)
		if err != nil {
			return manifest, err
		}
		err = json.Unmarshal(text, &manifest)
		return manifest, err
	}
	manifest, err = p.repository.Image(ctx, p.digest)
	if err != nil {
		return manifest, err
	}
	p.job.away.Store(nil)
	text, _ := json.Marshal(manifest)
	_, err = p.add(ctx, name, func(content string) error { return os.WriteFile(content, text, 0o600) })
	return manifest, err
}

// layers returns the directories of an image's layers, topmost first.
func (p *pull) layers(ctx context.Context, manifest remote.Image, how layer.Options) ([]string, error) {
	nameFor := func(l remote.Layer) string { return nameOf("layer", l.Digest, l.DiffID, how.IDs.Key(), how.UsersOnly) }
	var missing []remote.Layer
	for _, l := range manifest.Layers {
		// The blob is held first. Otherwise another pull could unpack and drop it after the layer was found missing.
		p.blobHold.Find(p.blobName(l))
		if _, ok := p.find(nameFor(l)); !ok {
			missing = append(missing, l)
		}
	}
	if len(missing) > 0 {
		if err := p.fetch(ctx, missing, how, nameFor); err != nil {
			return nil, err
		}
	}
	var stack []string
	for _, l := range slices.Backward(manifest.Layers) {
		stack = append(stack, filepath.Join(p.used[nameFor(l)].Path, contentFile))
	}
	return layer.Visible(stack), nil
}

// fetch downloads and unpacks some layers.
func (p *pull) fetch(ctx context.Context, layers []remote.Layer, how layer.Options, nameFor func(remote.Layer) string) error {
	if err := p.planDownloads(layers); err != nil {
		return err
	}
	// A failed download does not stop a layer that is being unpacked.
	group, downloading := errgroup.WithContext(ctx)
	group.SetLimit(parallelLayers)
	for _, l := range layers {
		group.Go(func() error {
			blob, err := p.blob(downloading, l)
			if err != nil {
				return err
			}
			_, err = p.add(ctx, nameFor(l), func(content string) error { return p.unpack(ctx, blob, content, l, how) })
			return err
		})
	}
	return group.Wait()
}

func (p *pull) unpack(ctx context.Context, blob, dir string, l remote.Layer, how layer.Options) error {
	p.job.unpacking.Add(1)
	defer p.job.unpacking.Add(-1)
	select {
	case p.unpacking <- struct{}{}:
		defer func() { <-p.unpacking }()
	case <-ctx.Done():
		return ctx.Err()
	}
	file, err := os.Open(blob)
	if err != nil {
		return err
	}
	defer file.Close()
	how.DiffID = l.DiffID
	how.Spend = p.spender(ctx, how.UsersOnly)
	err = layer.Unpack(file, dir, how)
	if err != nil {
		return fmt.Errorf("unpack its layer %.19s: %w", l.Digest, err)
	}
	return nil
}
