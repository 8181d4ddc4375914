package files

import (
	"crypto/sha256"
	"encoding/binary"
	"path"
	"sync"
)

// Where chunks end is the sender's choice, but it must be the same each time for unchanged
// files to be recognised, and for the same files to have the same Digest.
const (
	// A file of at least minCut bytes has chunks of its own, of which only the last is smaller than that.
	minCut = 256 << 10
	// cutBits makes those chunks 128 KiB longer than minCut on average.
	cutBits = 17
	// averagePack is about how many bytes of smaller files share a chunk.
	averagePack = 256 << 10
)

// gear has a fixed random number for each byte.
var gear = sync.OnceValue(func() *[256]uint64 {
	var table [256]uint64
	for i := range table {
		table[i] = hash64([]byte{byte(i)})
	}
	return &table
})

func hash64(data []byte) uint64 {
	sum := sha256.Sum256(data)
	return binary.BigEndian.Uint64(sum[:])
}

// cutPoint returns the length of the first chunk of data. It depends on the 64 bytes before it
// (the Gear rolling hash, as in FastCDC), so the chunks after an insertion are the same as before.
func cutPoint(data []byte) int {
	table := gear()
	var hash uint64
	for i := minCut; i < len(data); i++ {
		hash = hash<<1 + table[data[i]]
		if hash>>(64-cutBits) == 0 {
			return i + 1
		}
	}
	return len(data)
}

// endsPack reports whether a chunk ends after a small file. The chance grows with the file's size. Only its
// name and its directory's count, so packs are known before anything is read, and survive a move of the directory.
func endsPack(e *Entry) bool {
	name := path.Base(path.Dir(e.Path)) + "/" + path.Base(e.Path)
	return int64(hash64([]byte(name))%averagePack) < e.Size
}

// packs divides entries into groups that share no chunk: a large file, or a run of small ones.
func packs(entries []Entry) [][]Entry {
	var groups [][]Entry
	var start int
	var size int64
	for i := range entries {
		e := &entries[i]
		if size > 0 && (e.Size >= minCut || size+e.Size > MaxChunk) {
			groups = append(groups, entries[start:i])
			start, size = i, 0
		}
		size += e.Size
		if e.Size >= minCut || e.Size > 0 && endsPack(e) {
			groups = append(groups, entries[start:i+1])
			start, size = i+1, 0
		}
	}
	return append(groups, entries[start:])
}
