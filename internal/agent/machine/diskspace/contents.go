package diskspace

// block is the size to which most file systems round a file up.
const block = 4 << 10

// Contents returns the bytes that some files take, together with all that lies beneath some directories.
// A file counts once however many names it has, and without the room that a file system holds ready beyond its end.
func Contents(dirs []string, files []File) (bytes int64) {
	counted := map[[2]uint64]bool{}
	count := func(file File) {
		if id := [2]uint64{file.Device, file.Inode}; !counted[id] {
			counted[id] = true
			bytes += min(file.Bytes, (file.Length+block-1)/block*block)
		}
	}
	for _, dir := range dirs {
		if top, ok := Stat(dir); ok {
			counted[[2]uint64{top.Device, top.Inode}] = true
			walk(dir, count)
		}
	}
	for _, file := range files {
		count(file)
	}
	return bytes
}
