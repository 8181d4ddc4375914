package diskspace

// These margins set what an agent does as its disk fills, from first to last.
// The margins at which it evicts old directories lie between them: see package workdir.

// SampleMargin is the free space below which running tasks' files are measured. A small disk is always below it.
func SampleMargin() Margin { return Margin{100, Amount{Bytes: 4 << 30, Inodes: 65536}} }

// BlameMargin is the free space below which what a task adds counts against it, should the disk fill.
func BlameMargin() Margin { return Margin{25, Amount{Bytes: 1 << 30, Inodes: 16384}} }

// CacheMargin is the free space below which cached inputs that are not in use are removed.
func CacheMargin() Margin { return Margin{25, Amount{Bytes: 1 << 30, Inodes: 16384}} }

// OutputMargin is the free space below which a log stops growing once it has its share of the disk.
func OutputMargin() Margin { return Margin{18, Amount{Bytes: 384 << 20}} }

// ShareMargin is the free space below which a log stops short of its share, or many together would fill the disk.
func ShareMargin() Margin { return Margin{15, Amount{Bytes: 320 << 20}} }

// WorkMargin is the free space below which the host takes no new work.
func WorkMargin() Margin { return Margin{6, Amount{Bytes: 128 << 20, Inodes: 1024}} }

// FullMargin is the free space below which the disk counts as full, and the task that filled it fails.
func FullMargin() Margin { return Margin{3, Amount{Bytes: 64 << 20, Inodes: 512}} }
