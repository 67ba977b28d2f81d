package mongodoc

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
)

func TestRepeatingThePurchaseOfTheLastUnitIsAReplay(t *testing.T) {
	t.Parallel()
	c, ctx, order := newCollection(t, item("n", 1, "status", "pending")), t.Context(), OpID("order")
	quota := Quota{Field: "q", Total: 1}
	calls := []func() (Result, error){
		func() (Result, error) { return c.Take(ctx, 1, "n", 1, order) },
		func() (Result, error) { return Transition(ctx, c, 1, payment, order) },
		func() (Result, error) {
			return Transition(ctx, c, 1, Move[string]{Field: "status", From: []string{"paid"}, To: "sent"}, order)
		},
		func() (Result, error) { return c.AddToSet(ctx, 1, "tags", "a", order) },
		func() (Result, error) { return c.Claim(ctx, 1, quota, "ann", order) },
		func() (Result, error) { return c.Unclaim(ctx, 1, quota, "ann", order) },
		func() (Result, error) { return c.Add(ctx, 1, "n", 1, order) },
	}
	for i, call := range calls {
		succeeds(t, didChange)(call())
		for _, earlier := range calls[:i+1] {
			succeeds(t, didReplay)(earlier())
		}
	}
	failsWith(t, turnlock.ErrInvalid)(c.Take(ctx, 1, "n", 2, order))
	assert.EqualValues(t, len(calls), storedInt(t, c, 1, c.version))
}

func TestARefusedOperationMayBeTriedAgain(t *testing.T) {
	t.Parallel()
	c, ctx := newCollection(t, item("n", 0)), t.Context()
	failsWith(t, ErrInsufficient)(c.Take(ctx, 1, "n", 1, OpID("a")))
	succeeds(t, didChange)(c.Add(ctx, 1, "n", 1))
	succeeds(t, didChange)(c.Take(ctx, 1, "n", 1, OpID("a")))
}

func TestADroppedReplyTakesOnce(t *testing.T) {
	t.Parallel()
	direct := newCollection(t, item("n", 10))
	c, proxy := proxied(t, direct)
	proxy.CloseOnNextReply("$inc")
	succeeds(t, didChange)(c.Take(t.Context(), 1, "n", 1)) // the driver resends it, and the server knows it

	c, proxy = proxied(t, direct, options.Client().SetRetryWrites(false))
	proxy.CloseOnNextReply("$inc")
	failsWith(t, turnlock.ErrUnknownOutcome)(c.Take(t.Context(), 1, "n", 1, OpID("a")))
	succeeds(t, didReplay)(c.Take(t.Context(), 1, "n", 1, OpID("a")))
	assert.EqualValues(t, 8, storedInt(t, direct, 1, "n"))
}

// fillList makes more operations than a document keeps.
func fillList(ctx context.Context, c *Collection, prefix string) error {
	for i := range listLimit(1) + 1 {
		if _, err := c.Add(ctx, 1, "filler", 1, OpID(fmt.Sprint(prefix, i))); err != nil {
			return err
		}
	}
	return nil
}

func TestALateCopyFindsAnIDThatMovedToTheArchiveMeanwhile(t *testing.T) {
	t.Parallel()
	c := newCollection(t, item("n", 10))
	late, proxy := proxied(t, c)
	held, done := proxy.HoldNext("$inc"), make(chan struct{})
	go func() {
		defer close(done)
		result, err := late.Take(t.Context(), 1, "n", 1, OpID("a"))
		assert.NoError(t, err)
		assert.Equal(t, didReplay, result)
	}()
	<-held.Caught
	succeeds(t, didChange)(c.Take(t.Context(), 1, "n", 1, OpID("a")))
	require.NoError(t, fillList(t.Context(), c, ""))
	require.Less(t, len(itemsOf(lookup(stored(t, c, 1), c.book("ops")))), 5)
	held.Release()
	<-done
	assert.EqualValues(t, 9, storedInt(t, c, 1, "n"))
	failsWith(t, turnlock.ErrInvalid)(c.Take(t.Context(), 1, "n", 2, OpID("a")))
}

func TestASpillThatBreaksOffLosesNoID(t *testing.T) {
	t.Parallel()
	for _, step := range []string{"expires", "$slice"} {
		direct := newCollection(t, item())
		c, proxy := proxied(t, direct, options.Client().SetRetryWrites(false))
		require.NoError(t, c.indexArchive(t.Context()))
		proxy.CloseOnNextReply(step)
		err := fillList(t.Context(), c, "")
		assert.ErrorIs(t, err, turnlock.ErrUnavailable)
		assert.NotErrorIs(t, err, turnlock.ErrUnknownOutcome)
		require.NoError(t, fillList(t.Context(), direct, ""))
		assert.EqualValues(t, listLimit(1)+1, storedInt(t, direct, 1, "filler"))
	}
}

func TestIDsSpillInsideATransaction(t *testing.T) {
	t.Parallel()
	c := newCollection(t, item())
	tx, err := NewTransactor(c.coll.Database().Client(), TxOptions{})
	require.NoError(t, err)
	for range 2 {
		require.NoError(t, tx.Run(t.Context(), func(ctx context.Context) error { return fillList(ctx, c, "") }))
	}
	assert.EqualValues(t, listLimit(1)+1, storedInt(t, c, 1, "filler"))
}

func TestRacingCopiesTakeOnceAndTheDocumentStaysSmall(t *testing.T) {
	t.Parallel()
	const orders = 2500
	all := processes(t, newCollection(t, item("n", 2*orders)), 3)
	var firsts atomic.Int64
	together(150, func(i int) {
		for order := i / 3; order < orders; order += 50 {
			result, err := all[i%3].Take(t.Context(), 1, "n", 1, OpID(fmt.Sprint(order)))
			if assert.NoError(t, err) && !result.Replayed {
				firsts.Add(1)
			}
		}
	})
	c := all[0]
	assert.EqualValues(t, orders, firsts.Load())
	assert.EqualValues(t, orders, storedInt(t, c, 1, "n"))
	assert.Less(t, len(itemsOf(lookup(stored(t, c, 1), c.book("ops")))), 2048)

	chunk, err := c.archive.FindOne(t.Context(), bson.D{}).Raw()
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now().Add(DefaultRemember), chunk.Lookup("expires").Time(), 10*time.Minute)
	indexes, err := c.archive.Indexes().ListSpecifications(t.Context())
	require.NoError(t, err)
	require.Len(t, indexes, 3)
	assert.Equal(t, new(int32), indexes[2].ExpireAfterSeconds)
}
