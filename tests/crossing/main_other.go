//go:build !linux

package crossing

// Main does nothing, because only Linux keeps owners apart.
func Main() {}
