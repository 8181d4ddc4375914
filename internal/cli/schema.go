package cli

import (
	"encoding/json"
	"slices"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/cli/schema"
)

func newSchema(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "schema [document|settings]",
		Short: "Print a JSON Schema of documents or of settings, for editors",
		Long: `Print a JSON Schema of documents, or of settings files. With it, an editor completes
fields, explains them and marks mistakes. Name it in the first line of a YAML file:

  # yaml-language-server: $schema=billet.schema.json`,
		Example: `  billet schema > billet.schema.json
  billet schema settings > billet-settings.schema.json`,
		ValidArgs: []string{"document", "settings"},
		Args:      cmdline.TakesWord("schema", 0),
		RunE: func(_ *cobra.Command, args []string) error {
			text := schema.Document()
			if slices.Contains(args, "settings") {
				text = schema.Settings()
			}
			return a.stdout.JSON(json.RawMessage(text))
		},
	}
}
