// Package bytesize owns the rule that catches megabytes written without a unit. A bare
// number counts megabytes in Slurm and Nomad, and bytes in Billet.
package bytesize

import "fmt"

// TooSmall reports whether a size is below 1Mi, and so was probably meant as megabytes.
// Zero is not too small.
func TooSmall(bytes int64) bool { return 0 < bytes && bytes < 1<<20 }

// CheckMemory refuses an amount of memory that no program could run in.
func CheckMemory(bytes int64) error {
	if TooSmall(bytes) {
		return fmt.Errorf("%d bytes are too few for any program: give at least 1Mi, or if you meant megabytes, write %[1]dMi", bytes)
	}
	return nil
}
