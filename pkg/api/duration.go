package api

import "time"

// Duration is a time.Duration that travels as text, such as "30m".
type Duration time.Duration
