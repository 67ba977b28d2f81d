//go:build unix

package redisstore_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/redisstore"
)

// traffic is two clients that take turns on many names, and hold others throughout.
type traffic struct {
	t       *testing.T
	clients []*turnlock.Client
	held    []*turnlock.Lease
	names   [48]struct {
		inside       atomic.Bool
		token, turns atomic.Int64
	}
}

func startTraffic(t *testing.T, set *testserver.RedisSet, driver redis.UniversalClient) *traffic {
	callers, err := redisstore.New(t.Context(), driver, redisstore.Options{})
	require.NoError(t, err)
	tr := &traffic{t: t, clients: []*turnlock.Client{openClient(t, set.URL), newClient(t, callers)}}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	t.Cleanup(func() { cancel(); running.Wait() })
	for i := range tr.names {
		c := tr.clients[i%2]
		tr.held = append(tr.held, await(t, c, fmt.Sprint("held/", i)))
		claim, _, err := c.Claim(ctx, strconv.Itoa(i), turnlock.Mark{Retain: time.Hour})
		require.NoError(t, err)
		require.NoError(t, claim.Finish(ctx, resultOf(i), time.Hour))
	}
	for i := range tr.names {
		for _, c := range tr.clients {
			running.Go(func() {
				for ctx.Err() == nil {
					tr.turn(ctx, c, i)
				}
			})
		}
	}
	tr.requireProgress()
	return tr
}

// resultOf is small for some names and large for others.
func resultOf(i int) []byte { return large[:len(large)>>(i%4)] }

func (tr *traffic) turn(ctx context.Context, c *turnlock.Client, i int) {
	l, err := c.Lock(ctx, strconv.Itoa(i), turnlock.TTL(30*time.Second))
	if err != nil {
		assert.True(tr.t, ctx.Err() != nil || errors.Is(err, turnlock.ErrUnavailable), "%v", err)
		return
	}
	name := &tr.names[i]
	assert.False(tr.t, name.inside.Swap(true), "two holders")
	assert.Less(tr.t, name.token.Swap(l.Token()), l.Token())
	time.Sleep(100 * time.Millisecond) // the work
	name.inside.Store(false)
	name.turns.Add(1)
	assert.NotErrorIs(tr.t, l.Unlock(ctx), turnlock.ErrLost)
}

func (tr *traffic) requireProgress() {
	tr.t.Helper()
	var before [len(tr.names)]int64
	for i := range tr.names {
		before[i] = tr.names[i].turns.Load()
	}
	for i := range tr.names {
		eventually(tr.t, func() bool { return tr.names[i].turns.Load() > before[i]+2 })
	}
}

// requireIntact requires that turns go on, and that no lease or value has been lost.
func (tr *traffic) requireIntact() {
	tr.t.Helper()
	tr.requireProgress()
	for i, l := range tr.held {
		other := tr.clients[1-i%2]
		var v *turnlock.Value
		var err error
		eventually(tr.t, func() bool {
			_, err = other.TryLock(tr.t.Context(), l.Name())
			return !errors.Is(err, turnlock.ErrUnavailable)
		})
		require.ErrorIs(tr.t, err, turnlock.ErrBusy)
		require.NoError(tr.t, l.Err())
		eventually(tr.t, func() bool {
			v, err = other.Value(tr.t.Context(), strconv.Itoa(i))
			return !errors.Is(err, turnlock.ErrUnavailable)
		})
		require.NoError(tr.t, err)
		require.True(tr.t, bytes.Equal(resultOf(i), v.Data))
	}
}

// watch subscribes as the engine does, and returns a check that a release of key is pushed.
func watch(t *testing.T, url string) (requireWake func(key string)) {
	const client = "waiterwaiter"
	s, woken := openStore(t, url), new(sync.Map)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	t.Cleanup(func() { cancel(); running.Wait() })
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			_ = s.Watch(ctx, client, func() {}, func(key string, _ store.Snapshot) { woken.Store(key, true) })
		}
	})
	return func(key string) {
		t.Helper()
		woken.Delete(key)
		eventually(t, func() bool {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			holder := store.Join{ID: rand.Text(), Count: 1, Weight: 1, Capacity: 1, TTL: time.Second}
			waiter := holder
			waiter.ID = client + holder.ID
			for _, c := range []store.Change{{Joins: []store.Join{holder, waiter}}, {Leave: []string{holder.ID}}, {Leave: []string{waiter.ID}}} {
				c.Key = key
				_, _ = s.Apply(ctx, []store.Change{c})
			}
			_, ok := woken.Load(key)
			return ok
		})
	}
}

func failoverClient(t *testing.T, set *testserver.RedisSet) *redis.Client {
	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: testserver.SentinelName, SentinelAddrs: testserver.Addrs(set.Sentinels)})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// hash is the Cluster's hash that has the key "key".
var hash = redisstore.HashOf("turnlock:", "key")

func primaryOf(t *testing.T, set *testserver.RedisSet) *testserver.Server {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	primary, err := set.Primary(ctx, hash)
	require.NoError(t, err)
	return primary
}

func TestLeasesValuesAndWakeUpsOutlastAFailover(t *testing.T) {
	t.Parallel()
	kill := func(t *testing.T, set *testserver.RedisSet) { primaryOf(t, set).Kill() }
	hang := func(t *testing.T, set *testserver.RedisSet) { pause(t, primaryOf(t, set)) }
	test := func(cluster bool, replicas int, fail func(*testing.T, *testserver.RedisSet)) func(*testing.T) {
		return func(t *testing.T) {
			var set *testserver.RedisSet
			var driver redis.UniversalClient
			if opts := (testserver.RedisSetOptions{Replicas: replicas, FailAfter: 3 * time.Second}); cluster {
				set = testserver.StartRedisSet(t, testserver.LaunchCluster, opts)
				driver = clusterClient(t, set)
			} else {
				set = testserver.StartRedisSet(t, testserver.LaunchSentinel, opts)
				driver = failoverClient(t, set)
			}
			tr, requireWake, first := startTraffic(t, set, driver), watch(t, set.URL), primaryOf(t, set)
			requireWake("key")
			fail(t, set)
			eventually(t, func() bool { return primaryOf(t, set) != first })
			tr.requireIntact()
			requireWake("key")
		}
	}
	together(t, map[string]func(*testing.T){
		"SentinelKilled": test(false, 2, kill),
		"SentinelHung":   test(false, 1, hang),
		// The old primary takes writes for seconds after its replica has been promoted.
		"SentinelPlanned": test(false, 1, func(t *testing.T, set *testserver.RedisSet) {
			require.NoError(t, set.Do(t.Context(), set.Sentinels[0], "sentinel", "failover", testserver.SentinelName).Err())
		}),
		"ClusterKilled": test(true, 1, kill),
		"ClusterHung":   test(true, 1, hang),
	})
}

// A Sentinel often shares a machine with the primary, and falls silent with it.
func TestClientFindsTheNewPrimaryPastAHungSentinel(t *testing.T) {
	t.Parallel()
	set := testserver.StartRedisSet(t, testserver.LaunchSentinel, testserver.RedisSetOptions{Replicas: 1})
	c := openClient(t, set.URL)
	inUse := -1
	eventually(t, func() bool {
		inUse = slices.IndexFunc(set.Sentinels, func(s *testserver.Server) bool {
			return set.Do(t.Context(), s, "client", "list", "type", "pubsub").Val() != ""
		})
		return inUse >= 0
	})
	pause(t, set.Sentinels[inUse])
	pause(t, set.Nodes[0])
	await(t, c, "name")
	// Open tries once, and one Sentinel names the hung primary for a moment longer than the other.
	require.Same(t, set.Nodes[1], primaryOf(t, set))
	await(t, openClient(t, set.URL), "other")
}

func TestCluster(t *testing.T) {
	t.Parallel()
	set := testserver.StartRedisSet(t, testserver.LaunchCluster, testserver.RedisSetOptions{Replicas: 1, FailAfter: never})
	ctx := t.Context()

	t.Run("NamesSpreadEvenlyWhateverTheirBraces", func(t *testing.T) {
		c := openClient(t, set.URL+"?prefix=spread:")
		for i := range 300 {
			lock(t, c, fmt.Sprint("{same}", i))
		}
		var eighths []int64
		for _, node := range set.Nodes[:3] {
			hashes, err := set.Do(ctx, node, "keys", "spread:*").StringSlice()
			require.NoError(t, err)
			for _, hash := range hashes {
				slot, err := set.Do(ctx, node, "cluster", "keyslot", hash).Int64()
				require.NoError(t, err)
				eighths = append(eighths, slot/2048)
			}
		}
		require.ElementsMatch(t, []int64{0, 1, 2, 3, 4, 5, 6, 7}, eighths)
		require.Equal(t, "turnlock:{340}:records", hash, "the choice of a hash is a part of the format")
	})

	t.Run("HungPrimaryHoldsUpOnlyItsOwnKeys", func(t *testing.T) {
		s := openStore(t, set.URL)
		lane, changes := s.Traits().Lane, make([]store.Change, 100)
		for i := range changes {
			changes[i].Key = strconv.Itoa(i)
		}
		hung := primaryOf(t, set)
		pause(t, hung)
		defer resume(t, hung)
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		results, err := s.Apply(ctx, changes)
		require.NoError(t, err)
		require.True(t, slices.ContainsFunc(results, func(r store.Result) bool { return r.Err != nil }))
		for i, r := range results {
			require.Equal(t, lane(changes[i].Key) == hung.Addr, r.Err != nil, "%v", r.Err)
		}
		openStore(t, set.URL)
	})

	t.Run("EverythingWorksAtEachStepOfMovingASlot", func(t *testing.T) {
		tr, requireWake, s := startTraffic(t, set, clusterClient(t, set)), watch(t, set.URL), openStore(t, set.URL)
		check := func() {
			tr.requireIntact()
			requireWake("key")
			require.True(t, tentative(t, s))
			require.NoError(t, finish(t, s, "key", large, time.Hour).Err)
			results, err := s.Apply(ctx, []store.Change{{Key: "key"}})
			require.NoError(t, err)
			require.True(t, results[0].Finished() && bytes.Equal(large, results[0].Value.Data))
			require.NotContains(t, set.Do(ctx, holderOf(t, set), "hget", hash, "kkey").String(), "result", "it should be kept apart")
			_, err = s.Apply(ctx, []store.Change{{Key: "key", Forget: []string{"writer"}}})
			require.NoError(t, err)
			replica := set.Replicas(ctx, holderOf(t, set))[0]
			pause(t, replica)
			defer resume(t, replica)
			require.Error(t, write(t, s), "the write should wait for the replica of the node that has the hash")
		}
		require.NoError(t, set.MoveSlot(ctx, hash, check))
		check()
	})
}

func TestClusterPrimaryGoesOnWithoutItsReplicaOnlyAmongAMajority(t *testing.T) {
	t.Parallel()
	set := testserver.StartRedisSet(t, testserver.LaunchCluster, testserver.RedisSetOptions{Replicas: 1, FailAfter: never})
	s, primary := openStore(t, set.URL), primaryOf(t, set)
	replica := set.Replicas(t.Context(), primary)[0]
	require.NoError(t, write(t, s))
	for _, node := range set.Nodes {
		if node != primary {
			pause(t, node)
		}
	}
	for start := time.Now(); time.Since(start) < 8*time.Second; {
		require.Error(t, write(t, s))
	}
	for _, node := range set.Nodes {
		if node != replica {
			resume(t, node)
		}
	}
	eventually(t, func() bool { return write(t, s) == nil })
}

// holderOf returns the primary that has the hash, even while its slot moves.
func holderOf(t *testing.T, set *testserver.RedisSet) *testserver.Server {
	at := slices.IndexFunc(set.Nodes[:3], func(s *testserver.Server) bool {
		found, _ := set.Do(t.Context(), s, "keys", hash).Slice()
		return len(found) == 1
	})
	require.GreaterOrEqual(t, at, 0)
	return set.Nodes[at]
}
