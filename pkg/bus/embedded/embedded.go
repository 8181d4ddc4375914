// Package embedded runs a NATS server inside the calling process.
package embedded

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/platform/dirlock"
	"github.com/billet-sched/billet/internal/setup"
)

// DefaultListen is where clients look for a server unless told otherwise.
const DefaultListen = "127.0.0.1:4222"

// maxPayload lets one document hold tens of thousands of tasks.
const maxPayload = 8 << 20

// Config describes a server.
type Config struct {
	// Listen is HOST:PORT, by default DefaultListen. Port 0 picks a free one, and
	// an empty host means loopback.
	Listen string
	// DataDir holds the streams. It is created if need be.
	DataDir string
	// Cluster is zero for a server on its own.
	Cluster Cluster
	// Setup is a server's directory from billet setup, or the whole set-up's. With it
	// the server demands TLS and credentials, and takes its addresses from there
	// unless they are given here.
	Setup string
	// Insecure opens a server without a Setup to everyone. Otherwise such a server
	// listens and takes routes only on loopback, and lets in only this process's user and root.
	Insecure bool
	// Log receives the server's warnings and errors.
	Log zerolog.Logger
	// onFull is called when a write finds the disk full.
	onFull func()
}

// Server is a running NATS server with JetStream on file storage, which syncs
// every write before acknowledging it.
type Server struct {
	nats *server.Server
	lock io.Closer
	// stopRelays does nothing for a server that dials its routes itself.
	stopRelays func()
	// member is nil without a set-up.
	member  *setup.Member
	exposed bool
	// insecure is set if anyone who reaches the server is let in.
	insecure  bool
	restarter *restarter
}

func start(cfg Config) (*Server, error) {
	cfg, member, err := cfg.withSetup()
	if err != nil {
		return nil, err
	}
	opts, err := options(cfg)
	if err != nil {
		return nil, err
	}
	exposure := exposed(opts)
	if exposure != "" && member == nil && !cfg.Insecure {
		return nil, fmt.Errorf("refusing to %s, which is not loopback: %w", exposure, ErrExposed)
	}
	s := &Server{member: member, exposed: exposure != "", insecure: cfg.Insecure, stopRelays: func() {}}
	guard := &ownUserOnly{log: cfg.Log}
	if member == nil && !cfg.Insecure {
		if err := guard.apply(opts); err != nil {
			return nil, err
		}
		s.stopRelays, err = relayRoutes(opts, cfg.Log)
		if err != nil {
			return nil, err
		}
	}
	if err := s.create(opts); err != nil {
		s.stopRelays()
		return nil, err
	}
	ns := s.nats
	guard.nats = ns
	log := &logger{log: cfg.Log, fatal: make(chan error, 1), onFull: cfg.onFull}
	ns.SetLoggerV2(log, false, false, false)
	ns.Start()
	for !ns.ReadyForConnections(50 * time.Millisecond) {
		select {
		case err := <-log.fatal:
			s.stop()
			return nil, fmt.Errorf("start NATS: %w", err)
		default:
		}
	}
	return s, nil
}

// create locks the data directory and makes the NATS server, without starting it.
func (s *Server) create(opts *server.Options) (err error) {
	s.lock, err = dirlock.Create(opts.StoreDir)
	if err != nil {
		return err
	}
	err = checkAccount(opts.StoreDir, s.member)
	if err == nil && s.member != nil {
		err = secure(opts, s.member)
	}
	if err != nil {
		return errors.Join(err, s.lock.Close())
	}
	s.nats, err = server.NewServer(opts)
	if err != nil {
		return errors.Join(fmt.Errorf("configure NATS: %w", err), s.lock.Close())
	}
	return nil
}

func options(cfg Config) (*server.Options, error) {
	if cfg.DataDir == "" {
		return nil, errors.New("an embedded NATS server needs a data directory")
	}
	host, port, err := splitAddress("listen address", cmp.Or(cfg.Listen, DefaultListen), DefaultListen)
	if err != nil {
		return nil, err
	}
	opts := &server.Options{
		Host:       host,
		Port:       port,
		JetStream:  true,
		StoreDir:   cfg.DataDir,
		SyncAlways: true,
		MaxPayload: maxPayload,
		NoSigs:     true,
	}
	return opts, cfg.Cluster.apply(opts)
}

func splitAddress(what, address, example string) (host string, port int, err error) {
	host, portText, err := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil {
		return "", 0, fmt.Errorf("%s %q: use HOST:PORT, such as %s", what, address, example)
	}
	return cmp.Or(host, "127.0.0.1"), cmp.Or(int(number), server.RANDOM_PORT), nil
}

// URL is what clients connect to.
func (s *Server) URL() string {
	// A server on every interface is reached by loopback.
	return strings.NewReplacer("//0.0.0.0:", "//127.0.0.1:", "//[::]:", "//[::1]:").Replace(s.nats.ClientURL())
}

func (s *Server) stop() {
	s.nats.Shutdown()
	s.nats.WaitForShutdown()
	s.stopRelays()
	_ = s.lock.Close() // The lock goes with the process in any case.
}

// logger passes the server's log on, and turns a fatal start into an error.
type logger struct {
	log    zerolog.Logger
	fatal  chan error
	onFull func()
}

func (l *logger) Noticef(format string, v ...any) { l.log.Debug().Msgf("NATS: "+format, v...) }
func (l *logger) Warnf(format string, v ...any)   { l.log.Warn().Msgf("NATS: "+format, v...) }
func (l *logger) Debugf(string, ...any)           {}
func (l *logger) Tracef(string, ...any)           {}

func (l *logger) Errorf(format string, v ...any) {
	text := fmt.Sprintf(format, v...)
	if reportsFullDisk(text) {
		l.onFull()
	}
	// Dials of the undialable address fail by design, and are not worth a line.
	if !strings.HasSuffix(text, "65536: invalid port") {
		l.log.Error().Msg("NATS: " + text)
	}
}

func (l *logger) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
		l.Errorf(format, v...)
	}
}
