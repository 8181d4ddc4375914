package driver

// Image is a container image that is ready on this host, for one user of the host.
type Image struct {
	// Layers are directories that make the root file system as the lower layers of an overlay, topmost first.
	// They stay until the attempt has ended, and nothing may change them.
	Layers []string `json:"layers"`
	// These are from the image's configuration.
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
	Env        []string `json:"env,omitempty"`
	WorkingDir string   `json:"working_dir,omitempty"`
	StopSignal string   `json:"stop_signal,omitempty"`
	// User is the image's user, as the image's own /etc/passwd and /etc/group know it.
	User ImageUser `json:"user"`
	// UIDs and GIDs are the container's user namespace, and the layers' files are owned accordingly.
	// They map User to the user that the attempt runs as on the host, and every other id to one that no account has.
	// Under an agent that is not root they map User alone, who owns every file.
	UIDs []IDRange `json:"uids"`
	GIDs []IDRange `json:"gids"`
	// SharedIDs means that User is an account of one owner's, while other accounts' containers have the same other ids.
	SharedIDs bool `json:"shared_ids,omitempty"`
}

// ImageUser is who a container's processes are inside it. Name and Home are empty if the image does not say.
type ImageUser struct {
	UID    int    `json:"uid"`
	GID    int    `json:"gid"`
	Groups []int  `json:"groups,omitempty"`
	Name   string `json:"name,omitempty"`
	Home   string `json:"home,omitempty"`
}

// IDRange maps consecutive ids in a container to ids of the host.
type IDRange struct {
	Inside int `json:"inside"`
	Host   int `json:"host"`
	Size   int `json:"size"`
}
