package inputs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/agent/cache"
	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/agent/overlay"
)

// A layer is a cached directory that holds either a whole plan, and is then a base, or only how a plan
// differs from a base. Layers share no files, so a task sees no hard links and no changing times.
const (
	layersDir = "layers"
	// fileCost is how many bytes take as long to write as one more file does.
	fileCost = 32 << 10
	// minLayerCost is the cost below which a copy is as quick as a layer.
	minLayerCost = 4 << 20
	// minLargeLayer is the size from which a layer's chunks are kept out of the page cache.
	minLargeLayer = 256 << 20
	// A plan gets a base of its own if its difference from every other costs over 1/maxDeltaShare of that.
	maxDeltaShare = 4
	// maxBases and maxBaseEntries bound the listings that are kept in memory. The newest always is.
	maxBases       = 16
	maxBaseEntries = 300_000
)

var errSmall = errors.New("the inputs are too small for a layer")

// base is a layer that holds a whole plan.
type base struct {
	// name is the layer's in the cache.
	name, holder string
	listing      listing
}

// delta is how a plan differs from a base.
type delta struct {
	changed plan
	hidden  []string
}

// holder is equal for requests that may share layers: they have one owner, and their files one user and group.
func (r Request) holder() string { return fmt.Sprintf("%q %v", r.Owner, r.owner()) }

// layerName is the name in the cache of the layer that shows the inputs.
func (t *transfer) layerName() string { return t.identity() + " " + t.holder() }

func costOf(p plan) int64 {
	size := p.size()
	return size.Bytes + size.Inodes*fileCost
}

func (d delta) cost() int64 { return costOf(d.changed) + int64(len(d.hidden))*fileCost }

func (f *Fetcher) probeOverlay() bool {
	err := os.MkdirAll(f.Dir.Staging(), 0o700)
	if err == nil {
		err = overlay.Probe(f.Dir.Staging())
	}
	if err != nil {
		f.Log.Debug().Err(err).Msg("attempts get copies of their inputs, since no overlay can be mounted")
	}
	return err == nil
}

// MountFailed has later attempts get copies, since the supervisor could not mount an overlay.
func (f *Fetcher) MountFailed() { f.mountFailed.Store(true) }

// stageOverlay stages an overlay on the inputs' layers, which it builds unless they are cached.
func (t *transfer) stageOverlay(ctx context.Context) error {
	hold := t.cache.Hold()
	t.keep(t.Key, hold)
	top, err := hold.Get(ctx, t.layerName(), func() (cache.Item, error) { return t.buildLayer(ctx, hold) })
	if err != nil {
		return err
	}
	layers := []string{top.Path}
	if top.Needs != "" {
		below, _ := hold.Find(top.Needs)
		layers = append(layers, below.Path)
	}
	return t.Dir.StageOverlay(t.Key, layers, t.User)
}

func (t *transfer) buildLayer(ctx context.Context, hold *cache.Hold) (cache.Item, error) {
	p, err := t.load(ctx)
	if err != nil {
		return cache.Item{}, err
	}
	if costOf(p) < minLayerCost {
		return cache.Item{}, errSmall
	}
	wanted := p.listing()
	if b, d := t.closestBase(p, wanted, hold); b != nil {
		layer, err := t.writeLayer(ctx, d)
		layer.Needs = b.name
		return layer, err
	}
	return t.writeBase(ctx, p, wanted)
}

func (t *transfer) writeBase(ctx context.Context, p plan, l listing) (cache.Item, error) {
	layer, err := t.writeLayer(ctx, delta{changed: p})
	if err == nil {
		t.addBase(&base{name: t.layerName(), holder: t.holder(), listing: l})
	}
	return layer, err
}

func (t *transfer) writeLayer(ctx context.Context, d delta) (cache.Item, error) {
	done, err := t.reserve(d.changed)
	if err != nil {
		return cache.Item{}, err
	}
	defer done()
	dir, err := t.newDirectory(layersDir)
	if err != nil {
		return cache.Item{}, err
	}
	t.largeLayer = d.changed.size().Bytes >= minLargeLayer
	if err := t.write(ctx, dir, d.changed, writeOptions{hidden: d.hidden}); err != nil {
		t.remove(dir)
		return cache.Item{}, err
	}
	return cache.Item{Path: dir, Size: d.changed.size().Plus(sizeOfFile(0))}, nil
}

func hide(dir string, names []string) error {
	for _, name := range names {
		if err := overlay.Hide(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

// addBase offers a new base to later plans, and forgets the oldest.
func (f *Fetcher) addBase(b *base) {
	f.mu.Lock()
	defer f.mu.Unlock()
	kept := []*base{b}
	entries := len(b.listing)
	for _, old := range f.bases {
		if old.name != b.name && len(kept) < maxBases && entries+len(old.listing) <= maxBaseEntries {
			kept = append(kept, old)
			entries += len(old.listing)
		}
	}
	f.bases = kept
}

// closestBase holds and returns the owner's base that a plan differs least from, or nil if none is close.
func (t *transfer) closestBase(p plan, wanted listing, hold *cache.Hold) (closest *base, least delta) {
	t.mu.Lock()
	bases := slices.Clone(t.bases)
	t.mu.Unlock()
	limit := costOf(p) / maxDeltaShare
	for _, b := range bases {
		if b.holder != t.holder() || !t.cache.Has(b.name) {
			continue
		}
		if d := difference(p, wanted, b.listing); d.cost() <= limit {
			closest = b
			least = d
			limit = d.cost()
		}
	}
	if closest == nil {
		return nil, delta{}
	}
	// The same inputs may since have been evicted, and built again as a difference.
	if layer, ok := hold.Find(closest.name); !ok || layer.Needs != "" {
		return nil, delta{}
	}
	return closest, least
}

// difference returns the layer that makes a base show a plan, whose listing is wanted.
func difference(p plan, wanted, base listing) (d delta) {
	// A layer needs every directory on the way to its entries.
	needed := map[string]bool{}
	needParents := func(name string) {
		for dir := range parents(name) {
			if needed[dir] {
				return
			}
			needed[dir] = true
		}
	}
	for name := range base {
		// What hides or replaces a directory also hides its contents.
		dir := path.Dir(name)
		if _, stays := wanted[name]; !stays && (dir == "." || wanted[dir].Mode.IsDir()) {
			d.hidden = append(d.hidden, name)
			needParents(name)
		}
	}
	changed := map[string]bool{}
	for name, v := range wanted {
		if old, ok := base[name]; !ok || old != v {
			changed[name] = true
			needParents(name)
		}
	}
	d.changed = p.filter(func(it *item) bool { return changed[it.Path] || needed[it.Path] })
	return d
}

// holdLayersOf keeps the layers of an attempt that an earlier agent staged. Their names in the cache are their paths.
func (f *Fetcher) holdLayersOf(key string) {
	layers := f.Dir.Layers(key)
	if len(layers) == 0 {
		return
	}
	hold := f.cache.Hold()
	for _, layer := range layers {
		// The data directory may have been given by another path then.
		name := filepath.Join(f.Dir.Cache(), layersDir, filepath.Base(layer))
		hold.Find(name)
		f.adopted[name] = true
	}
	f.keep(key, hold)
}

// listOldLayers enters the earlier agents' layers that are in use in the cache, and returns the others.
func (f *Fetcher) listOldLayers(ctx context.Context) (unused []string) {
	hold := f.cache.Hold()
	defer hold.Release()
	entries, _ := os.ReadDir(filepath.Join(f.Dir.Cache(), layersDir))
	for _, entry := range entries {
		dir := filepath.Join(f.Dir.Cache(), layersDir, entry.Name())
		if !f.adopted[dir] {
			unused = append(unused, dir)
			continue
		}
		size, _ := diskspace.Used(dir, time.Time{})
		_, _ = hold.Get(ctx, dir, func() (cache.Item, error) { return cache.Item{Path: dir, Size: size}, nil })
	}
	return unused
}
