package api

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// maxInputs and maxOutputs bound the lists in one task or service.
const (
	maxInputs  = 256
	maxOutputs = 256
)

// Input is something that is put in a working directory before the command starts. In a
// document, a path alone stands for {path: PATH}.
type Input struct {
	// Path is a file, or a directory whose contents are sent. It is relative to the document.
	Path string `json:"path,omitempty"`
	// Task names a task in after, whose outputs are the input. Those of an array's tasks go under their indexes.
	//schema:word
	Task string `json:"task,omitempty"`
	// To is where the input goes, beneath the working directory.
	To string `json:"to,omitempty"`
	// Manifest names the files in the pool's store. The client sets it in place of path.
	Manifest string `json:"manifest,omitempty"`
	// Digest identifies the files' names, modes and contents, but not their times. The client sets it with manifest.
	Digest string `json:"digest,omitempty"`
}

func (Input) fieldOptions() optionsByName {
	// The digest decides, so files that differ only in their times, as those of two clones do, are the same input.
	return optionsByName{"manifest": {equal: comparedByCaller}}
}

// inputsOptions are for a list of inputs.
func inputsOptions() options { return options{maxItems: maxInputs, shortFor: "path"} }

// taskFiles checks a task's inputs, outputs and workdir.
func (v *validator) taskFiles(t *Task) {
	v.inputs(t.Inputs, func(id string) error {
		if !slices.Contains(t.After, id) {
			return fmt.Errorf("%s must end before its outputs exist: add it to after", quote(id))
		}
		return nil
	})
	if len(t.Outputs) > maxOutputs {
		v.failField("outputs", "%d patterns are too many: use at most %d, or name their directory", len(t.Outputs), maxOutputs)
	} else {
		v.checkItems("outputs", t.Outputs, checkOutput)
	}
	if t.Workdir == "" {
		return
	}
	v.check("workdir", checkText(t.Workdir))
	if !path.IsAbs(t.Workdir) {
		v.failField("workdir", "%s is relative: give the directory's whole path on the hosts", quote(t.Workdir))
	}
	v.refuse("workdir", len(t.Inputs) > 0, "inputs would overwrite files in a directory that others share: remove inputs, or workdir")
}

// serviceFiles checks a service's inputs.
func (v *validator) serviceFiles(s *Service) {
	v.inputs(s.Inputs, func(string) error {
		return errors.New("a service cannot wait for a task: fetch its outputs, and give their path")
	})
	v.refuse("inputs", len(s.Inputs) > 0 && !s.runsOnAgents() && !v.refused("command"),
		"inputs are for a command: add one, or remove inputs")
}

// inputs checks a list of inputs. checkTask says why a task's outputs cannot be one.
func (v *validator) inputs(inputs []Input, checkTask func(id string) error) {
	if len(inputs) == 0 {
		return
	}
	if len(inputs) > maxInputs {
		v.failField("inputs", "%d inputs are too many: use at most %d, or name their directory", len(inputs), maxInputs)
		return
	}
	v.enter("inputs")
	defer v.leave()
	for i := range inputs {
		v.enterItem(i)
		v.input(&inputs[i], checkTask)
		v.leave()
	}
}

func (v *validator) input(in *Input, checkTask func(id string) error) {
	stored := in.Manifest != "" || in.Digest != ""
	switch {
	case in.Path == "" && in.Task == "" && !stored:
		if !v.refused("path") && !v.refused("task") {
			v.fail("an input needs a path or a task")
		}
	case in.Task != "" && (in.Path != "" || stored):
		v.fail("an input is either files or a task's outputs: make two inputs of it")
	case in.Path != "" && stored:
		v.fail("the client sets manifest and digest in place of path: remove them")
	case in.Task != "":
		v.check("task", checkTask(in.Task))
	case stored:
		v.check("manifest", checkDigest(in.Manifest))
		v.check("digest", checkDigest(in.Digest))
	case strings.ContainsRune(in.Path, 0):
		v.failField("path", "the path contains a NUL character: remove it")
	}
	if in.To != "" {
		v.check("to", checkBeneath(in.To))
	}
}

func checkDigest(digest string) error {
	if len(digest) != 64 || strings.Trim(digest, "0123456789abcdef") != "" {
		return fmt.Errorf("%s is not a SHA-256 digest in hexadecimal: give a path, and let the client set this", quote(digest))
	}
	return nil
}

// checkBeneath refuses a path that could lead out of the working directory.
func checkBeneath(name string) error {
	if path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") {
		return fmt.Errorf(`%s is not beneath the working directory: write a relative path without ".."`, quote(name))
	}
	return checkText(name)
}

func checkOutput(pattern string) error {
	if pattern == "" {
		return errors.New(`an output is empty: name a file or a directory, or "." for everything`)
	}
	if err := checkBeneath(pattern); err != nil {
		return err
	}
	if !doublestar.ValidatePattern(pattern) {
		return fmt.Errorf(`%s is not a pattern: close each [ and {, or put \ before one that is part of a name`, quote(pattern))
	}
	return nil
}
