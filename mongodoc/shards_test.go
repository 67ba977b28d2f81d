package mongodoc

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
)

func counterOn(t *testing.T, c *Collection, name string, shards int) *Counter {
	t.Helper()
	counter, err := another(t, c).Counter(name, shards)
	require.NoError(t, err)
	return counter
}

func stockOn(t *testing.T, c *Collection, shards int) *Stock {
	t.Helper()
	stock, err := another(t, c).Stock("kettle", shards)
	require.NoError(t, err)
	return stock
}

func holds(t *testing.T, want int64, value func(context.Context) (int64, error)) {
	t.Helper()
	got, err := value(t.Context())
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestFirstIncrementsAllCountAndSurviveFewerShards(t *testing.T) {
	t.Parallel()
	c := newCollection(t)
	succeeds(t, didChange)(counterOn(t, c, "views2", 8).Add(t.Context(), -7))
	together(64, func(int) {
		_, err := counterOn(t, c, "views", 8).Add(t.Context(), 1)
		assert.NoError(t, err)
	})
	holds(t, 64, counterOn(t, c, "views", 8).Value)
	holds(t, 64, counterOn(t, c, "views", 2).Value)
	holds(t, -7, counterOn(t, c, "views2", 1).Value)
	holds(t, 0, counterOn(t, c, "view", 1).Value)
}

func TestAnOpIDIsFoundAfterTheNumberOfShardsChanges(t *testing.T) {
	t.Parallel()
	c := newCollection(t)
	for i, shards := range []int{7, 3, 20} {
		counter, stock, want := counterOn(t, c, "kettle", shards), stockOn(t, c, shards), Result{Changed: true, Replayed: i > 0}
		succeeds(t, want)(stock.Add(t.Context(), 10, OpID("delivery")))
		for order := range 10 {
			succeeds(t, want)(counter.Add(t.Context(), 1, OpID(fmt.Sprint(order))))
			succeeds(t, want)(stock.Take(t.Context(), 1, OpID(fmt.Sprint(order))))
		}
		holds(t, 10, counter.Value)
		holds(t, 0, stock.Value)
	}
}

func TestProcessesAtWorkDrawDifferentShards(t *testing.T) {
	t.Parallel()
	c, seen := newCollection(t), map[int]bool{}
	for range 8 {
		counter := counterOn(t, c, "views", 8)
		counter.set.drawn.Store(0)
		shard, err := counter.set.choose(t.Context(), "", nil)
		require.NoError(t, err)
		seen[shard] = true
	}
	assert.Len(t, seen, 8)
}

func TestATakeMaySpanShardsEvenThoseNoLongerInUse(t *testing.T) {
	t.Parallel()
	c := newCollection(t)
	wide, narrow := stockOn(t, c, 10), stockOn(t, c, 2)
	failsWith(t, ErrInsufficient)(wide.Take(t.Context(), 1))
	succeeds(t, didChange)(wide.Add(t.Context(), 23))
	spread, err := wide.tally(t.Context())
	require.NoError(t, err)
	assert.Len(t, spread.holding(2), 10)

	_, err = narrow.Take(t.Context(), 24)
	refusal, _ := errors.AsType[*BoundError](err)
	assert.Equal(t, &BoundError{Field: "kettle", Value: 23, Delta: -24}, refusal)
	succeeds(t, didChange)(narrow.Take(t.Context(), 14))
	succeeds(t, didChange)(narrow.Take(t.Context(), 9, OpID("last")))
	holds(t, 0, narrow.Value)
}

func TestShardedStockSellsExactlyWhatThereIs(t *testing.T) {
	t.Parallel()
	for _, withIDs := range []bool{false, true} {
		c := newCollection(t)
		stocks := []*Stock{stockOn(t, c, 8), stockOn(t, c, 8), stockOn(t, c, 8)}
		succeeds(t, didChange)(stocks[0].Add(t.Context(), 200))
		var sold atomic.Int64
		together(24, func(i int) {
			for n, amount := 0, int64(1+i/6*i/6); ; n++ {
				var opts []Option
				if withIDs { // two callers send each order
					amount, opts = int64(1+i/2%5), []Option{OpID(fmt.Sprint(i/2, "/", n))}
				}
				result, err := stocks[i%3].Take(t.Context(), amount, opts...)
				if err != nil {
					left, _ := stocks[i%3].Value(t.Context())
					assert.ErrorIs(t, err, ErrInsufficient)
					assert.Less(t, left, amount)
					return
				}
				if !result.Replayed {
					sold.Add(amount)
				}
			}
		})
		assert.EqualValues(t, 200, sold.Load())
		left, err := stocks[0].tally(t.Context())
		require.NoError(t, err)
		for _, value := range left.shards {
			assert.Zero(t, value)
		}
	}
}

// Each caller adds before it takes, so there is always enough, though it keeps moving.
func TestStockIsNeverSoldOutWhileThereIsEnough(t *testing.T) {
	t.Parallel()
	c := newCollection(t)
	together(6, func(int) {
		for range 15 {
			_, err := stockOn(t, c, 8).Add(t.Context(), 2)
			assert.NoError(t, err)
			_, err = stockOn(t, c, 8).Take(t.Context(), 2)
			assert.NoError(t, err)
		}
	})
	holds(t, 0, stockOn(t, c, 8).Value)
}

func TestStockIsReadAtOneMoment(t *testing.T) {
	t.Parallel()
	c, proxy := proxied(t, newCollection(t))
	asked := proxy.NextRequest("snapshot")
	holds(t, 0, stockOn(t, c, 2).Value)
	assertClosed(t, asked)
}

func TestShardsArePartOfATransaction(t *testing.T) {
	t.Parallel()
	c, undo := newCollection(t), errors.New("undo")
	stock, counter := stockOn(t, c, 4), counterOn(t, c, "sold", 4)
	succeeds(t, didChange)(stock.Add(t.Context(), 8))
	for _, outcome := range []error{undo, nil} {
		assert.ErrorIs(t, stock.tx.Run(t.Context(), func(ctx context.Context) error {
			if _, err := stock.Add(ctx, 4); err != nil {
				return err
			}
			if _, err := stock.Take(ctx, 11, OpID("order")); err != nil {
				return err
			}
			if _, err := counter.Add(ctx, 11); err != nil {
				return err
			}
			return outcome
		}), outcome)
	}
	holds(t, 1, stock.Value)
	holds(t, 11, counter.Value)
}

func TestShardsRefuseBadInput(t *testing.T) {
	t.Parallel()
	c := newCollection(t)
	for name, shards := range map[string]int{"": 1, "\xff": 1, "a": 0, "b": MaxShards + 1} {
		_, err1 := c.Counter(name, shards)
		_, err2 := c.Stock(name, shards)
		assert.ErrorIs(t, err1, turnlock.ErrInvalid)
		assert.ErrorIs(t, err2, turnlock.ErrInvalid)
	}
	counter, stock, bad := counterOn(t, c, "views", 1), stockOn(t, c, 1), failsWith(t, turnlock.ErrInvalid)
	bad(counter.Add(t.Context(), 0))
	bad(counter.Add(t.Context(), math.MinInt64))
	bad(stock.Take(t.Context(), -1))
	bad(stock.Take(t.Context(), 1, Floor(1)))
	failsWith(t, ErrOverLimit)(stock.Add(t.Context(), math.MaxInt64))
}

func TestAStandaloneServerHasAllButShardedStock(t *testing.T) {
	t.Parallel()
	c := wrap(t, connect(t, testserver.Shared(t, testserver.Mongo()).URL).Database("test").Collection(t.Name()), Config{})
	require.NoError(t, c.coll.Drop(t.Context()))
	require.NoError(t, c.archive.Drop(t.Context()))
	_, err := c.coll.InsertOne(t.Context(), item())
	require.NoError(t, err)
	require.NoError(t, fillList(t.Context(), c, ""))
	_, _, err = Update(t.Context(), c, 1, increment)
	require.NoError(t, err)
	succeeds(t, didChange)(counterOn(t, c, "views", 2).Add(t.Context(), 1))
	_, err = stockOn(t, c, 2).Add(t.Context(), 1)
	assert.ErrorContains(t, err, "standalone")
}
