package bus

import (
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// refusalTimeout is how long a server gets to refuse credentials. It looks for an unknown
// account for 1.9 s, which leaves too little of the usual 2 s on a busy machine or a slow link.
const refusalTimeout = 10 * time.Second

// accountLoadTime is the pause before refused credentials are offered once more. While a server
// loads an account for one connection, it refuses the valid credentials of that account's others.
const accountLoadTime = 250 * time.Millisecond

// connectOnce dials without the library's retries, which would hide a refusal. If the server
// takes credentials and then gives no answer in time, it asks again to learn whether they are refused.
// The longer timeout is for that question alone, since it would slow every later failover.
func connectOnce(server string, opts []nats.Option) (*nats.Conn, error) {
	var sent atomic.Bool
	noteCredentials := func(o *nats.Options) error {
		if jwt := o.UserJWT; jwt != nil {
			o.UserJWT = func() (string, error) {
				sent.Store(true)
				return jwt()
			}
		}
		return nil
	}
	nc, err := nats.Connect(server, slices.Concat(opts, []nats.Option{noteCredentials})...)
	if sent.Load() && errors.Is(err, nats.ErrAuthorization) {
		time.Sleep(accountLoadTime)
		nc, err = nats.Connect(server, opts...)
	}
	if !sent.Load() || !errors.Is(err, os.ErrDeadlineExceeded) {
		return nc, err
	}
	probe, err := nats.Connect(server, slices.Concat(opts, []nats.Option{nats.Timeout(refusalTimeout)})...)
	if err != nil {
		return nil, err
	}
	probe.Close()
	return nats.Connect(server, opts...)
}
