//go:build !mutations

package mutation

// On reports whether a mutation is switched on, which in this build none is.
func On(Name) bool { return false }
