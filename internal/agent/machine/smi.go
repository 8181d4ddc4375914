package machine

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// smiTimeout is for all calls together, and generous because nvidia-smi has to wake every idle card.
const smiTimeout = 30 * time.Second

// inventory is what nvidia-smi has said.
type inventory struct {
	// cards are those that answered, by index.
	cards []card
	// problems are its other lines, such as one about a card that it cannot reach.
	problems []string
}

func (inv *inventory) has(uuid string) bool {
	return slices.ContainsFunc(inv.cards, func(c card) bool { return c.uuid == uuid })
}

func (inv *inventory) addProblem(line string) {
	if !slices.Contains(inv.problems, line) {
		inv.problems = append(inv.problems, line)
	}
}

// queryCards fails only if no card answers. nvidia-smi's exit code does not decide that,
// since it is not 0 when one card of many is lost, or merely has a corrupted infoROM.
func queryCards(ctx context.Context) (inventory, error) {
	ctx, cancel := context.WithTimeout(ctx, smiTimeout)
	defer cancel()
	query := []string{"--query-gpu=index,uuid,name,memory.total,pci.bus_id,mig.mode.current", "--format=csv,noheader"}
	output, err := runSMI(ctx, query...)
	if err != nil && strings.Contains(output, "mig.mode.current") {
		// The driver is older than MIG, and has refused the field.
		query[0] = "--query-gpu=index,uuid,name,memory.total,pci.bus_id"
		output, err = runSMI(ctx, query...)
	}
	var inv inventory
	inv.parse(output)
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		inv.queryEach(ctx, query)
	}
	if len(inv.cards) > 0 {
		inv.dropAwaitingReset(ctx)
	}
	slices.SortStableFunc(inv.cards, func(a, b card) int { return a.index - b.index })

	switch {
	case len(inv.cards) > 0 && err != nil && len(inv.problems) == 0:
		inv.addProblem(err.Error())
	case len(inv.cards) > 0:
	case err != nil && len(inv.problems) > 0:
		return inventory{}, fmt.Errorf("%w: %s", err, inv.problems[0])
	case err != nil:
		return inventory{}, err
	case len(inv.problems) > 0:
		return inventory{}, fmt.Errorf("no GPU can be used: %q", inv.problems[0])
	}
	return inv, nil
}

// queryEach asks about the remaining cards one by one. Some drivers give up the query
// of all cards at the first bad one, and still list the good ones.
func (inv *inventory) queryEach(ctx context.Context, query []string) {
	listing, _ := runSMI(ctx, "-L")
	// A line is like "GPU 0: Tesla T4 (UUID: GPU-8932f937-…)".
	cardLine := regexp.MustCompile(`(?m)^GPU \d+: .*\(UUID: (GPU-[^)]+)\)`)
	for _, match := range cardLine.FindAllStringSubmatch(listing, -1) {
		if uuid := match[1]; !inv.has(uuid) {
			output, _ := runSMI(ctx, slices.Concat(query, []string{"-i", uuid})...)
			inv.parse(output)
		}
	}
}

// dropAwaitingReset leaves out the cards that still tell their names, but that CUDA cannot use
// until they are reset. That shows only in their readings.
func (inv *inventory) dropAwaitingReset(ctx context.Context) {
	readings, _ := runSMI(ctx, "--query-gpu=uuid,pstate", "--format=csv,noheader")
	inv.cards = slices.DeleteFunc(inv.cards, func(c card) bool {
		needsReset := strings.Contains(readings, c.uuid+", [GPU requires reset]")
		if needsReset {
			inv.addProblem(fmt.Sprintf("GPU %d (%s) requires a reset", c.index, c.name))
		}
		return needsReset
	})
}

func runSMI(ctx context.Context, args ...string) (string, error) {
	return runTool(ctx, "nvidia-smi", args...)
}

// runTool runs one of the driver's programs. It returns both streams, since nvidia-smi prints most of its errors on standard output.
func runTool(ctx context.Context, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	var stdout, stderr strings.Builder
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	cmd.WaitDelay = time.Second
	if err := cmd.Start(); err != nil {
		return "", err
	}
	// A hung driver can make the process unkillable, and Wait would not return.
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	select {
	case <-ctx.Done():
		return "", fmt.Errorf("no answer in time: %w", ctx.Err())
	case err := <-done:
		return stderr.String() + "\n" + stdout.String(), err
	}
}

// parse adds lines such as "0, GPU-8932f937-…, NVIDIA A100-SXM4-80GB, 81920 MiB, 00000000:3B:00.0, Disabled".
func (inv *inventory) parse(output string) {
	for line := range strings.Lines(output) {
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		fields := strings.Split(line, ", ")
		index, err := strconv.Atoi(fields[0])
		if err != nil || len(fields) < 3 || !strings.HasPrefix(fields[1], "GPU-") || slices.ContainsFunc(fields, isErrorValue) {
			inv.addProblem(line)
			continue
		}
		if inv.has(fields[1]) {
			continue
		}
		c := card{index: index, id: fields[0], uuid: fields[1], name: fields[2], mig: fields[len(fields)-1] == "Enabled"}
		if len(fields) > 4 {
			c.memory = parseMiB(fields[3])
			c.address = pciAddress(fields[4])
		}
		inv.cards = append(inv.cards, c)
	}
}

// isErrorValue tells a value such as "[GPU is lost]" or "[Unknown Error]" from one that the card merely lacks.
func isErrorValue(field string) bool {
	lacking := []string{"[N/A]", "[Not Supported]", "[Insufficient Permissions]"}
	return strings.HasPrefix(field, "[") && !slices.Contains(lacking, field)
}
