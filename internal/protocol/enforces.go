package protocol

// What a host can enforce, as its agent lists them in api.Host.Enforces.
const (
	// EnforcesSeparation means that one owner's work cannot reach another's, or the agent's files.
	EnforcesSeparation = "separation"
	EnforcesCPU        = "cpu"
	EnforcesMemory     = "memory"
	EnforcesProcesses  = "processes"
	EnforcesDisk       = "disk"
	// EnforcesGPUs means that work can open only the device files of its own GPUs.
	EnforcesGPUs = "gpus"
)
