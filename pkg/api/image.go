package api

import (
	"fmt"
	"slices"

	"github.com/billet-sched/billet/internal/text/imagespec"
)

// maxMounts bounds the mounts of a task or a service.
const maxMounts = 100

// container checks the fields of a task or a service that describe its container.
func (v *validator) container(image string, entrypoint, command, mounts []string) {
	if image == "" {
		named := v.refused("image")
		v.refuse("entrypoint", len(entrypoint) > 0 && !named, "this replaces an image's entrypoint: add an image, or use command")
		v.refuse("mounts", len(mounts) > 0 && !named, "mounts are for an image, and other work sees the host's files already: remove them")
		return
	}
	_, err := imagespec.ParseReference(image)
	v.check("image", err)
	if slices.Equal(entrypoint, []string{""}) {
		v.refuse("command", len(command) == 0, "with an empty entrypoint there is nothing to run: add a command")
	} else {
		v.command("entrypoint", entrypoint)
	}
	if len(mounts) > maxMounts {
		v.failField("mounts", tooManyItems, len(mounts), maxMounts)
		return
	}
	targets := map[string]bool{}
	v.checkItems("mounts", mounts, func(text string) error {
		if err := checkText(text); err != nil {
			return err
		}
		mount, err := imagespec.ParseMount(text)
		if err != nil {
			return fmt.Errorf("%s: %w", quote(text), err)
		}
		if targets[mount.Target] {
			return fmt.Errorf("%s is the target of two mounts: keep one", quote(mount.Target))
		}
		targets[mount.Target] = true
		return nil
	})
}

// runsOnAgents reports whether agents run the service's replicas. Otherwise Go programs serve them.
func (s *Service) runsOnAgents() bool { return len(s.Command) > 0 || s.Image != "" }
