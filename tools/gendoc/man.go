package main

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/billet-sched/billet/internal/platform/version"
)

// manPage writes roff itself. Cobra's generator reads the help as Markdown, which runs the
// columns of a table together, and it shows a flag's default in place of what the flag takes.
func manPage(cmd *cobra.Command, programs []*cobra.Command) string {
	var b strings.Builder
	fmt.Fprintf(&b, ".TH %s 1 \"\" \"Billet %s\" \"Billet manual\"\n.nh\n.ad l\n",
		roff(strings.ToUpper(dashed(cmd))), roff(version.String()))
	fmt.Fprintf(&b, ".SH NAME\n%s \\- %s\n", roff(dashed(cmd)), roff(cmd.Short))
	fmt.Fprintf(&b, ".SH SYNOPSIS\n\\fB%s\\fR\n", roff(cmd.UseLine()))
	if cmd.HasAvailableSubCommands() {
		fmt.Fprintf(&b, ".br\n\\fB%s COMMAND\\fR\n", roff(cmd.CommandPath()))
	}
	b.WriteString(".SH DESCRIPTION\n")
	for i, paragraph := range paragraphs(cmd) {
		if i > 0 {
			b.WriteString(".PP\n")
		}
		if laidOut(paragraph) {
			fmt.Fprintf(&b, ".nf\n%s\n.fi\n", roff(paragraph))
		} else {
			fmt.Fprintln(&b, roff(paragraph))
		}
	}
	if cmd.HasAvailableSubCommands() {
		b.WriteString(".SH COMMANDS\n")
	}
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			fmt.Fprintf(&b, ".TP\n.BR %s (1)\n%s\n", roff(dashed(child)), roff(child.Short))
		}
	}
	manOptions(&b, "OPTIONS", cmd.LocalFlags())
	manOptions(&b, "GLOBAL OPTIONS", cmd.InheritedFlags())
	if cmd.Example != "" {
		fmt.Fprintf(&b, ".SH EXAMPLES\n.nf\n%s\n.fi\n", roff(examples(cmd)))
	}
	related := programs
	if cmd.HasParent() {
		related = []*cobra.Command{cmd.Parent()}
	}
	var links []string
	for _, other := range related {
		if other != cmd {
			links = append(links, `\fB`+roff(dashed(other))+`\fR(1)`)
		}
	}
	fmt.Fprintf(&b, ".SH SEE ALSO\n%s\n", strings.Join(links, ", "))
	return b.String()
}

func manOptions(b *strings.Builder, title string, flags *pflag.FlagSet) {
	for i, o := range options(flags) {
		if i == 0 {
			fmt.Fprintf(b, ".SH %s\n", title)
		}
		if o.byDefault != "" {
			o.usage += " (default " + o.byDefault + ")"
		}
		fmt.Fprintf(b, ".TP\n\\fB%s\\fR \\fI%s\\fR\n%s\n", roff(o.names), roff(o.placeholder), roff(o.usage))
	}
}

var (
	// These would be typeset as other characters, which a shell does not take when they are pasted.
	glyphs = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`)
	// A line that starts with a dot would be taken for a request.
	leadingDot = regexp.MustCompile(`(?m)^\.`)
)

// roff keeps help text from being read as roff.
func roff(text string) string {
	return leadingDot.ReplaceAllLiteralString(glyphs.Replace(text), `\&.`)
}
