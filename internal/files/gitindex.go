package files

import (
	"bytes"
	"crypto/sha1" //nolint:gosec // Only the size is used.
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Git's index is read here, as gitformat-index(5) describes it, and not by git. The program may be missing,
// it refuses a working copy of another user, and a repository's settings can make it run other programs.

const (
	// statBytes is the size of an entry's times, device, inode, mode, owner and size.
	statBytes = 40
	// extendedFlag means that an entry has two more bytes of flags.
	extendedFlag = 0x4000
	// nameLengthMask selects the flags that hold the length of an entry's name. All are set for a longer one.
	nameLengthMask = 0xfff
)

var errGitIndex = errors.New("git's index is damaged or in an unknown format, so the files that git tracks are not known")

// gitIndex is one file of an index.
type gitIndex struct {
	names []string
	// A split index adds names to those of a shared one, and has a bitmap of those that it deletes.
	shared  string
	deleted []byte
}

// trackedFiles returns the paths in the index of a git directory. One without an index has none.
func trackedFiles(gitDir string) ([]string, error) {
	index, err := readGitIndex(filepath.Join(gitDir, "index"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil || index.shared == "" {
		return index.names, err
	}
	shared, err := readGitIndex(filepath.Join(gitDir, "sharedindex."+index.shared))
	if err != nil {
		return nil, err
	}
	clearMarked(shared.names, index.deleted)
	return append(shared.names, index.names...), nil
}

func readGitIndex(file string) (gitIndex, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return gitIndex{}, pathError("read", file, err)
	}
	// The file does not say which hash its repository uses, but it makes sense with only one.
	for _, hashBytes := range []uint64{sha1.Size, sha256.Size} {
		if index, ok := parseGitIndex(data, hashBytes); ok {
			return index, nil
		}
	}
	return gitIndex{}, pathError("read", file, errGitIndex)
}

func parseGitIndex(data []byte, hashBytes uint64) (index gitIndex, ok bool) {
	r := reader{rest: data}
	signature := string(r.bytes(4))
	version := r.bigEndian(4)
	if signature != "DIRC" || version < 2 || version > 4 {
		return gitIndex{}, false
	}
	var name string
	for count := r.bigEndian(4); count > 0 && !r.failed; count-- {
		name = r.gitEntry(version, hashBytes, name)
		index.names = append(index.names, name)
	}
	// Extensions follow, and then a checksum.
	for uint64(len(r.rest)) > hashBytes {
		kind := string(r.bytes(4))
		extension := reader{rest: r.bytes(r.bigEndian(4))}
		if kind != "link" {
			continue
		}
		if hash := extension.bytes(hashBytes); len(bytes.Trim(hash, "\x00")) > 0 {
			index.shared = hex.EncodeToString(hash)
			index.deleted = extension.rest
		}
	}
	return index, uint64(len(r.rest)) == hashBytes
}

// gitEntry takes an entry, and returns its name. In version 4, that starts with a part of the previous one.
func (r *reader) gitEntry(version, hashBytes uint64, previous string) (name string) {
	before := len(r.rest)
	r.bytes(statBytes + hashBytes)
	flags := r.bigEndian(2)
	if flags&extendedFlag != 0 {
		r.bytes(2)
	}
	if version == 4 {
		name = previous[:len(previous)-r.gitOffset(len(previous))]
	}
	end, _, _ := bytes.Cut(r.rest, []byte{0})
	name += string(end)
	r.bytes(uint64(len(end)) + 1)
	if version < 4 {
		// An entry is padded to a multiple of eight bytes.
		r.bytes(uint64(len(r.rest)-before) % 8)
	}
	if uint64(min(len(name), nameLengthMask)) != flags&nameLengthMask {
		r.fail()
	}
	return name
}

// gitOffset takes a number in git's encoding of variable length.
func (r *reader) gitOffset(limit int) int {
	for n := 0; ; n = (n + 1) << 7 {
		b := r.bigEndian(1)
		n += int(b & 0x7f)
		if n > limit {
			r.fail()
			return 0
		}
		if b < 0x80 {
			return n
		}
	}
}

func (r *reader) bigEndian(length uint64) (n uint64) {
	for _, b := range r.bytes(length) {
		n = n<<8 | uint64(b)
	}
	return n
}

// clearMarked empties the names whose bits are set in an EWAH bitmap. Each marker in
// that stands for a run of equal 64-bit words, and counts the literal words that follow it.
func clearMarked(names []string, bitmap []byte) {
	r := reader{rest: bitmap}
	r.bytes(4)
	r.rest = r.bytes(8 * r.bigEndian(4))
	apply := func(word uint64) {
		n := min(64, len(names))
		for i := range n {
			if word>>i&1 == 1 {
				names[i] = ""
			}
		}
		names = names[n:]
	}
	for len(r.rest) > 0 {
		marker := r.bigEndian(8)
		for run := uint32(marker >> 1); run > 0 && len(names) > 0; run-- {
			apply(-(marker & 1))
		}
		for literals := marker >> 33; literals > 0 && len(names) > 0; literals-- {
			apply(r.bigEndian(8))
		}
	}
}
