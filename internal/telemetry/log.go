// Package telemetry sets up the programs' logs, traces and metrics.
package telemetry

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/term"
)

// NewLogger logs to out: readable lines on a terminal, and JSON elsewhere.
func NewLogger(out *os.File, level string) (zerolog.Logger, error) {
	least, err := zerolog.ParseLevel(level)
	if err != nil || least < zerolog.DebugLevel || least > zerolog.ErrorLevel {
		return zerolog.Nop(), fmt.Errorf("log level %q: use debug, info, warn or error", level)
	}
	log := zerolog.New(out)
	if term.IsTerminal(int(out.Fd())) {
		// The writer looks at NO_COLOR itself.
		log = zerolog.New(zerolog.ConsoleWriter{
			Out: out, NoColor: os.Getenv("TERM") == "dumb", TimeFormat: time.TimeOnly, FormatPrepare: quoteMessage,
		})
	}
	return log.Level(least).With().Timestamp().Logger(), nil
}

// quoteMessage keeps control characters in a message from reaching the terminal. The writer quotes only the other fields.
func quoteMessage(event map[string]any) error {
	message, _ := event[zerolog.MessageFieldName].(string)
	if strings.ContainsFunc(message, func(r rune) bool { return !strconv.IsPrint(r) }) {
		event[zerolog.MessageFieldName] = strconv.Quote(message)
	}
	return nil
}
