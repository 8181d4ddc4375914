package output

import (
	"bytes"
	"slices"
	"strings"
	"unicode/utf8"
)

// Table aligns rows in columns. It counts widths itself, since text/tabwriter would count colours in.
type Table struct {
	rows   [][]cell
	widths []int
	// state is the column that is coloured by what it says, or -1.
	state int
}

type cell struct {
	text  string
	style Style
}

func (c cell) width() int { return utf8.RuneCountInString(Escape(c.text)) }

// NewTable starts a table. A column headed STATE is coloured by its values.
func NewTable(heading ...string) *Table {
	t := &Table{state: slices.Index(heading, "STATE")}
	cells := make([]cell, len(heading))
	for i, title := range heading {
		cells[i] = cell{title, bold}
	}
	t.add(cells...)
	return t
}

// Row adds a row.
func (t *Table) Row(texts ...string) {
	cells := make([]cell, len(texts))
	for i, text := range texts {
		cells[i].text = text
		if i == t.state {
			cells[i].style = stateStyle(text)
		}
	}
	t.add(cells...)
}

func (t *Table) add(cells ...cell) {
	for i, c := range cells {
		if i == len(t.widths) {
			t.widths = append(t.widths, 0)
		}
		t.widths[i] = max(t.widths[i], c.width())
	}
	t.rows = append(t.rows, cells)
}

// Print writes the table.
func (t *Table) Print(to *Stream) {
	const gap = 2
	var out []byte
	for _, cells := range t.rows {
		for i, c := range cells {
			out = append(out, to.Paint(c.style, c.text)+strings.Repeat(" ", t.widths[i]-c.width()+gap)...)
		}
		out = append(bytes.TrimRight(out, " "), '\n')
	}
	_, _ = to.Write(out)
}

// PrintFields aligns the names and values that are not empty.
func PrintFields(to *Stream, fields [][2]string) {
	var t Table
	for _, field := range fields {
		name := field[0]
		value := cell{text: field[1]}
		if name == "state" {
			value.style = stateStyle(value.text)
		}
		if value.text != "" {
			t.add(cell{text: name + ":"}, value)
		}
	}
	t.Print(to)
}
