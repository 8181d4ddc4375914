package dashboard

import (
	"fmt"
	"math"
	"strings"
)

const (
	// pitch is a cell and its gap, in pixels. The style sheet's dashes must match it.
	pitch                  = 8
	minColumns, maxColumns = 27, 148
)

// mosaicOrder lists the kinds of cell in the order in which they are laid.
var mosaicOrder = []string{"held", "reserved", "l5", "l4", "l3", "l2", "l1", "l0", "off", "lost"}

// mosaic draws a cell for each host of a cluster. Cells of a kind lie together as one
// dashed line, so a thousand hosts take a few elements.
type mosaic struct {
	Width, Height int
	// All is the ground under every cell.
	All  string
	Runs []run
}

type run struct{ Class, Path string }

func (c *cluster) Mosaic() mosaic {
	counts := map[string]int{}
	for _, h := range c.Hosts {
		counts[h.cell()]++
	}
	columns := min(max(minColumns, int(math.Sqrt(float64(3*len(c.Hosts))))), maxColumns)
	m := mosaic{Width: columns * pitch, Height: (len(c.Hosts) + columns - 1) / columns * pitch, All: cells(0, len(c.Hosts), columns)}
	laid := 0
	for _, class := range mosaicOrder {
		if n := counts[class]; n > 0 {
			m.Runs = append(m.Runs, run{class, cells(laid, laid+n, columns)})
			laid += n
		}
	}
	return m
}

// cell returns the class of a host's cell. A mosaic has fewer classes than Mark.
func (h *host) cell() string {
	switch mark := h.Mark(); mark {
	case "":
		return mosaicOrder[2+levels-h.Level()]
	case "context":
		return "held"
	case "unhealthy", "draining":
		return "off"
	default:
		return mark
	}
}

// cells is a path through the middle of a range of cells.
func cells(from, to, columns int) string {
	var path strings.Builder
	for from < to {
		n := min(to-from, columns-from%columns)
		fmt.Fprintf(&path, "M%d %d.5h%d", from%columns*pitch, from/columns*pitch+pitch/2-1, n*pitch-1)
		from += n
	}
	return path.String()
}
