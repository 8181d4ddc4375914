package image

import (
	"context"
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"

	"github.com/billet-sched/billet/internal/agent/cache"
	"github.com/billet-sched/billet/internal/agent/image/remote"
	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
)

// download is a pull's part in fetching a blob. It outlasts a try that breaks off, so that the next goes on from there.
type download struct {
	// dir has what has arrived so far. It is empty before the first try, and once the cache has the blob.
	dir     string
	arrived int64
	hash    hash.Hash
	// counted is how much of the blob the job's progress includes. The pull's mu guards it.
	counted int64
}

// blobName is shared only by pulls that would make the same request. So to have a blob proves the right
// to it, and a registry that stalls holds up nobody who uses another.
func (p *pull) blobName(l remote.Layer) string {
	return nameOf("blob", p.repository.Name(), p.audience(), l.Digest)
}

// planDownloads adds some layers to the job's total, and refuses them at once if they are too large.
func (p *pull) planDownloads(layers []remote.Layer) error {
	for _, l := range layers {
		if p.downloads[l.Digest] == nil {
			p.downloads[l.Digest] = &download{hash: sha256.New()}
			p.job.total.Add(l.Size)
		}
	}
	return checkSize(diskspace.Amount{Bytes: p.job.total.Load()}, p.Dir.Disk())
}

func (p *pull) count(d *download, bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if bytes > d.counted {
		p.job.away.Store(nil)
	}
	p.job.done.Add(bytes - d.counted)
	d.counted = bytes
}

// blob returns the path of a layer's blob, which has been checked against its digest.
func (p *pull) blob(ctx context.Context, l remote.Layer) (string, error) {
	d := p.downloads[l.Digest]
	item, err := p.blobHold.Get(ctx, p.blobName(l), func() (cache.Item, error) {
		if err := p.download(ctx, l, d); err != nil {
			return cache.Item{}, err
		}
		item := cache.Item{Path: d.dir, Size: diskspace.Amount{Bytes: l.Size + 1}}
		d.dir = ""
		return item, nil
	})
	if err != nil {
		return "", err
	}
	p.count(d, l.Size)
	return filepath.Join(item.Path, contentFile), nil
}

func (p *pull) download(ctx context.Context, l remote.Layer, d *download) (err error) {
	if d.dir == "" {
		d.dir, err = p.newDirectory()
		if err != nil {
			return err
		}
	}
	file, err := os.OpenFile(filepath.Join(d.dir, contentFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	body, from, err := p.repository.Blob(ctx, l.Digest, d.arrived)
	if err != nil {
		return err
	}
	defer body.Close()
	if from == 0 {
		d.arrived = 0
		d.hash.Reset()
	}
	buffer := make([]byte, 256<<10)
	for d.arrived < l.Size {
		n, readErr := body.Read(buffer[:min(int64(len(buffer)), l.Size-d.arrived)])
		if err := p.findRoom(int64(n)); err != nil {
			return err
		}
		if _, err := file.WriteAt(buffer[:n], d.arrived); err != nil {
			return err
		}
		d.hash.Write(buffer[:n])
		d.arrived += int64(n)
		p.count(d, d.arrived)
		if readErr == io.EOF {
			break
		}
		if readErr != nil {
			return readErr
		}
	}
	if fmt.Sprintf("sha256:%x", d.hash.Sum(nil)) != l.Digest {
		return remote.Mismatch(l.Digest)
	}
	return nil
}

// dropDownloads ends the pull's need for its blobs, whole or not.
func (p *pull) dropDownloads() {
	p.blobHold.Release()
	for _, d := range p.downloads {
		if d.dir != "" {
			p.remove(d.dir)
		}
	}
}
