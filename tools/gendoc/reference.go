package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

const preface = `<!-- Made by: go generate ./tools/gendoc -->
# Reference

Every command and flag, as the programs' help gives them. A command also takes the flags of those above it.
[Commands](cli.md) shows how they are used, and [Configuration](configuration.md) sets the daemons' flags from a file
or the environment.

| Command | Does |
|---|---|
`

func reference(programs []*cobra.Command) string {
	var index, body strings.Builder
	for _, cmd := range descendants(programs) {
		fmt.Fprintf(&index, "| [`%s`](#%s) | %s |\n", cmd.CommandPath(), dashed(cmd), prose(cmd.Short))
		describe(&body, cmd)
	}
	return preface + index.String() + body.String()
}

func describe(b *strings.Builder, cmd *cobra.Command) {
	heading := "##"
	if cmd.HasParent() {
		heading = "###"
	}
	fmt.Fprintf(b, "\n%s %s\n", heading, cmd.CommandPath())
	cmd.DisableFlagsInUseLine = true
	if cmd.UseLine() != cmd.CommandPath() {
		fmt.Fprintf(b, "\n`%s`\n", cmd.UseLine())
	}
	for _, paragraph := range paragraphs(cmd) {
		if laidOut(paragraph) {
			fmt.Fprintf(b, "\n```text\n%s\n```\n", paragraph)
		} else {
			fmt.Fprintf(b, "\n%s\n", prose(paragraph))
		}
	}
	if cmd.Example != "" {
		fmt.Fprintf(b, "\n```text\n%s\n```\n", examples(cmd))
	}
	for i, o := range options(cmd.LocalFlags()) {
		if i == 0 {
			b.WriteString("\n| Flag | Meaning |\n|---|---|\n")
		}
		name := strings.TrimSpace(o.names + " " + o.placeholder)
		meaning := prose(o.usage)
		if o.byDefault != "" {
			meaning += " (default `" + o.byDefault + "`)"
		}
		fmt.Fprintf(b, "| `%s` | %s |\n", strings.ReplaceAll(name, "|", `\|`), meaning)
	}
}

// prose keeps help text from being read as Markdown.
var prose = strings.NewReplacer(`\`, `\\`, "*", `\*`, "<", `\<`, "|", `\|`, "~", `\~`, "$", `\$`).Replace
