//go:build mutations

package mutation

import (
	"os"
)

var chosen = Name(os.Getenv(Variable))

// On reports whether a mutation is switched on.
func On(name Name) bool { return name == chosen }
