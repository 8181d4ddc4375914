// Jaegerproxy is the entry point of Jaeger's container in compose.yaml. Jaeger cannot ask for a
// password, so this runs it with its pages on loopback, and serves them to whoever has the
// dashboard's token. The arguments are passed on to Jaeger.
package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/billet-sched/billet/internal/daemon/httpd"
)

const (
	// jaeger is where Jaeger's image has the program.
	jaeger    = "/cmd/jaeger/jaeger-linux"
	tokenFile = "/etc/billet/token"
	// Jaeger has its pages at inner, and this program serves them at outer.
	inner = "127.0.0.1:16687"
	outer = "0.0.0.0:16686"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "jaegerproxy:", err)
		os.Exit(1)
	}
}

// run returns when Jaeger has ended.
func run() error {
	site, err := httpd.Listen(httpd.Config{Address: outer, TokenFile: tokenFile})
	if err != nil {
		return err
	}
	defer site.Close()
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: inner})
	site.Serve(httpd.Routes{Metrics: http.NotFoundHandler(), Ready: func() error { return nil }})
	site.AddPages(proxy)

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	args := append([]string{"--set=extensions.jaeger_query.http.endpoint=" + inner}, os.Args[1:]...)
	cmd := exec.CommandContext(ctx, jaeger, args...)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	err = cmd.Run()
	if ctx.Err() != nil {
		return nil
	}
	return err
}
