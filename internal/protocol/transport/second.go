package transport

import (
	"reflect"

	"github.com/nats-io/nats.go"
)

// SecondOptions returns the options for another connection with the login of nc, which fails if no server answers.
// They have none of nc's handlers, since those act on nc.
func SecondOptions(nc *nats.Conn, purpose string) nats.Options {
	var options nats.Options
	// Copying the struct whole would read the handlers, which others may be replacing under the connection's lock.
	from, to := reflect.ValueOf(&nc.Opts).Elem(), reflect.ValueOf(&options).Elem()
	for i := range to.NumField() {
		switch to.Field(i).Interface().(type) {
		case nats.ConnHandler, nats.ConnErrHandler, nats.ErrHandler:
		default:
			to.Field(i).Set(from.Field(i))
		}
	}
	options.Name += " " + purpose
	options.RetryOnFailedConnect = false
	// The library would print each fault.
	options.AsyncErrorCB = func(*nats.Conn, *nats.Subscription, error) {}
	return options
}
