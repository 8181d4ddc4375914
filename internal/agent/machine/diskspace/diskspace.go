// Package diskspace measures the bytes and inodes that a file system has free, and that
// a directory takes.
package diskspace

import (
	"errors"
	"io/fs"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Amount is a quantity of both things that a file system can run out of.
type Amount struct{ Bytes, Inodes int64 }

// Plus returns the sum of a and b.
func (a Amount) Plus(b Amount) Amount { return Amount{a.Bytes + b.Bytes, a.Inodes + b.Inodes} }

// Minus returns what b leaves of a, which is never negative.
func (a Amount) Minus(b Amount) Amount {
	return Amount{max(0, a.Bytes-b.Bytes), max(0, a.Inodes-b.Inodes)}
}

// Covers reports whether a has at least as much of both as b.
func (a Amount) Covers(b Amount) bool { return a.Bytes >= b.Bytes && a.Inodes >= b.Inodes }

// Disk is a file system at one moment.
type Disk struct{ Free, Total Amount }

// Measure describes the file system that holds path. Blocks that are kept for root do not
// count as free. One that cannot be measured has a total of zero, and so lacks nothing.
func Measure(path string) Disk {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil {
		return Disk{}
	}
	// Some file systems say "unlimited" with the largest number.
	const most = 1 << 56
	block := max(1, blockSize(&stat))
	bytes := func(blocks uint64) int64 { return int64(min(blocks, most/block) * block) }
	return Disk{
		Free:  Amount{bytes(stat.Bavail), int64(min(stat.Ffree, most))},
		Total: Amount{bytes(stat.Blocks), int64(min(stat.Files, most))},
	}
}

// Margin is an amount to keep free: a percentage of the disk, up to a maximum.
type Margin struct {
	Percent int64
	Max     Amount
}

// Wants returns the size of a margin on this disk.
func (d Disk) Wants(m Margin) Amount {
	return Amount{min(d.Total.Bytes*m.Percent/100, m.Max.Bytes), min(d.Total.Inodes*m.Percent/100, m.Max.Inodes)}
}

// Lacks returns how much must be freed for the disk to have a margin.
func (d Disk) Lacks(m Margin) Amount { return d.Wants(m).Minus(d.Free) }

// Has reports whether a margin is free.
func (d Disk) Has(m Margin) bool { return d.Free.Covers(d.Wants(m)) }

// File is what a file system says of one file.
type File struct {
	Device, Inode uint64
	// Bytes is the room that it takes, which may be less than its length.
	Bytes, Length int64
	// Created is zero if the file system does not keep it.
	Created time.Time
	// Linked means that it has a name.
	Regular, Linked bool
}

// Stat describes a file. It follows a symbolic link.
func Stat(path string) (_ File, ok bool) { return stat(path, 0) }

func describe(s *unix.Stat_t) File {
	device := uint64(s.Dev) //nolint:unconvert // Its type varies.
	return File{
		Device:  device,
		Inode:   s.Ino,
		Bytes:   s.Blocks * 512,
		Length:  s.Size,
		Regular: s.Mode&unix.S_IFMT == unix.S_IFREG,
		Linked:  s.Nlink > 0,
	}
}

// Used returns what dir and all beneath it take on its file system, and the part of that
// which is in files that are known to have been created since a time.
func Used(dir string, since time.Time) (all, created Amount) {
	walk(dir, func(file File) {
		size := Amount{Bytes: file.Bytes, Inodes: 1}
		all = all.Plus(size)
		if file.Created.After(since) {
			created = created.Plus(size)
		}
	})
	return all, created
}

// walk visits dir, and then all beneath it on its file system. It follows no link.
func walk(dir string, visit func(File)) {
	top, ok := stat(dir, unix.AT_SYMLINK_NOFOLLOW)
	if !ok {
		return
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		file, ok := stat(path, unix.AT_SYMLINK_NOFOLLOW)
		if err != nil || !ok {
			return nil
		}
		if file.Device != top.Device && entry.IsDir() {
			return fs.SkipDir
		}
		visit(file)
		return nil
	})
}

// IsFull reports whether err comes from a file system or a quota that has no room.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
