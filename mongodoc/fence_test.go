package mongodoc

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store/redisstore"
)

// leasesOnRedis returns a function that takes a lock, which no other test uses.
func leasesOnRedis(t *testing.T) func(name string, opts ...turnlock.Option) *turnlock.Lease {
	t.Helper()
	s, err := redisstore.Open(t.Context(), testserver.Shared(t, testserver.Redis()).URL)
	require.NoError(t, err)
	client, err := turnlock.New(s, turnlock.Config{Namespace: bson.NewObjectID().Hex()})
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return func(name string, opts ...turnlock.Option) *turnlock.Lease {
		lease, err := client.Lock(t.Context(), name, opts...)
		require.NoError(t, err)
		return lease
	}
}

// The old holder's write is under way when its lease ends, and arrives between the new
// holder's read and write.
func TestAPausedHoldersWriteIsRefused(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(context.Context, *Collection, Version, Option) error{
		"Modify": func(ctx context.Context, c *Collection, _ Version, fence Option) error {
			return c.Modify(ctx, 1, doc("$set", doc("n", 0)), fence)
		},
		"Take": func(ctx context.Context, c *Collection, _ Version, fence Option) error {
			_, err := c.Take(ctx, 1, "n", 1, fence)
			return err
		},
		"Update": func(ctx context.Context, c *Collection, _ Version, fence Option) error {
			_, _, err := Update(ctx, c, 1, increment, fence)
			return err
		},
		"Replace": func(ctx context.Context, c *Collection, at Version, fence Option) error {
			_, err := Replace(ctx, c, 1, at, numbered{}, fence)
			return err
		},
		"Delete": func(ctx context.Context, c *Collection, at Version, fence Option) error {
			return c.Delete(ctx, 1, at, fence)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, ctx, lock := newCollection(t, item("n", 5)), t.Context(), leasesOnRedis(t)
			paused, proxy := proxied(t, c)
			old := lock("item")
			_, version, err := Get[numbered](ctx, paused, 1, Fenced(old))
			require.NoError(t, err)
			held, done := proxy.HoldNext("$not"), make(chan error)
			go func() { done <- write(ctx, paused, version, Fenced(old)) }()
			<-held.Caught
			require.NoError(t, old.Unlock(ctx))

			current := lock("item")
			_, seen, err := Get[numbered](ctx, c, 1, Fenced(current))
			require.NoError(t, err)
			assert.Equal(t, version, seen, "a stamp is not a change")
			held.Release()
			err = <-done
			assert.ErrorIs(t, err, turnlock.ErrLost)
			assert.ErrorAs(t, err, new(*FencedError))
			assert.Equal(t, `{"n":5}`, dataOf(t, c))

			assert.ErrorIs(t, write(ctx, c, version, Fenced(old)), turnlock.ErrLost)
			assert.NoError(t, write(ctx, c, version, Fenced(current)))
		})
	}
}

func TestAFencedWriteStampsWithoutARead(t *testing.T) {
	t.Parallel()
	c, lock := newCollection(t, item("n", 5)), leasesOnRedis(t)
	first, second := lock("a"), lock("b")
	require.NoError(t, c.Modify(t.Context(), 1, doc("$inc", doc("n", 1)), Fenced(second)))
	succeeds(t, didChange)(c.Take(t.Context(), 1, "n", 1, Fenced(first))) // tokens of two locks don't compare
	var stamps []int64
	for _, stamp := range elementsOf(lookup(stored(t, c, 1), c.book("fence"))) {
		stamps = append(stamps, stamp.Int64())
	}
	assert.ElementsMatch(t, []int64{first.Token(), second.Token()}, stamps)
	failsWith(t, turnlock.ErrInvalid)(c.Take(t.Context(), 1, "n", 1, Fenced(lock("c", turnlock.Shared()))))
}

func TestALeaseThatEndsDuringTheCallbackWritesNothing(t *testing.T) {
	t.Parallel()
	c, lease := newCollection(t, item("n", 5)), leasesOnRedis(t)("item")
	_, _, err := Update(t.Context(), c, 1, func(d *numbered) error { d.N++; return lease.Unlock(t.Context()) }, Fenced(lease))
	assert.ErrorIs(t, err, turnlock.ErrLost)
	assert.Equal(t, `{"n":5}`, dataOf(t, c))
}

func TestModifyTakesOnlyOperatorsOnTheCallersFields(t *testing.T) {
	t.Parallel()
	c := newCollection(t, item("n", 5))
	for _, update := range []any{
		nil, bson.M{}, doc("n", 1), doc("$set", 1), bson.A{doc("$set", doc("n", 1))},
		doc("$unset", doc(c.field, 1)), doc("$set", doc(c.version, 1)), doc("$rename", doc("n", c.book("fence"))),
	} {
		assert.ErrorIs(t, c.Modify(t.Context(), 1, update), turnlock.ErrInvalid, "%v", update)
	}
	require.NoError(t, c.Modify(t.Context(), 1, bson.M{"$inc": bson.M{"n": 1}, "$push": bson.M{"log": "a"}}))
	assert.Equal(t, `{"n":6,"log":["a"]}`, dataOf(t, c))
}
