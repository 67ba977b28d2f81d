package redisstore_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/redisstore"
)

func joinOf(key, id string, ttl, markTTL time.Duration) store.Change {
	return store.Change{Key: key, Joins: []store.Join{{ID: id, Count: 1, Weight: 1, Capacity: 1, TTL: ttl, IfUnfinished: markTTL > 0, MarkTTL: markTTL}}}
}

func TestFullServerDeclinesOnlyNewValuesAndIsStillSwept(t *testing.T) {
	onOwnServer(t, func(t *testing.T, server *testserver.Server, admin *redis.Client) {
		ctx := t.Context()
		s, err := redisstore.Open(ctx, server.URL)
		require.NoError(t, err)
		defer s.Close()
		apply := func(changes ...store.Change) []store.Result {
			results, err := s.Apply(ctx, changes)
			require.NoError(t, err)
			return results
		}
		claim := func(key, id string) store.Change { return joinOf(key, id, time.Hour, time.Hour) }
		var many []store.Change
		for i := range 3000 {
			many = append(many, joinOf(fmt.Sprint(i), "a", time.Hour, 0))
		}
		apply(append(many, joinOf("dead", "a", time.Microsecond, 0), claim("failed", "a"))...)
		ticket := apply(claim("done", "a"))[0].Entries[0].Ticket
		apply(store.Change{Key: "done", Put: &store.Put{ID: "a", Ticket: ticket, Done: true, TTL: time.Hour}, Leave: []string{"a"}})
		require.NoError(t, admin.ConfigSet(ctx, "maxmemory", "1").Err())

		next := claim("failed", "b")
		next.Forget, next.Leave = []string{"a"}, []string{"a"}
		results := apply(claim("new", "a"), next, claim("done", "b"), joinOf("lock", "a", time.Hour, 0), store.Change{Key: "0", Leave: []string{"a"}})
		require.ErrorContains(t, results[0].Err, "OOM")
		require.ErrorContains(t, results[1].Err, "OOM")
		require.True(t, results[2].Finished())
		require.Len(t, results[3].Entries, 1)
		require.NoError(t, results[4].Err)

		for range 50 {
			_, err := s.Sweep(ctx)
			require.NoError(t, err)
		}
		keys := []string{"new", "failed", "0", "dead"}
		results, err = s.Read(ctx, keys)
		require.NoError(t, err)
		for i, r := range results {
			require.True(t, r.Empty(), keys[i])
		}
	})
}
