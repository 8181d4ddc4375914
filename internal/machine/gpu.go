package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// smiTimeout is generous because nvidia-smi has to wake every idle card.
const smiTimeout = 30 * time.Second

// card is one GPU.
type card struct {
	// id is how CUDA_VISIBLE_DEVICES names the card.
	id   string
	uuid string
	name string
}

// gpus lists the cards that this agent hands out, in the scheduler's order.
type gpus struct {
	cards []card
	// restricted means that the agent's own CUDA_VISIBLE_DEVICES chose the
	// cards, so no others may be named to a task.
	restricted bool
}

func (m *Machine) detectGPUs(ctx context.Context) {
	visible, restricted := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	m.gpus.restricted = restricted
	if restricted && strings.TrimSpace(visible) == "" {
		return
	}
	_, offered := m.Host.Capacity[api.GPU]

	cards, err := queryCards(ctx)
	if err != nil && !errors.Is(err, exec.ErrNotFound) {
		consequence := "this host offers no GPUs; repair the driver, or set --capacity gpu=N"
		if offered {
			consequence = "the GPUs in --capacity are offered unchecked"
		}
		m.warn("nvidia-smi failed, so %s: %v", consequence, err)
	}
	switch {
	case !restricted:
		m.gpus.cards = cards
	case err == nil:
		var bad string
		if m.gpus.cards, bad = selectCards(cards, visible); bad != "" && bad != "-1" {
			m.warn("CUDA_VISIBLE_DEVICES: %q does not name one further card, so it and what follows are ignored", bad)
		}
	case offered:
		// With nothing to check the list against, the user's word stands.
		for id := range strings.SplitSeq(visible, ",") {
			if id = strings.TrimSpace(id); id == "" || id[0] == '-' {
				break
			}
			m.gpus.cards = append(m.gpus.cards, card{id: id})
		}
	}
}

// offerGPUs squares the cards with the number of devices that the user gave.
func (m *Machine) offerGPUs(devices int) {
	switch found := len(m.gpus.cards); {
	case devices <= found:
		m.gpus.cards = m.gpus.cards[:devices]
	case m.gpus.restricted:
		m.warn("the capacity has %d GPUs but CUDA_VISIBLE_DEVICES allows %d; tasks on the others will see no card", devices, found)
	case found > 0:
		m.warn("the capacity has %d GPUs but nvidia-smi lists %d; tasks on the others will see no card", devices, found)
	}
}

func queryCards(ctx context.Context) ([]card, error) {
	ctx, cancel := context.WithTimeout(ctx, smiTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader")
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	// A wedged driver can make the process unkillable, and Wait would not return.
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	select {
	case <-ctx.Done():
		return nil, fmt.Errorf("no answer in time: %w", ctx.Err())
	case err := <-done:
		if err != nil {
			// It prints most of its errors on standard output.
			first, _, _ := strings.Cut(strings.TrimSpace(cmp.Or(stderr.String(), stdout.String())), "\n")
			return nil, fmt.Errorf("%w: %s", err, first)
		}
	}
	return parseCards(stdout.String())
}

// parseCards reads lines such as "0, GPU-8932f937-…, Tesla T4".
func parseCards(output string) ([]card, error) {
	var cards []card
	for line := range strings.Lines(output) {
		// Notes such as "WARNING: infoROM is corrupted" do not make a card unusable.
		if line = strings.TrimSpace(line); line == "" || strings.HasPrefix(line, "WARNING") {
			continue
		}
		fields := strings.SplitN(line, ", ", 3)
		if _, err := strconv.Atoi(fields[0]); err != nil || len(fields) != 3 {
			return nil, fmt.Errorf("unexpected output %q", line)
		}
		cards = append(cards, card{id: fields[0], uuid: fields[1], name: fields[2]})
	}
	return cards, nil
}

// selectCards applies a CUDA_VISIBLE_DEVICES list of indexes and UUIDs, which
// may be shortened. Like CUDA it stops at the first bad entry, which it returns.
func selectCards(all []card, visible string) (chosen []card, bad string) {
	for entry := range strings.SplitSeq(visible, ",") {
		entry = strings.TrimSpace(entry)
		var matches []card
		for _, c := range all {
			if c.id == entry || strings.HasPrefix(entry, "GPU-") && strings.HasPrefix(c.uuid, entry) {
				matches = append(matches, c)
			}
		}
		if strings.HasPrefix(entry, "MIG-") {
			// The query lists whole cards only, so a partition is taken on trust.
			matches = []card{{id: entry, uuid: entry}}
		}
		if len(matches) != 1 || slices.ContainsFunc(chosen, func(c card) bool { return c.uuid == matches[0].uuid }) {
			return chosen, entry
		}
		if matches[0].id != entry {
			// A UUID keeps its meaning even if the cards are renumbered.
			matches[0].id = matches[0].uuid
		}
		chosen = append(chosen, matches[0])
	}
	return chosen, ""
}

// model returns the short name that all the cards share, or "".
func (g gpus) model() string {
	model := ""
	for i, c := range g.cards {
		short := shortName(c.name)
		if i > 0 && short != model {
			return ""
		}
		model = short
	}
	return model
}

// shortName drops the maker, brand, memory size and form factor from a product
// name: "NVIDIA A100-SXM4-80GB" is A100, and "NVIDIA GeForce RTX 4070 Ti" is RTX-4070-Ti.
func shortName(product string) string {
	if strings.HasPrefix(product, "[") { // "[N/A]" and the like
		return ""
	}
	var kept []string
	numbered := false
	for _, word := range strings.FieldsFunc(product, func(r rune) bool { return r == ' ' || r == '-' }) {
		switch upper := strings.ToUpper(word); {
		case slices.Contains([]string{"NVIDIA", "TESLA", "GEFORCE", "QUADRO", "GRID"}, upper):
		case !numbered || slices.Contains([]string{"TI", "SUPER", "ADA"}, upper):
			kept = append(kept, word)
			numbered = numbered || strings.ContainsAny(word, "0123456789")
		}
	}
	return strings.Join(kept, "-")
}
