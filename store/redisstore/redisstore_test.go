package redisstore_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/faultproxy"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/redisstore"
)

// onOwnServer runs a test on a Redis and a Valkey that it may reconfigure through admin.
func onOwnServer(t *testing.T, test func(t *testing.T, server *testserver.Server, admin *redis.Client), args ...string) {
	onBoth(t, func(t *testing.T, spec testserver.Spec) {
		t.Parallel()
		server := testserver.Start(t, spec)
		test(t, server, connect(t, server.URL))
	}, args...)
}

func newClient(t *testing.T, s store.Store) *turnlock.Client {
	c, err := turnlock.New(s, turnlock.Config{TTL: time.Hour})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func openClient(t *testing.T, url string) *turnlock.Client {
	s, err := redisstore.Open(t.Context(), url)
	require.NoError(t, err)
	return newClient(t, s)
}

func lock(t *testing.T, c *turnlock.Client, name string) *turnlock.Lease {
	l, err := c.TryLock(t.Context(), name)
	require.NoError(t, err)
	return l
}

func TestFullCacheEvictsNoLockOrValue(t *testing.T) {
	onOwnServer(t, func(t *testing.T, server *testserver.Server, admin *redis.Client) {
		ctx := t.Context()
		a, b := openClient(t, server.URL), openClient(t, server.URL)
		held := lock(t, a, "name")
		claim, _, err := a.Claim(ctx, "name", turnlock.Mark{Retain: time.Hour})
		require.NoError(t, err)
		require.NoError(t, claim.Finish(ctx, []byte("result"), time.Hour))

		// Under volatile-ttl, a lock with a TTL of its own would be the first to go.
		for _, policy := range []string{"volatile-lru", "volatile-ttl"} {
			require.NoError(t, admin.ConfigSet(ctx, "maxmemory-policy", policy).Err())
			for i := range 2000 {
				require.NoError(t, admin.Set(ctx, fmt.Sprint(policy, i), strings.Repeat("x", 16<<10), 24*time.Hour).Err())
			}
			require.Less(t, admin.DBSize(ctx).Val(), int64(500), "the server should have evicted")
			_, err = b.TryLock(ctx, "name")
			require.ErrorIs(t, err, turnlock.ErrBusy)
			v, err := b.Value(ctx, "name")
			require.NoError(t, err)
			require.Equal(t, "result", string(v.Data))
			lock(t, b, policy)
		}
		require.NoError(t, held.Unlock(ctx))
	}, "--maxmemory", "8mb", "--maxmemory-policy", "volatile-lru")
}

func TestServerOutOfMemoryKeepsLocksWorkingAndRefusesNewValues(t *testing.T) {
	onOwnServer(t, func(t *testing.T, server *testserver.Server, admin *redis.Client) {
		c := openClient(t, server.URL)
		held := lock(t, c, "name")
		require.NoError(t, admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
		require.NoError(t, held.Downgrade(t.Context()))
		require.NoError(t, lock(t, c, "other").Unlock(t.Context()))
		_, _, err := c.Claim(t.Context(), "value", turnlock.Mark{Retain: time.Hour}, turnlock.NoWait())
		require.ErrorIs(t, err, turnlock.ErrUnavailable)
		require.ErrorContains(t, err, "OOM")
		require.NoError(t, held.Unlock(t.Context()))
	})
}

func TestServerThatCanEvictAnyKeyIsRefusedWithTheFix(t *testing.T) {
	onOwnServer(t, func(t *testing.T, server *testserver.Server, admin *redis.Client) {
		for _, policy := range []string{"allkeys-lru", "allkeys-lfu", "allkeys-random"} {
			require.NoError(t, admin.ConfigSet(t.Context(), "maxmemory-policy", policy).Err())
			_, err := redisstore.Open(t.Context(), server.URL)
			require.ErrorIs(t, err, store.ErrUnsafe)
			require.ErrorContains(t, err, policy)
			require.ErrorContains(t, err, "CONFIG SET maxmemory-policy volatile-lru")
			_, err = redisstore.New(t.Context(), admin, redisstore.Options{})
			require.ErrorIs(t, err, store.ErrUnsafe)
		}
	})
}

func TestServerThatHidesItsPolicyNeedsTheCallersWord(t *testing.T) {
	onOwnServer(t, func(t *testing.T, server *testserver.Server, _ *redis.Client) {
		_, err := redisstore.Open(t.Context(), server.URL)
		require.ErrorIs(t, err, store.ErrUnsafe)
		require.ErrorContains(t, err, "assume_no_eviction=true")
		lock(t, openClient(t, server.URL+"?assume_no_eviction=true"), "name")
	}, "--rename-command", "INFO", "")
}

func TestReplicaIsRefused(t *testing.T) {
	onOwnServer(t, func(t *testing.T, server *testserver.Server, admin *redis.Client) {
		primary := testserver.Start(t, testserver.Redis())
		require.NoError(t, admin.Do(t.Context(), "REPLICAOF", "127.0.0.1", strconv.Itoa(primary.Port)).Err())
		_, err := redisstore.Open(t.Context(), server.URL)
		require.ErrorIs(t, err, store.ErrUnsafe)
		require.ErrorContains(t, err, "replica")
	})
}

func TestLeasesOutlastAScriptFlush(t *testing.T) {
	onOwnServer(t, func(t *testing.T, server *testserver.Server, admin *redis.Client) {
		c := openClient(t, server.URL)
		held := lock(t, c, "name")
		require.NoError(t, admin.ScriptFlush(t.Context()).Err())
		_, err := openClient(t, server.URL).TryLock(t.Context(), "name")
		require.ErrorIs(t, err, turnlock.ErrBusy)
		require.NoError(t, admin.ScriptFlush(t.Context()).Err())
		require.NoError(t, held.Unlock(t.Context()))
		lock(t, c, "name")
	})
}

func TestMissingPasswordOrPermissionIsARefusal(t *testing.T) {
	onOwnServer(t, func(t *testing.T, server *testserver.Server, admin *redis.Client) {
		ctx := t.Context()
		require.NoError(t, admin.Do(ctx, "ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all", "-hset").Err())
		_, err := openClient(t, "redis://app:secret@"+server.Addr).Lock(ctx, "name")
		require.ErrorIs(t, err, turnlock.ErrRefused)

		require.NoError(t, admin.ConfigSet(ctx, "requirepass", "secret").Err())
		_, err = redisstore.Open(ctx, server.URL)
		require.ErrorIs(t, err, store.ErrRefused)
	})
}

func TestReleasedNamesLeaveNothingBehind(t *testing.T) {
	onOwnServer(t, func(t *testing.T, server *testserver.Server, admin *redis.Client) {
		c := openClient(t, server.URL)
		for i := range 200 {
			require.NoError(t, lock(t, c, strconv.Itoa(i)).Unlock(t.Context()))
		}
		keys := admin.Keys(t.Context(), "*").Val()
		require.Len(t, keys, 1)
		require.Less(t, admin.MemoryUsage(t.Context(), keys[0]).Val(), int64(1000))
	})
}

// The driver's defaults ignore deadlines and resend a script whose reply was lost.
func TestCallersClientWorksWithItsDefaultsAndStaysOpen(t *testing.T) {
	server := testserver.Shared(t, testserver.Redis())
	proxy := faultproxy.Start(t, server.Addr)
	driver := connect(t, server.URLVia(proxy.Addr))
	s, err := redisstore.New(t.Context(), driver, redisstore.Options{Prefix: rand.Text()})
	require.NoError(t, err)
	c := newClient(t, s)
	lock(t, c, "other") // loads the script

	dropped := proxy.CloseOnNextReply("resent")
	require.NoError(t, lock(t, c, "resent").Unlock(t.Context()))
	<-dropped
	l, err := c.TryLock(t.Context(), "resent", turnlock.TTL(2*time.Second))
	require.NoError(t, err)

	proxy.Swallow()
	select {
	case <-l.Context().Done():
	case <-time.After(20 * time.Second):
	}
	require.ErrorIs(t, context.Cause(l.Context()), turnlock.ErrLost)
	require.NoError(t, proxy.Heal())
	require.NoError(t, c.Close())
	require.NoError(t, driver.Ping(t.Context()).Err())
}

func TestWaiterGetsInAndSubscribesAgainAfterLosingItsSubscription(t *testing.T) {
	for name, drop := range map[string]func(*faultproxy.Proxy, string) int{
		"Closed": (*faultproxy.Proxy).CloseConns, "Muted": (*faultproxy.Proxy).MuteConns,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, prefix := testserver.Shared(t, testserver.Redis()), "?prefix="+rand.Text()
			proxy := faultproxy.Start(t, server.Addr)
			held, waiter := lock(t, openClient(t, server.URL+prefix), "name"), openClient(t, server.URLVia(proxy.Addr)+prefix)
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			subscribes := func(signal <-chan struct{}) {
				select {
				case <-signal:
				case <-ctx.Done():
					require.FailNow(t, "the waiter did not subscribe")
				}
			}
			first, granted := proxy.NextRequest("subscribe"), make(chan error, 1)
			go func() { _, err := waiter.Lock(ctx, "name"); granted <- err }()
			subscribes(first)
			again := proxy.NextRequest("subscribe")
			require.Equal(t, 1, drop(proxy, "subscribe"))
			require.NoError(t, held.Unlock(ctx))
			require.NoError(t, <-granted)
			subscribes(again)
		})
	}
}
