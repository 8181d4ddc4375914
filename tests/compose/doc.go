// Package compose runs compose.yaml and the Dockerfile on a real Docker engine.
//
// The test starts an engine of its own, in new network, mount and PID namespaces, and never
// uses the machine's. Those namespaces have no network, so nothing is pulled: the test
// imports stand-ins for the images of Go, Alpine, NATS and Jaeger.
//
// It needs BILLET_TEST_SLOW=1, root on Linux, Docker's programs, Compose v2 as docker-compose,
// and a static busybox.
package compose
