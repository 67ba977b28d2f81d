package mongodoc

import (
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
)

// processes returns the collection as n processes would have it.
func processes(t *testing.T, c *Collection, n int) []*Collection {
	t.Helper()
	all := make([]*Collection, n)
	for i := range all {
		all[i] = another(t, c)
	}
	return all
}

// inEachLayout runs a race among the callers of one process, of a few, and of one each.
func inEachLayout(t *testing.T, callers int, start bson.D, race func(t *testing.T, caller func(i int) *Collection)) {
	t.Parallel()
	for _, n := range []int{1, 4, callers} {
		t.Run(fmt.Sprint(n, " processes"), func(t *testing.T) {
			t.Parallel()
			all := processes(t, newCollection(t, append(doc("_id", 1), start...)), n)
			race(t, func(i int) *Collection { return all[i%n] })
		})
	}
}

func TestNoCountIsLost(t *testing.T) {
	inEachLayout(t, 16, nil, func(t *testing.T, caller func(int) *Collection) {
		var seen sync.Map
		together(16, func(i int) {
			for range 5 {
				var count int64
				_, err := caller(i).Add(t.Context(), 1, "likes", 1, Returning(&count))
				assert.NoError(t, err)
				_, twice := seen.LoadOrStore(count, true)
				assert.False(t, twice, "two callers were told %d", count)
				_, _, err = Update(t.Context(), caller(i), 1, func(d *struct{ Views int }) error { d.Views++; return nil })
				assert.NoError(t, err)
			}
		})
		assert.EqualValues(t, 80, storedInt(t, caller(0), 1, "likes"))
		assert.EqualValues(t, 80, storedInt(t, caller(0), 1, "views"))
		assert.EqualValues(t, 160, storedInt(t, caller(0), 1, caller(0).version))
	})
}

func TestStockIsNeverOversold(t *testing.T) {
	inEachLayout(t, 32, doc("stock", 100), func(t *testing.T, caller func(int) *Collection) {
		var sold atomic.Int64
		together(32, func(i int) {
			for amount := int64(1 + i%3); sold.Load() <= 100; sold.Add(amount) {
				if _, err := caller(i).Take(t.Context(), 1, "stock", amount); err != nil {
					refusal, ok := errors.AsType[*BoundError](err)
					assert.True(t, ok && refusal.Value < amount && errors.Is(err, ErrInsufficient), err)
					return
				}
			}
		})
		assert.EqualValues(t, 100, sold.Load())
		assert.Zero(t, storedInt(t, caller(0), 1, "stock"))
	})
}

func TestPaidNeverBecomesCancelled(t *testing.T) {
	inEachLayout(t, 20, doc("status", "pending"), func(t *testing.T, caller func(int) *Collection) {
		targets, results, errs := []string{"paid", "cancelled"}, make([]Result, 20), make([]error, 20)
		together(20, func(i int) {
			move := Move[string]{Field: "status", From: []string{"pending"}, To: targets[i/3%2], Set: bson.M{"by": i}}
			results[i], errs[i] = Transition(t.Context(), caller(i), 1, move)
		})
		state, winner := stored(t, caller(0), 1).Lookup("status").StringValue(), storedInt(t, caller(0), 1, "by")
		for i, err := range errs {
			assert.Equal(t, int64(i) == winner, results[i].Changed)
			if targets[i/3%2] == state {
				assert.NoError(t, err)
				continue
			}
			refusal, ok := errors.AsType[*StateError[string]](err)
			require.True(t, ok, err)
			assert.Equal(t, state, refusal.State)
			assert.ErrorIs(t, err, ErrWrongState)
		}
		assert.EqualValues(t, 1, storedInt(t, caller(0), 1, caller(0).version))
	})
}

func TestAMemberIsAddedOnce(t *testing.T) {
	inEachLayout(t, 50, doc("tags", bson.A{"old"}), func(t *testing.T, caller func(int) *Collection) {
		var added atomic.Int64
		together(50, func(i int) {
			result, err := caller(i).AddToSet(t.Context(), 1, "tags", "new")
			if assert.NoError(t, err) && result.Changed {
				added.Add(1)
			}
		})
		assert.EqualValues(t, 1, added.Load())
		assert.Equal(t, `["old","new"]`, stored(t, caller(0), 1).Lookup("tags").String())
		assert.EqualValues(t, 1, storedInt(t, caller(0), 1, caller(0).version))
	})
}

func TestThereIsNoHundredAndFirstCoupon(t *testing.T) {
	inEachLayout(t, 30, nil, func(t *testing.T, caller func(int) *Collection) {
		var claimed atomic.Int64
		together(30, func(i int) {
			for j := range 5 {
				if _, err := caller(i).Claim(t.Context(), 1, Quota{Field: "uses", Total: 100}, fmt.Sprint(i, "/", j)); err == nil {
					claimed.Add(1)
				} else {
					assert.ErrorIs(t, err, ErrExhausted)
				}
			}
		})
		assert.EqualValues(t, 100, claimed.Load())
		assert.EqualValues(t, 100, storedInt(t, caller(0), 1, "uses.total"))
		assert.Len(t, fieldsOf(lookup(stored(t, caller(0), 1), "uses.users")), 100)
	})
}

func TestACapOfFiveHasFiveDifferentWinners(t *testing.T) {
	inEachLayout(t, 100, doc("uses", bson.M{"total": 0, "users": bson.M{}}), func(t *testing.T, caller func(int) *Collection) {
		var wins [20]atomic.Int64
		together(100, func(i int) {
			if _, err := caller(i).Claim(t.Context(), 1, Quota{Field: "uses", Total: 5}, strconv.Itoa(i/5)); err == nil {
				wins[i/5].Add(1)
			} else {
				assert.ErrorAs(t, err, new(*QuotaError))
			}
		})
		winners := 0
		for i := range wins {
			assert.LessOrEqual(t, wins[i].Load(), int64(1))
			winners += int(wins[i].Load())
		}
		assert.Equal(t, 5, winners)
	})
}
