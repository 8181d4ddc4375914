package telemetry

import (
	"os"
	"strconv"
	"strings"

	"github.com/go-logr/logr/funcr"
	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel"
)

// OpenTelemetry's specification has a program warn of a malformed variable, and go on.

// maxBatchSetting bounds the batcher's sizes, which it allocates at once, and its times in milliseconds.
const maxBatchSetting = 10_000_000

// logSDKErrors sends the SDK's complaints to the log. Their attributes are left out,
// since those repeat a variable's value, which may be a header with a secret.
func logSDKErrors(log zerolog.Logger) {
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn().Err(err).Msg("a fault in tracing") }))
	otel.SetLogger(funcr.New(
		func(_, text string) { log.Warn().Str("error", text).Msg("an OTEL_* variable is malformed") },
		funcr.Options{RenderArgsHook: func([]any) []any { return nil }},
	))
}

// normalizedEnv returns a variable in lower case, without surrounding space.
func normalizedEnv(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }

func exportWanted(log zerolog.Logger) bool {
	switch disabled := normalizedEnv("OTEL_SDK_DISABLED"); disabled {
	case "true":
		return false
	case "", "false":
	default:
		log.Warn().Msgf("OTEL_SDK_DISABLED is %q, and is ignored: use true or false", disabled)
	}
	switch exporter := normalizedEnv("OTEL_TRACES_EXPORTER"); exporter {
	case "none":
		return false
	case "otlp":
		return true
	case "":
	default:
		log.Warn().Msgf("OTEL_TRACES_EXPORTER is %q, and is ignored: use otlp or none", exporter)
	}
	return normalizedEnv("OTEL_EXPORTER_OTLP_ENDPOINT") != "" || normalizedEnv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != ""
}

// checkVariables warns of values that the SDK would accept in silence.
func checkVariables(log zerolog.Logger) {
	for _, name := range []string{"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"} {
		if normalizedEnv(name) == "grpc" {
			log.Warn().Msgf("%s is grpc, but Billet exports traces over HTTP: use the collector's HTTP port, usually 4318", name)
		}
	}
	for _, name := range []string{"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"} {
		if url := normalizedEnv(name); url != "" && !strings.HasPrefix(url, "http://") && !strings.HasPrefix(url, "https://") {
			log.Warn().Msgf("%s is not a URL such as http://collector:4318", name)
		}
	}
	for _, name := range []string{
		"OTEL_BSP_MAX_QUEUE_SIZE", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "OTEL_BSP_SCHEDULE_DELAY", "OTEL_BSP_EXPORT_TIMEOUT",
	} {
		value := normalizedEnv(name)
		n, err := strconv.Atoi(value)
		if value != "" && (err != nil || n < 0 || n > maxBatchSetting) {
			log.Warn().Msgf("%s is %q, and is ignored: use a whole number up to %d", name, value, maxBatchSetting)
			// The SDK reads the variable itself, and panics on a negative size.
			_ = os.Unsetenv(name) // It fails only for an invalid name.
		}
	}
}
