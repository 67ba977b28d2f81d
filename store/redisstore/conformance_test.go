package redisstore_test

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/internal/wire"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/redisstore"
	"github.com/turnlock/turnlock/store/storetest"
)

func TestMain(m *testing.M) {
	logging.Disable() // the driver reports every failed dial
	storetest.Child(open)
	testserver.Main(m)
}

func open(ctx context.Context, url string) (store.Store, error) { return redisstore.Open(ctx, url) }

// onBoth runs a test on Redis and on Valkey, with extra arguments for the server.
func onBoth(t *testing.T, test func(*testing.T, testserver.Spec), args ...string) {
	t.Run("Redis", func(t *testing.T) { test(t, testserver.Redis(args...)) })
	t.Run("Valkey", func(t *testing.T) { test(t, testserver.Valkey(args...)) })
}

// connect returns a caller's own client, with the driver's default options.
func connect(t *testing.T, url string) *redis.Client {
	opts, err := redis.ParseURL(url)
	require.NoError(t, err)
	client := redis.NewClient(opts)
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return client
}

// permissions are those that docs/stores.md lists.
const permissions = "~turnlock:* &turnlock:* +eval +evalsha +hget +hmget +hset +hdel +hscan +time +publish +subscribe +info +ping +select"

func TestConformance(t *testing.T) {
	onBoth(t, func(t *testing.T, spec testserver.Spec) {
		server := testserver.Start(t, spec)
		admin := connect(t, server.URL+"/1")
		require.NoError(t, admin.ACLSetUser(t.Context(), "app", strings.Fields("on >secret resetchannels "+permissions)...).Err())
		storetest.Run(t, storetest.Backend{
			NewURL: func(*testing.T) string {
				return "redis://app:secret@" + server.Addr + "/1?prefix=turnlock:" + rand.Text()
			},
			Open: open, OpenVia: storetest.ViaHost(open), PlantNewer: plantNewer,
		})
	})
}

func plantNewer(t *testing.T, url, key string) func() string {
	url, prefix, _ := strings.Cut(url, "?prefix=")
	client := connect(t, url)
	record := wire.Encode(store.Record{Revision: 1})
	record[0]++
	require.NoError(t, client.HSet(t.Context(), prefix+"records", "k"+key, record).Err())
	return func() string { return client.HGet(t.Context(), prefix+"records", "k"+key).Val() }
}
