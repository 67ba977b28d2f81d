package doctor_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/doctor"
	"github.com/turnlock/turnlock/internal/testserver"
)

// do runs a command on a server that has no password.
func do(t *testing.T, s *testserver.Server, command string) {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: s.Addr})
	defer client.Close()
	var args []any
	for word := range strings.FieldsSeq(command) {
		args = append(args, word)
	}
	require.NoError(t, client.Do(t.Context(), args...).Err())
}

var durable = []string{"--appendonly", "yes", "--appendfsync", "always"}

func TestOneRedisOrValkey(t *testing.T) {
	t.Parallel()
	for product, spec := range map[string]testserver.Spec{"Redis": testserver.Redis(durable...), "Valkey": testserver.Valkey(durable...)} {
		t.Run(product, func(t *testing.T) {
			s := testserver.Start(t, spec)
			expect(t, s.URL, doctor.OK, "ok version: "+product, "ok eviction: ", "ok persistence: ", "ok replicas: ", "ok lock: ")
			expect(t, "redis+cluster://"+s.Addr, doctor.Failed, `failed url: .*not a Cluster node \[\] use redis://`)
			do(t, s, "config set appendfsync everysec")
			expect(t, s.URL, doctor.Warning, "warning persistence: appendfsync is everysec")

			do(t, s, "config set maxmemory-policy allkeys-lru")
			for _, url := range []string{s.URL, s.URL + "?assume_no_eviction=true"} {
				text := expect(t, url, doctor.Unsafe, `unsafe eviction: .*allkeys-lru.*\] run CONFIG SET`, "warning persistence: ")
				require.Equal(t, 1, strings.Count(text, "\nunsafe "))
			}
		})
	}
}

func TestRedisPermissions(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t, testserver.Redis(durable...))
	url := "redis://app:hunter2@" + s.Addr
	text := expect(t, url, doctor.Failed, "failed connection: .*WRONGPASS")

	_, rules, _ := strings.Cut(text, "give the user: ")
	rules, _, _ = strings.Cut(rules, ",")
	do(t, s, "acl setuser app on >hunter2 "+rules)
	text += expect(t, url, doctor.Unchecked, "unchecked persistence: ", "ok lock: ")
	do(t, s, "acl setuser app -subscribe")
	text += expect(t, url, doctor.Warning, "warning permissions: ", "ok lock: ")
	do(t, s, "acl setuser app +subscribe -hscan")
	text += expect(t, url, doctor.Failed, `failed lock: .*\+hscan`)
	do(t, s, "acl setuser app +hscan -info")
	text += expect(t, url, doctor.Unsafe, `unsafe set-up: .*\] allow it`)
	text += expect(t, url+"?assume_no_eviction=true", doctor.Unchecked, "unchecked settings: ", "ok lock: ")

	s = testserver.Start(t, testserver.Redis("--rename-command", "hello", "", "--rename-command", "auth", ""))
	text += expect(t, "redis://:hunter2@"+s.Addr, doctor.Failed, "failed connection: .*unknown command")
	require.NotContains(t, text, "hunter2")
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	set := testserver.StartRedisSet(t, testserver.LaunchSentinel, testserver.RedisSetOptions{
		Replicas: 1, Password: "hunter2", TLS: testserver.NewCertificate(t), Args: durable, FailAfter: 10 * time.Second,
	})
	text := expect(t, set.URL+"&min_replicas=1", doctor.OK, "ok sentinels: 3 ", "ok failover: ", "ok replicas: every write", "ok clocks: ", "ok lock: ")
	text += expect(t, set.URL, doctor.Warning, "warning replicas: .*add min_replicas=1")
	text += expect(t, set.URL+"&replica_wait=false", doctor.Warning, "warning replicas: replica_wait")

	replica := set.Nodes[1]
	require.NoError(t, set.Do(t.Context(), replica, "config", "set", "maxmemory-policy", "allkeys-lfu").Err())
	require.NoError(t, set.Do(t.Context(), set.Sentinels[0], "sentinel", "set", testserver.SentinelName, "down-after-milliseconds", 30000).Err())
	set.Sentinels[2].Kill()
	text += expect(t, set.URL, doctor.Unsafe, `unsafe eviction: .*\[`+replica.Addr+`\]`,
		`warning failover: .*30s.*\[`+set.Sentinels[0].Addr+`\]`, `warning servers: .*\[`+set.Sentinels[2].Addr+`\]`)
	require.NotContains(t, text, "hunter2")
}

func TestCluster(t *testing.T) {
	t.Parallel()
	set := testserver.StartRedisSet(t, testserver.LaunchCluster, testserver.RedisSetOptions{FailAfter: 15 * time.Second})
	expect(t, set.URL, doctor.Warning, "warning replicas: a primary has no replica", "warning failover: cluster-node-timeout is 15s",
		"warning failover: .*full-coverage", "warning persistence: appendonly is off", "ok clocks: .* 3 servers", "ok lock: ")
	expect(t, set.Nodes[0].URL, doctor.Failed, `failed url: .*\] use redis\+cluster://`)
	do(t, set.Nodes[2], "config set maxmemory-policy allkeys-random")
	expect(t, set.URL, doctor.Unsafe, `unsafe eviction: .*\[`+set.Nodes[2].Addr+`\]`)
}

func TestRedlock(t *testing.T) {
	t.Parallel()
	var nodes []*testserver.Server
	for range 3 {
		nodes = append(nodes, testserver.Start(t, testserver.Redis(durable...)))
	}
	url := "redlock://" + strings.Join(testserver.Addrs(nodes), ",")
	expect(t, url+"?max_ttl=1h", doctor.Failed, "warning persistence: a node has just started", "failed lock: .*counts in")
	url += "?assume_fsync=true"
	expect(t, url, doctor.Warning, "ok persistence: ", "ok quorum: 3 of 3", "warning quorum: 3 of the nodes are on 127.0.0.1", "ok lock: ")
	nodes[0].Kill()
	expect(t, url, doctor.Warning, `warning servers: .*\[`+nodes[0].Addr+`\]`, "warning quorum: 2 of 3", "ok lock: ")
	do(t, nodes[1], "config set appendfsync no")
	expect(t, url, doctor.Unsafe, `unsafe persistence: .*assume_fsync.*\[`+nodes[1].Addr+`\]`)
}
