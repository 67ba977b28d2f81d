package redisstore_test

import (
	"bytes"
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/redisstore"
)

// large is a value that is kept apart from its record.
var large = bytes.Repeat([]byte("result"), 5000)

// finish has a new holder of key put a finished value.
func finish(t *testing.T, s store.Store, key string, data []byte, retain time.Duration) store.Result {
	results, err := s.Apply(t.Context(), []store.Change{joinOf(key, "writer", time.Hour, 0)})
	require.NoError(t, err)
	put := &store.Put{ID: "writer", Ticket: results[0].Entries[0].Ticket, Data: data, Done: true, TTL: retain}
	results, err = s.Apply(t.Context(), []store.Change{{Key: key, Put: put, Leave: []string{"writer"}}})
	require.NoError(t, err)
	return results[0]
}

func requireValue(t *testing.T, s store.Store, key string, data []byte) {
	t.Helper()
	read, err := s.Read(t.Context(), []string{key})
	require.NoError(t, err)
	stepped, err := s.Apply(t.Context(), []store.Change{{Key: key}})
	require.NoError(t, err)
	page, err := s.List(t.Context(), key, "")
	require.NoError(t, err)
	for _, r := range []store.Result{read[0], stepped[0], {Snapshot: page.Items[0].Snapshot}} {
		require.NoError(t, r.Err)
		require.True(t, r.Finished() && bytes.Equal(data, r.Value.Data))
	}
}

// apartNames returns the names of the values that are kept apart.
func apartNames(t *testing.T, admin *redis.Client) (names []string) {
	fields, err := admin.HKeys(t.Context(), "turnlock:records").Result()
	require.NoError(t, err)
	for _, field := range fields {
		if name, ok := strings.CutPrefix(field, "d"); ok {
			require.Contains(t, fields, "o"+name)
			names = append(names, name)
		}
	}
	return names
}

func TestLargeValueStaysOutOfItsRecordAndLastsAsLong(t *testing.T) {
	onOwnServer(t, func(t *testing.T, server *testserver.Server, admin *redis.Client) {
		ctx, s := t.Context(), openStore(t, server.URL)
		finish(t, s, "kept", large, time.Hour)
		finish(t, s, "kept", append([]byte("too late"), large...), time.Hour)
		finish(t, s, "expired", large, time.Microsecond)
		finish(t, s, "forgotten", large, time.Hour)
		_, err := s.Apply(ctx, []store.Change{{Key: "forgotten", Forget: []string{"writer"}}})
		require.NoError(t, err)
		require.Len(t, apartNames(t, admin), 4)
		require.Less(t, admin.HStrLen(ctx, "turnlock:records", "kkept").Val(), int64(100))

		_, err = s.Sweep(ctx)
		require.NoError(t, err)
		require.Len(t, apartNames(t, admin), 1)
		require.EqualValues(t, 4, admin.HLen(ctx, "turnlock:records").Val(), "the counter, and one value's three fields")
		requireValue(t, s, "kept", large)
	})
}

func TestValueThatLooksLikeTheNameOfAnotherStaysAsItIs(t *testing.T) {
	onOwnServer(t, func(t *testing.T, server *testserver.Server, admin *redis.Client) {
		s := openStore(t, server.URL)
		finish(t, s, "secret", large, time.Hour)
		name := []byte(apartNames(t, admin)[0])
		for key, data := range map[string][]byte{"copy": name, "nobody's": bytes.ToLower(name)} {
			r := finish(t, s, key, data, time.Hour)
			require.NoError(t, r.Err)
			require.True(t, bytes.Equal(data, r.Value.Data), "%.40q", r.Value.Data)
			requireValue(t, s, key, data)
		}
	})
}

func TestFullServerTakesALargeResultInsideItsRecord(t *testing.T) {
	onOwnServer(t, func(t *testing.T, server *testserver.Server, admin *redis.Client) {
		s := openStore(t, server.URL)
		require.NoError(t, admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
		require.NoError(t, finish(t, s, "key", large, time.Hour).Err)
		require.Empty(t, apartNames(t, admin))
		requireValue(t, s, "key", large)
	})
}

func TestMissingLargeValueIsAnErrorAndNoOtherValue(t *testing.T) {
	onOwnServer(t, func(t *testing.T, server *testserver.Server, admin *redis.Client) {
		s := openStore(t, server.URL)
		finish(t, s, "key", large, time.Hour)
		require.NoError(t, admin.HDel(t.Context(), "turnlock:records", "d"+apartNames(t, admin)[0]).Err())
		results, err := s.Apply(t.Context(), []store.Change{{Key: "key"}})
		require.NoError(t, err)
		require.ErrorContains(t, results[0].Err, "removed")
		require.NotErrorIs(t, results[0].Err, store.ErrRefused)
	})
}

func TestWaiterThatIsWokenGetsTheWholeLargeValue(t *testing.T) {
	onOwnServer(t, func(t *testing.T, server *testserver.Server, admin *redis.Client) {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		a, b, mark := openClient(t, server.URL), openClient(t, server.URL), turnlock.Mark{Retain: time.Hour}
		// Each round after the first has the subscription from its start.
		for _, name := range []string{"first", "second", "third"} {
			claim, _, err := a.Claim(ctx, name, mark)
			require.NoError(t, err)
			finished := false
			_, v, err := b.Claim(ctx, name, mark, turnlock.OnWait(func(turnlock.Position) {
				if !finished {
					eventually(t, func() bool { return len(admin.PubSubChannels(ctx, "*").Val()) > 0 })
					require.NoError(t, claim.Finish(ctx, large, time.Hour))
				}
				finished = true
			}))
			require.NoError(t, err)
			require.True(t, bytes.Equal(large, v.Data), "%.40q", v.Data)
		}
	})
}

// beforeFetch is a hook that runs just before the data of a large value is asked for.
type beforeFetch func()

func (beforeFetch) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (beforeFetch) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (f beforeFetch) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if cmds[len(cmds)-1].Name() == "hget" {
			f()
		}
		return next(ctx, cmds)
	}
}

func TestSweepOfAnExpiredLargeValueFailsNoRead(t *testing.T) {
	onOwnServer(t, func(t *testing.T, server *testserver.Server, admin *redis.Client) {
		ctx, sweeper := t.Context(), openStore(t, server.URL)
		admin.AddHook(beforeFetch(func() {
			_, err := sweeper.Sweep(ctx)
			require.NoError(t, err)
		}))
		s, err := redisstore.New(ctx, admin, redisstore.Options{})
		require.NoError(t, err)

		finish(t, sweeper, "key", large, time.Microsecond)
		page, err := s.List(ctx, "", "")
		require.NoError(t, err)
		require.Nil(t, page.Items[0].Value)

		finish(t, sweeper, "key", large, time.Microsecond)
		read, err := s.Read(ctx, []string{"key"})
		require.NoError(t, err)
		require.NoError(t, read[0].Err)
		require.Nil(t, read[0].Value)
	})
}
