package command

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/billet-sched/billet/internal/agent/driver"
)

const (
	// loadableHead is enough for a program's headers and the name of its loader.
	loadableHead = 4096
	// maxArgument is Linux's MAX_ARG_STRLEN, with pages of 4 KiB.
	maxArgument = 128 << 10
)

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

// CheckLoadable says why Linux would refuse to execute the program that was found for c. It is for a
// caller that cannot learn that by trying. If in doubt, it returns nil.
func CheckLoadable(program string, c Line) error {
	name := c.Args[0]
	if slices.ContainsFunc(slices.Concat(c.Args, c.Env), func(text string) bool { return len(text) >= maxArgument }) {
		return refusedByKernel(name, syscall.E2BIG)
	}
	head := readHead(program, loadableHead)
	if line, isScript := bytes.CutPrefix(head, []byte("#!")); isScript {
		line, _, _ = bytes.Cut(line, []byte("\n"))
		if words := strings.Fields(string(line)); len(words) > 0 && !exists(inDir(c.Dir, words[0])) {
			return refusedByKernel(name, syscall.ENOENT)
		}
		return nil
	}
	if !bytes.HasPrefix(head, []byte(elf.ELFMAG)) {
		return refusedByKernel(name, syscall.ENOEXEC)
	}
	var header elf.Header64
	_, err := binary.Decode(head, binary.NativeEndian, &header)
	own, known := machines[runtime.GOARCH]
	if err != nil || !known || elf.Class(header.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 {
		return nil
	}
	if elf.Machine(header.Machine) != own {
		return refusedByKernel(name, syscall.ENOEXEC)
	}
	if loader := loaderOf(head, header); loader != "" && !exists(inDir(c.Dir, loader)) {
		reason := fmt.Sprintf("command %q needs the loader %s, which was not found; it was built for another C library", name, loader)
		return &driver.CommandError{Code: exitNotFound, Reason: reason}
	}
	return nil
}

// loaderOf returns the dynamic loader that a program names within its head, or "".
func loaderOf(head []byte, header elf.Header64) string {
	from := func(offset uint64) []byte { return head[min(offset, uint64(len(head))):] }
	for i := range uint64(header.Phnum) {
		var segment elf.Prog64
		if _, err := binary.Decode(from(header.Phoff+i*uint64(header.Phentsize)), binary.NativeEndian, &segment); err != nil {
			return ""
		}
		if loader, _, whole := bytes.Cut(from(segment.Off), []byte{0}); whole && elf.ProgType(segment.Type) == elf.PT_INTERP {
			return string(loader)
		}
	}
	return ""
}
