package tests

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/need"
)

// redisPrelude is what a user would write around Redis. A leader publishes its port in a
// shared directory, and `follow` has a follower replicate from whichever port is there.
const redisPrelude = `dir=$1
port=$(cat "$dir/port-$BILLET_HOST")
cli() { redis-cli -p "$port" "$@"; }
publish() { echo "$port" >"$dir/leader.$port" && mv "$dir/leader.$port" "$dir/leader"; }
follow() {
	to=$(cat "$dir/leader" 2>/dev/null)
	if [ -z "$to" ] || [ "$to" = "$port" ]; then to=$(cat "$dir/port-nobody"); fi
	echo "127.0.0.1 $to"
}
`

// redis is one partition of Redis with a leader and a follower, and a client that adds numbers to a set.
type redis struct {
	c *cluster
	// acknowledged counts the writes. They are the numbers below it.
	acknowledged atomic.Int64
	stopWriting  func()
}

// startRedis returns once the replicas are on h1 and h2, and writes are flowing.
func startRedis(t *testing.T, spareHosts int, onTotalLoss api.TotalLossPolicy) (r *redis, leading, following string) {
	need.Tool(t, "redis-server")
	need.Tool(t, "redis-cli")
	c := startCluster(t, setup{embedded: true, hosts: 2, workerFlags: []string{"--host-timeout", "3s", "--http", "127.0.0.1:0"}})
	for _, host := range []string{"h1", "h2", "h3", "h4", "nobody"} {
		_, port, err := net.SplitHostPort(reserveAddress(t))
		must(t, err)
		must(t, os.WriteFile(c.path("port-"+host), []byte(port), 0o600))
	}
	shell := func(text string) []string { return []string{"sh", "-c", redisPrelude + text, "redis", c.dir} }
	c.deploy(api.Service{
		Name: "redis", Roles: []api.Role{{Name: leader, Count: 1}, {Name: follower, Count: 1}}, OnTotalLoss: onTotalLoss,
		Command: shell(`if [ "$BILLET_ROLE" = leader ]; then publish; role=; else role="--replicaof $(follow)"; fi
			exec redis-server --bind 127.0.0.1 --port "$port" --appendonly yes --appendfsync always --repl-diskless-sync-delay 0 $role`),
		// The check does not ask whether a follower has the data, as many users' would not.
		Ready:        shell(`[ "$BILLET_ROLE" = leader ] || cli replicaof $(follow); [ "$(cli ping)" = PONG ]`),
		OnRoleChange: shell(`if [ "$BILLET_ROLE" = leader ]; then cli replicaof no one && publish; else cli replicaof $(follow); fi`),
	})
	all := c.settled("redis")
	for range spareHosts {
		c.awaitHost(c.addAgent(), api.HostUp)
	}
	if after := c.settled("redis"); after.places() != all.places() {
		t.Fatalf("the replicas have moved from\n%sto\n%s", all, after)
	}

	r = &redis{c: c}
	r.startWriting()
	r.awaitWrites()
	all = c.settled("redis")
	return r, all[0].Host, all[1].Host
}

func (r *redis) startWriting() {
	ctx, cancel := context.WithCancel(r.c.t.Context())
	var writer sync.WaitGroup
	writer.Go(func() { r.write(ctx) })
	r.stopWriting = func() {
		cancel()
		writer.Wait()
	}
	r.c.t.Cleanup(r.stopWriting)
}

// awaitFollower returns once the follower has every acknowledged write.
func (r *redis) awaitFollower() {
	r.c.t.Helper()
	for _, replica := range r.c.settled("redis") {
		eventually(r.c.t, func() error {
			kept, err := r.askAt("port-"+replica.Host, "ZCARD writes")
			return unless(err == nil && kept >= int(r.acknowledged.Load()), "%s has %d writes: %v", replica.Host, kept, err)
		})
	}
}

// ask sends the leader one command whose reply is a number.
func (r *redis) ask(command string) (int, error) { return r.askAt("leader", command) }

func (r *redis) askAt(portFile, command string) (int, error) {
	port, err := os.ReadFile(r.c.path(portFile))
	if err != nil {
		return 0, err
	}
	conn, err := net.Dial("tcp", "127.0.0.1:"+strings.TrimSpace(string(port)))
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(time.Second)); err != nil {
		return 0, err
	}
	if _, err := fmt.Fprintf(conn, "%s\r\n", command); err != nil {
		return 0, err
	}
	reply, err := bufio.NewReader(conn).ReadString('\n')
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(strings.TrimPrefix(reply, ":")))
}

// write repeats each write until it is acknowledged.
func (r *redis) write(ctx context.Context) {
	for tick := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-tick {
		if _, err := r.ask(fmt.Sprintf("ZADD writes %d %[1]d", r.acknowledged.Load())); err == nil {
			r.acknowledged.Add(1)
		}
	}
}

func (r *redis) awaitWrites() {
	r.c.t.Helper()
	before := r.acknowledged.Load()
	eventually(r.c.t, func() error { return unless(r.acknowledged.Load() >= before+100, "Redis takes no writes") })
}

// lostWrites lets the partition settle and take writes, and counts the acknowledged ones that it lacks.
func (r *redis) lostWrites() int {
	r.c.t.Helper()
	r.c.settled("redis")
	r.awaitWrites()
	r.stopWriting()
	acknowledged := int(r.acknowledged.Load())
	var kept int
	eventually(r.c.t, func() (err error) {
		kept, err = r.ask(fmt.Sprintf("ZCOUNT writes 0 (%d", acknowledged))
		return err
	})
	r.c.t.Logf("%d of %d acknowledged writes are lost", acknowledged-kept, acknowledged)
	return acknowledged - kept
}

func (r *redis) awaitWaiting() {
	r.c.t.Helper()
	eventually(r.c.t, func() error {
		status, err := r.c.client.Service(r.c.context(), "redis")
		return unless(err == nil && status.Waiting == 1, "the partition does not wait: %+v, %v", status, err)
	})
}

func TestRedisKeepsItsWritesWhenBothHostsVanish(t *testing.T) {
	t.Parallel()
	r, leading, following := startRedis(t, 2, "")
	c := r.c
	c.killHost(following)
	c.killHost(leading)
	c.awaitHost(following, api.HostLost)
	r.awaitWaiting()

	for command, want := range map[string]string{"services": "1 waiting for a lost copy", "why": leading + " (lost)"} {
		if out := c.billet(command, "redis"); !strings.Contains(out.stdout, want) {
			t.Errorf("billet %s gives %+v, without %q", command, out, want)
		}
	}
	if waits := c.eventsSince(0).ofKind(api.EventPartitionWaiting); len(waits) != 1 || waits[0].Service != "redis" {
		t.Errorf("the events of the wait are %+v", waits)
	}
	if lines := c.server.logged("partition waits for a copy of its data"); len(lines) != 1 || lines[0].Level != "error" {
		t.Errorf("the scheduler has logged %+v", lines)
	}
	c.server.awaitMetrics(`billet_service_waiting{pool="default",service="redis"} 1`)
	for page, want := range map[string]string{"services": "1 partition waiting for a lost copy", "service?id=redis": "redis/0 waits for a copy"} {
		if status, body := c.server.get(page); status != http.StatusOK || !strings.Contains(body, want) {
			t.Errorf("the dashboard's page %s is %d, without %q:\n%s", page, status, want, body)
		}
	}

	// The wait outlasts the scheduler.
	c.server.stop()
	c.server.start()
	r.awaitWaiting()
	c.agents[leading].start()
	c.agents[following].start()
	if lost := r.lostWrites(); lost > 0 {
		t.Errorf("%d acknowledged writes are lost", lost)
	}
}

func TestRedisFollowerThatWasAwayDoesNotLead(t *testing.T) {
	t.Parallel()
	r, leading, following := startRedis(t, 0, "")
	c := r.c
	c.killHost(following)
	c.awaitHost(following, api.HostLost)
	r.awaitWrites()
	c.killHost(leading)
	c.agents[following].start()
	r.awaitWaiting()
	c.awaitHost(following, api.HostUp)
	must(t, c.client.Rebalance(c.context()))
	_, err := c.client.WaitRebalance(c.context(), nil)
	must(t, err)
	if all := c.replicas("redis"); slices.ContainsFunc(all, func(r api.ReplicaStatus) bool { return r.Role == leader }) {
		t.Errorf("the partition is led without its data:\n%s", all)
	}
	c.agents[leading].start()
	if lost := r.lostWrites(); lost > 0 {
		t.Errorf("%d acknowledged writes are lost", lost)
	}
}

func TestRedisStartsAfreshOnlyWhenToldTo(t *testing.T) {
	t.Parallel()
	for _, policy := range []api.TotalLossPolicy{api.WaitForCopy, api.ReplaceCopies} {
		t.Run(string(policy), func(t *testing.T) {
			t.Parallel()
			r, leading, following := startRedis(t, 2, policy)
			c := r.c
			if out := c.billet("accept-loss", "redis/0"); out.code != 1 || !strings.Contains(out.stderr, "does not wait") {
				t.Errorf("with both replicas well, billet accept-loss gives %+v", out)
			}
			c.killHost(following)
			c.killHost(leading)
			before := int(r.acknowledged.Load())
			c.awaitHost(leading, api.HostLost)
			c.awaitHost(following, api.HostLost)
			if policy == api.WaitForCopy {
				if out := c.billet("accept-loss", "redis/0"); out.code != 0 {
					t.Fatalf("billet accept-loss gives %+v", out)
				}
			}
			if lost := r.lostWrites(); lost < before {
				t.Errorf("only %d of the %d writes from before are lost, so a copy had survived", lost, before)
			}
		})
	}
}

func TestRedisIsNotLedFromADirectoryThatItLeftBeforeARollback(t *testing.T) {
	t.Parallel()
	r, leading, _ := startRedis(t, 1, "")
	c := r.c
	// Redis loses the writes that are in flight at a handover, so none are.
	r.stopWriting()
	r.awaitFollower()
	c.server.stop()
	must(t, os.CopyFS(c.path("copy"), os.DirFS(c.path("store"))))
	c.server.start()
	c.settled("redis")
	// The older store will have the leader on a host that it has left since.
	if out := c.billet("drain", leading); out.code != 0 {
		t.Fatalf("billet drain gives %+v", out)
	}
	r.awaitFollower()
	r.startWriting()
	r.awaitWrites()
	r.stopWriting()
	r.awaitFollower()

	c.server.stop()
	must(t, os.RemoveAll(c.path("store")))
	must(t, os.Rename(c.path("copy"), c.path("store")))
	c.server.start()
	c.reconnect()
	eventually(t, func() error {
		declined := slices.ContainsFunc(c.events().ofKind(api.EventReplicaDropped), func(e api.Event) bool { return e.Host == leading })
		return unless(declined, "the replica on %s is not dropped", leading)
	})
	r.startWriting()
	if lost := r.lostWrites(); lost > 0 {
		t.Errorf("%d acknowledged writes are lost", lost)
	}
}
