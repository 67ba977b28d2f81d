package redisstore_test

import (
	"context"
	"crypto/rand"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/internal/wire"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/redisstore"
	"github.com/turnlock/turnlock/store/storetest"
)

// What docs/high-availability.md adds to the permissions.
const (
	replicaPermissions = " +wait"
	clusterPermissions = " +cluster|shards +cluster|slots +cluster|nodes +asking"
)

// never is a time to fail over that a busy machine doesn't reach.
const never = time.Minute

const patience = 45 * time.Second

// with adds a parameter to a URL.
func with(url, param string) string {
	if strings.Contains(url, "?") {
		return url + "&" + param
	}
	return url + "?" + param
}

// asApp returns the URLs of empty stores on a set, for a user with only these permissions.
func asApp(t *testing.T, set *testserver.RedisSet, permissions string) func(*testing.T) string {
	args := []any{"acl", "setuser", "app", "on", ">secret", "resetchannels"}
	for rule := range strings.FieldsSeq(permissions) {
		args = append(args, rule)
	}
	for _, node := range set.Nodes {
		require.NoError(t, set.Do(t.Context(), node, args...).Err())
	}
	return func(*testing.T) string {
		return with(strings.Replace(set.URL, "://", "://app:secret@", 1), "prefix=turnlock:"+rand.Text())
	}
}

func prefixOf(url string) string {
	_, prefix, _ := strings.Cut(url, "prefix=")
	return prefix
}

// owning is a store that closes its caller's client.
type owning struct {
	*redisstore.Store
	driver redis.UniversalClient
}

func (s owning) Close() error { return s.driver.Close() }

func TestSentinelConformance(t *testing.T) {
	t.Parallel()
	set := testserver.StartRedisSet(t, testserver.LaunchSentinel, testserver.RedisSetOptions{Replicas: 1, FailAfter: never})
	primary := set.Nodes[0]
	storetest.Run(t, storetest.Backend{
		NewURL: asApp(t, set, permissions+replicaPermissions), Open: open,
		OpenVia: func(ctx context.Context, url string, via func(string) string) (store.Store, error) {
			proxy := via(primary.Addr)
			driver := redis.NewFailoverClient(&redis.FailoverOptions{
				MasterName: testserver.SentinelName, SentinelAddrs: testserver.Addrs(set.Sentinels),
				ContextTimeoutEnabled: true, MaxRetries: -1, DialerRetries: 1, PipelinePoolSize: -1,
				Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
					return new(net.Dialer).DialContext(ctx, network, strings.Replace(addr, primary.Addr, proxy, 1))
				},
			})
			s, err := redisstore.New(ctx, driver, redisstore.Options{Prefix: prefixOf(url)})
			return owning{s, driver}, err
		},
		PlantNewer: func(t *testing.T, url, key string) func() string {
			return plantNewer(t, primary.URL+"?prefix="+prefixOf(url), key)
		},
	})
}

func TestClusterConformance(t *testing.T) {
	t.Parallel()
	set := testserver.StartRedisSet(t, testserver.LaunchCluster, testserver.RedisSetOptions{Replicas: 1, FailAfter: never})
	admin := clusterClient(t, set)
	storetest.Run(t, storetest.Backend{
		NewURL: asApp(t, set, permissions+replicaPermissions+clusterPermissions), Open: open,
		PlantNewer: func(t *testing.T, url, key string) func() string {
			record := wire.Encode(store.Record{Revision: 1})
			record[0]++
			hash := redisstore.HashOf(prefixOf(url), key)
			require.NoError(t, admin.HSet(t.Context(), hash, "k"+key, record).Err())
			return func() string { return admin.HGet(t.Context(), hash, "k"+key).Val() }
		},
	})
}

// clusterClient returns a caller's own client, with the driver's default options.
func clusterClient(t *testing.T, set *testserver.RedisSet) *redis.ClusterClient {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: testserver.Addrs(set.Nodes)})
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return client
}

// together runs tests that mostly wait, all at once.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

// eventually waits for a state of the servers, which send no signal.
func eventually(t *testing.T, reached func() bool) {
	t.Helper()
	for start := time.Now(); !reached(); time.Sleep(20 * time.Millisecond) {
		require.Less(t, time.Since(start), patience)
	}
}

func await(t *testing.T, c *turnlock.Client, name string) *turnlock.Lease {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	l, err := c.Lock(ctx, name)
	require.NoError(t, err)
	return l
}
