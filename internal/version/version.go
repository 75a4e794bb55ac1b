// Package version names the build that a program came from.
package version

import "runtime/debug"

// stamp is set by the Makefile.
var stamp string

// String returns the version that make stamped, or else the one that the go
// command recorded.
func String() string {
	if stamp != "" {
		return stamp
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
