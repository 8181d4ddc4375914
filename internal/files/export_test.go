package files

// MachinePrefix starts the names of this machine's unfinished files.
var MachinePrefix = machinePrefix

// Encode returns the chunks of a manifest, the last of which is the manifest itself, without checking the tree.
func (t *Tree) Encode() [][]byte { return t.encode() }
