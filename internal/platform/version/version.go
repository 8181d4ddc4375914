// Package version says which Billet a program was built from.
package version

import "runtime/debug"

// release is set by deploy/release, through the linker.
var release string

// String returns the release's version, or else the module's.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
