package e2e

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
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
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
replicate() {
	if [ "$BILLET_ROLE" = leader ]; then cli replicaof no one; else cli replicaof $(follow); fi
}
`

// redis is one partition of Redis with a leader and a follower, and a client that adds numbers to a set.
type redis struct {
	c *harness.Cluster
	// acknowledged counts the writes. They are the numbers below it.
	acknowledged atomic.Int64
	stopWriting  func()
}

// startRedis returns once the replicas are on h1 and h2, and writes are flowing.
func startRedis(t *testing.T, spareHosts int, onTotalLoss api.TotalLossPolicy) (r *redis, leading, following string) {
	need.Tool(t, "redis-server")
	need.Tool(t, "redis-cli")
	c := harness.Start(t, harness.Config{
		Embedded:    true,
		Hosts:       2,
		WorkerFlags: []string{"--host-timeout", "3s", "--http", "127.0.0.1:0"},
	})
	for _, host := range []string{"h1", "h2", "h3", "h4", "nobody"} {
		_, port, err := net.SplitHostPort(harness.ReserveAddress(t))
		expect.NoError(t, err)
		c.WriteFile("port-"+host, port)
	}
	shell := func(text string) []string { return []string{"sh", "-c", redisPrelude + text, "redis", c.Dir} }
	c.Deploy(api.Service{
		Name: "redis", Roles: []api.Role{
			{Name: harness.Leader, Count: 1}, {Name: harness.Follower, Count: 1},
		}, OnTotalLoss: onTotalLoss,
		Command: shell(`if [ "$BILLET_ROLE" = leader ]; then publish; role=; else role="--replicaof $(follow)"; fi
			exec redis-server --bind 127.0.0.1 --port "$port" --appendonly yes --appendfsync always --repl-diskless-sync-delay 0 $role`),
		// The check does not ask whether a follower has the data, as many users' would not.
		// One that began under the old role can undo the hook, so every check applies its role again.
		Ready:        shell(`replicate; [ "$(cli ping)" = PONG ]`),
		OnRoleChange: shell(`replicate && if [ "$BILLET_ROLE" = leader ]; then publish; fi`),
	})
	all := c.AwaitSettled("redis")
	for range spareHosts {
		c.AwaitHost(c.AddAgent(), api.HostUp)
	}
	if after := c.AwaitSettled("redis"); after.Placement() != all.Placement() {
		t.Fatalf("the replicas have moved from\n%sto\n%s", all, after)
	}

	r = &redis{c: c}
	r.startWriting()
	r.awaitWrites()
	all = c.AwaitSettled("redis")
	return r, all[0].Host, all[1].Host
}

func (r *redis) startWriting() {
	ctx, cancel := context.WithCancel(r.c.T.Context())
	var writer sync.WaitGroup
	writer.Go(func() { r.write(ctx) })
	r.stopWriting = func() {
		cancel()
		writer.Wait()
	}
	r.c.T.Cleanup(r.stopWriting)
}

// awaitFollower returns once the follower has every acknowledged write.
func (r *redis) awaitFollower() {
	r.c.T.Helper()
	for _, replica := range r.c.AwaitSettled("redis") {
		expect.Eventually(r.c.T, func() error {
			kept, err := r.askAt("port-"+replica.Host, "ZCARD writes")
			return expect.That(err == nil && kept >= int(r.acknowledged.Load()), "%s has %d writes: %v", replica.Host, kept, err)
		})
	}
}

// ask sends the leader one command whose reply is a number.
func (r *redis) ask(command string) (int, error) { return r.askAt("leader", command) }

func (r *redis) askAt(portFile, command string) (int, error) {
	port, err := os.ReadFile(r.c.Path(portFile))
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
	r.c.T.Helper()
	before := r.acknowledged.Load()
	expect.Eventually(r.c.T, func() error { return expect.That(r.acknowledged.Load() >= before+100, "Redis takes no writes") })
}

// lostWrites lets the partition settle and take writes, and counts the acknowledged ones that it lacks.
func (r *redis) lostWrites() int {
	r.c.T.Helper()
	r.c.AwaitSettled("redis")
	r.awaitWrites()
	r.stopWriting()
	acknowledged := int(r.acknowledged.Load())
	var kept int
	expect.Eventually(r.c.T, func() (err error) {
		kept, err = r.ask(fmt.Sprintf("ZCOUNT writes 0 (%d", acknowledged))
		return err
	})
	r.c.T.Logf("%d of %d acknowledged writes are lost", acknowledged-kept, acknowledged)
	return acknowledged - kept
}

func TestRedisKeepsItsWritesWhenBothHostsVanish(t *testing.T) {
	t.Parallel()
	r, leading, following := startRedis(t, 2, "")
	c := r.c
	c.KillHost(following)
	c.KillHost(leading)
	c.AwaitHost(following, api.HostLost)
	awaitWaiting(c, "redis")

	for command, want := range map[string]string{"services": "1 waiting for a lost copy", "why": leading + " (lost)"} {
		if out := c.Billet(command, "redis"); !strings.Contains(out.Stdout, want) {
			t.Errorf("billet %s gives %+v, without %q", command, out, want)
		}
	}
	if waits := c.EventsSince(0).OfKind(api.EventPartitionWaiting); len(waits) != 1 || waits[0].Service != "redis" {
		t.Errorf("the events of the wait are %+v", waits)
	}
	if lines := c.Server.LogLines("partition waits for a copy of its data"); len(lines) != 1 || lines[0].Level != "error" {
		t.Errorf("the scheduler has logged %+v", lines)
	}
	c.Server.AwaitMetrics(`billet_service_waiting{pool="default",service="redis"} 1`)
	for page, want := range map[string]string{
		"services":         "1 partition waiting for a lost copy",
		"service?id=redis": "redis/0 waits for a copy",
	} {
		if status, body := c.Server.Get(page); status != http.StatusOK || !strings.Contains(body, want) {
			t.Errorf("the dashboard's page %s is %d, without %q:\n%s", page, status, want, body)
		}
	}

	// The wait outlasts the scheduler.
	c.Server.Stop()
	c.Server.Start()
	awaitWaiting(c, "redis")
	c.Agents[leading].Start()
	c.Agents[following].Start()
	if lost := r.lostWrites(); lost > 0 {
		t.Errorf("%d acknowledged writes are lost", lost)
	}
}

func TestRedisFollowerThatWasAwayDoesNotLead(t *testing.T) {
	t.Parallel()
	r, leading, following := startRedis(t, 0, "")
	c := r.c
	c.KillHost(following)
	c.AwaitHost(following, api.HostLost)
	r.awaitWrites()
	c.KillHost(leading)
	c.Agents[following].Start()
	awaitWaiting(c, "redis")
	c.AwaitHost(following, api.HostUp)
	expect.NoError(t, c.Client.Rebalance(c.Context()))
	_, err := c.Client.WaitRebalance(c.Context(), nil)
	expect.NoError(t, err)
	if all := c.Replicas("redis"); slices.ContainsFunc(all, func(r api.ReplicaStatus) bool { return r.Role == harness.Leader }) {
		t.Errorf("the partition is led without its data:\n%s", all)
	}
	c.Agents[leading].Start()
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
			if out := c.Billet("accept-loss", "redis/0"); out.Code != 1 || !strings.Contains(out.Stderr, "does not wait") {
				t.Errorf("with both replicas well, billet accept-loss gives %+v", out)
			}
			c.KillHost(following)
			c.KillHost(leading)
			before := int(r.acknowledged.Load())
			c.AwaitHost(leading, api.HostLost)
			c.AwaitHost(following, api.HostLost)
			if policy == api.WaitForCopy {
				if out := c.Billet("accept-loss", "redis/0"); out.Code != 0 {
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
	c.Server.Stop()
	expect.NoError(t, os.CopyFS(c.Path("copy"), os.DirFS(c.Path("store"))))
	c.Server.Start()
	c.AwaitSettled("redis")
	// The older store will have the leader on a host that it has left since.
	if out := c.Billet("drain", leading); out.Code != 0 {
		t.Fatalf("billet drain gives %+v", out)
	}
	r.awaitFollower()
	r.startWriting()
	r.awaitWrites()
	r.stopWriting()
	r.awaitFollower()

	c.Server.Stop()
	expect.NoError(t, os.RemoveAll(c.Path("store")))
	expect.NoError(t, os.Rename(c.Path("copy"), c.Path("store")))
	c.Server.Start()
	c.Reconnect()
	expect.Eventually(t, func() error {
		declined := slices.ContainsFunc(c.Events().OfKind(api.EventReplicaDropped), func(e api.Event) bool { return e.Host == leading })
		return expect.That(declined, "the replica on %s is not dropped", leading)
	})
	r.startWriting()
	if lost := r.lostWrites(); lost > 0 {
		t.Errorf("%d acknowledged writes are lost", lost)
	}
}
