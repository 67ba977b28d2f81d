package redlock_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/faultproxy"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/internal/wire"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/redlock"
)

// trusting lets new nodes count at once.
const trusting = "assume_fsync=true"

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func (ns nodes) client(t *testing.T, params string) *turnlock.Client {
	return clientAt(t, "redlock://"+ns.hosts()+"?"+params)
}

func clientAt(t *testing.T, url string) *turnlock.Client {
	s, err := redlock.Open(t.Context(), url)
	require.NoError(t, err)
	return clientOn(t, s)
}

func clientOn(t *testing.T, s store.Store) *turnlock.Client {
	client, err := turnlock.New(s, turnlock.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return client
}

func TestBadURLsAreRefusedWithTheirCause(t *testing.T) {
	const three = "redlock://:secret@127.0.0.1:1,127.0.0.1:2,127.0.0.1:3"
	for url, cause := range map[string]string{
		"redlock://:secret@127.0.0.1:1,127.0.0.1:2":                             "at least three servers",
		"redlock://:secret@127.0.0.1:1,127.0.0.1:2,127.0.0.1:1":                 "127.0.0.1:1 is named twice",
		"redlock://127.0.0.1:1,,127.0.0.1:3":                                    "no host",
		"redlock://:secret@127.0.0.1:1,:secret@127.0.0.1:2,:secret@127.0.0.1:3": "one login",
		"redis://127.0.0.1:1":                                                   "must start with redlock://",
		three + "?max_ttl=soon":                                                 "must be a duration",
		three + "?max_ttl=0":                                                    "must be a duration",
		three + "?max_ttl=10ms":                                                 "from a second to 24 hours",
		three + "?assume_fsync=maybe":                                           "true or false",
		three + "?min_replicas=1":                                               "min_replicas",
		three + "?maxttl=5":                                                     "maxttl",
	} {
		_, err := redlock.Open(t.Context(), url)
		require.ErrorIs(t, err, turnlock.ErrInvalid, url)
		require.ErrorContains(t, err, cause)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestTwoAddressesOfOneServerAreRefused(t *testing.T) {
	ns := startNodes(t)
	alias := faultproxy.Start(t, ns[0].Addr)
	url := "redlock://" + ns[0].Addr + "," + alias.Addr + "," + ns[1].Addr + "?" + trusting
	_, err := redlock.Open(t.Context(), url)
	require.ErrorIs(t, err, turnlock.ErrInvalid)
	require.ErrorContains(t, err, "the same server as")

	// If the second address answers only later, the server still has one vote.
	alias.Cut()
	client := clientAt(t, url)
	ns[1].Kill()
	require.NoError(t, alias.Heal())
	require.Eventually(t, func() bool {
		_, err := client.TryLock(t.Context(), "job")
		return err != nil && strings.Contains(err.Error(), "the same server as")
	}, 30*time.Second, 20*time.Millisecond)
}

func TestEveryNodeIsCheckedWhenAllAreFarAway(t *testing.T) {
	t.Parallel()
	ns := startNodes(t)
	var addrs []string
	for i, ms := range []int{50, 50, 70} {
		link := faultproxy.Start(t, ns[i%2].Addr)
		link.SetDelay(time.Duration(ms) * time.Millisecond)
		addrs = append(addrs, link.Addr)
	}
	_, err := redlock.Open(t.Context(), "redlock://"+strings.Join(addrs, ","))
	require.ErrorIs(t, err, turnlock.ErrInvalid)
	require.ErrorContains(t, err, "the same server as")
}

func TestOneNodeThatCouldEvictIsRefused(t *testing.T) {
	ns := startNodes(t)
	require.NoError(t, connect(t, ns[2].Addr).ConfigSet(t.Context(), "maxmemory-policy", "allkeys-lru").Err())
	_, err := redlock.Open(t.Context(), "redlock://"+ns.hosts())
	require.ErrorIs(t, err, turnlock.ErrUnsafe)
	require.ErrorContains(t, err, ns[2].Addr)

	ns[1].Kill()
	ns[2].Kill()
	_, err = redlock.Open(t.Context(), "redlock://"+ns.hosts())
	require.ErrorIs(t, err, turnlock.ErrUnavailable)
}

func TestTLSAndPasswords(t *testing.T) {
	cert := testserver.NewCertificate(t)
	var ns nodes
	for range 3 {
		ns = append(ns, testserver.Start(t, testserver.RedisTLS(cert, "--requirepass", "s3/cret")))
	}
	rest := "@" + strings.ReplaceAll(ns.hosts(), ",", ", ") + "/2?Assume_Fsync=TRUE&" + cert.Param()
	_, err := clientAt(t, " REDLOCKS://:s3%2Fcret"+rest).Lock(bounded(t), "job")
	require.NoError(t, err)
	_, err = redlock.Open(t.Context(), "redlocks://:wr0ng"+rest)
	require.ErrorIs(t, err, turnlock.ErrRefused)
	require.NotContains(t, err.Error(), "wr0ng")
}

func TestOnTheCallersClients(t *testing.T) {
	ctx, ns := bounded(t), startNodes(t)
	own := []*redis.Client{connect(t, ns[0].Addr), connect(t, ns[1].Addr), connect(t, ns[2].Addr)}
	s, err := redlock.New(ctx, own, redlock.Options{AssumeFsync: true})
	require.NoError(t, err)
	client := clientOn(t, s)
	const hash = "turnlock:redlock:records"

	t.Run("semaphores, values and long leases are refused", func(t *testing.T) {
		_, semaphore := client.Semaphore("pool", 2).Acquire(ctx, 1)
		_, _, claim := client.Claim(ctx, "key", turnlock.Mark{Retain: time.Hour})
		_, value := client.Value(ctx, "key")
		_, direct := s.Apply(ctx, []store.Change{{Key: "pool", Joins: []store.Join{{ID: "id", Count: 1, Weight: 1, Capacity: 2}}}})
		for _, err := range []error{semaphore, claim, value, direct} {
			require.ErrorIs(t, err, errors.ErrUnsupported)
			require.ErrorContains(t, err, "read and write locks")
		}
		for _, long := range []turnlock.Option{turnlock.TTL(time.Hour), turnlock.MinHold(time.Hour)} {
			_, err := client.Lock(ctx, "job", long)
			require.ErrorIs(t, err, turnlock.ErrInvalid)
			require.ErrorContains(t, err, "max_ttl, 1m0s")
		}
	})
	t.Run("a newer format is refused and left alone", func(t *testing.T) {
		record := wire.Encode(store.Record{Revision: 1})
		record[0]++
		for _, c := range own {
			require.NoError(t, c.HSet(ctx, hash, "k:newer", record).Err())
		}
		_, err := client.Lock(ctx, "newer")
		require.ErrorIs(t, err, turnlock.ErrRefused)
		require.ErrorContains(t, err, "upgrade Turnlock")
		require.Equal(t, string(record), own[0].HGet(ctx, hash, "k:newer").Val())
	})
	t.Run("dead records are swept", func(t *testing.T) {
		require.NoError(t, own[2].HSet(ctx, hash, "k:dead", wire.Encode(store.Record{Entries: []store.Entry{{Expires: 1}}})).Err())
		require.Eventually(t, func() bool {
			_, _ = s.Sweep(ctx)
			return !own[2].HExists(ctx, hash, "k:dead").Val()
		}, 30*time.Second, 20*time.Millisecond)
	})
	t.Run("a long list has every name, on nodes that are full", func(t *testing.T) {
		require.NoError(t, errors.Join(own[0].ConfigSet(ctx, "maxmemory", "1").Err(), own[1].ConfigSet(ctx, "maxmemory", "1").Err()))
		for i := range 1200 {
			_, err := client.RLock(ctx, "many/"+strconv.Itoa(i))
			require.NoError(t, err)
		}
		states, err := client.List(ctx, "many/")
		require.NoError(t, err)
		require.Len(t, states, 1200)
	})
	require.NoError(t, client.Close())
	require.NoError(t, own[0].Ping(ctx).Err())
}
