package mongodoc

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
)

// shelf has the items 0, 1, 2 and so on, with their stock in the field "stock".
type shelf struct {
	*Reservations
	t     *testing.T
	items int
}

func newShelf(t *testing.T, stock ...int) shelf {
	var docs []any
	for id, n := range stock {
		docs = append(docs, bson.M{"_id": id, "stock": n})
	}
	r, err := newCollection(t, docs...).Reservations(t.Context(), "stock", ReservationOptions{})
	require.NoError(t, err)
	return shelf{r, t, len(stock)}
}

func (s shelf) left() (stock []int64) {
	for id := range s.items {
		stock = append(stock, storedInt(s.t, s.stock, id, "stock"))
	}
	return stock
}

func (s shelf) mustReserve(order string, cart ...Item) {
	s.t.Helper()
	_, err := s.Reserve(s.t.Context(), order, cart...)
	require.NoError(s.t, err)
}

// lapse ends the time of some reservations.
func (s shelf) lapse(orders ...string) {
	_, err := s.records.UpdateMany(s.t.Context(), doc("_id", doc("$in", orders)), doc("$set", doc("expires", time.Unix(1, 0))))
	require.NoError(s.t, err)
}

func stateIn(err error) ReservationState {
	if refusal, ok := errors.AsType[*ReservationError](err); ok && errors.Is(err, ErrWrongState) {
		return refusal.State
	}
	return ""
}

func TestACartIsReservedWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	s := newShelf(t, 5, 2)
	_, err := s.Reserve(t.Context(), "short", Item{0, 1}, Item{1, 2}, Item{1.0, 1})
	require.ErrorIs(t, err, ErrInsufficient)
	shortage, _ := errors.AsType[*ShortageError](err)
	assert.Equal(t, &ShortageError{Item{1.0, 3}, 2}, shortage)
	_, err = s.Reserve(t.Context(), "unknown", Item{0, 1}, Item{7, 1})
	assert.ErrorIs(t, err, turnlock.ErrNotFound)
	assert.Equal(t, []int64{5, 2}, s.left())

	_, before, err := Get[bson.M](t.Context(), s.stock, 0)
	require.NoError(t, err)
	got, err := s.Reserve(t.Context(), "short", Item{0, 1}, Item{1, 2})
	require.NoError(t, err)
	assert.Equal(t, Reserved, got.State)
	assert.WithinDuration(t, time.Now().Add(DefaultReservationTTL), got.Expires, time.Minute)
	assert.Equal(t, []int64{4, 0}, s.left())

	// The purchase that took the last units, again.
	again, err := s.Reserve(t.Context(), "short", Item{1, 1}, Item{0, 1}, Item{1, 1})
	require.NoError(t, err)
	assert.Equal(t, Reservation{Reserved, got.Expires, true}, again)
	_, err = s.Reserve(t.Context(), "short", Item{0, 2}, Item{1, 2})
	assert.ErrorIs(t, err, turnlock.ErrConflict)

	_, err = s.Release(t.Context(), "short")
	require.NoError(t, err)
	_, err = Replace(t.Context(), s.stock, 0, before, bson.M{"stock": 9})
	assert.ErrorIs(t, err, turnlock.ErrConflict, "the stock is as it was, and the version isn't")
	assert.Equal(t, bson.TypeInt32, stored(t, s.stock, 0).Lookup("stock").Type)
}

func TestRacingCartsNeverOversell(t *testing.T) {
	t.Parallel()
	s := newShelf(t, 10, 7)
	other, err := another(t, s.stock).Reservations(t.Context(), "stock", ReservationOptions{})
	require.NoError(t, err)
	processes := []*Reservations{s.Reservations, s.Reservations, other}
	var won atomic.Int64
	together(24, func(i int) { // each order twice
		cart := []Item{{i % 2, 1}, {1 - i%2, 1}}
		got, err := processes[i%3].Reserve(t.Context(), fmt.Sprint(i/2), cart...)
		if err != nil {
			assert.ErrorIs(t, err, ErrInsufficient)
		} else if !got.Replayed {
			won.Add(1)
		}
	})
	assert.EqualValues(t, 7, won.Load())
	assert.Equal(t, []int64{3, 0}, s.left())
}

func TestABadOrBlockedCartFailsNoOther(t *testing.T) {
	t.Parallel()
	s := newShelf(t, 100, 100, 1)
	rule := doc("$or", bson.A{doc("_id", doc("$ne", 2)), doc("stock", 1)})
	require.NoError(t, s.stock.coll.Database().RunCommand(t.Context(), append(doc("collMod", s.stock.coll.Name()), doc("validator", rule)...)).Err())
	blocked := make(chan error, 1)
	require.NoError(t, s.tx.Run(t.Context(), func(ctx context.Context) error {
		require.NoError(t, raiseN(ctx, s.stock, 1))
		go func() {
			_, err := s.Reserve(t.Context(), "blocked", Item{1, 1})
			blocked <- err
		}()
		together(12, func(i int) {
			if i == 6 {
				_, err := s.Reserve(t.Context(), "invalid", Item{0, 1}, Item{2, 1})
				assert.ErrorIs(t, err, turnlock.ErrRefused)
			} else {
				_, err := s.Reserve(t.Context(), fmt.Sprint(i), Item{0, 1})
				assert.NoError(t, err)
			}
		})
		return nil
	}))
	assert.NoError(t, <-blocked)
	assert.Equal(t, []int64{89, 99, 1}, s.left())
}

func TestStockReturnsOnceAndALateReserveTakesNothing(t *testing.T) {
	t.Parallel()
	s := newShelf(t, 5)
	s.mustReserve("a", Item{0, 2})
	var fresh atomic.Int64
	together(5, func(int) {
		got, err := s.Release(t.Context(), "a")
		if assert.NoError(t, err) && !got.Replayed {
			fresh.Add(1)
		}
	})
	assert.EqualValues(t, 1, fresh.Load())

	_, err := s.Release(t.Context(), "early")
	require.NoError(t, err)
	for _, order := range []string{"a", "early"} {
		_, err = s.Reserve(t.Context(), order, Item{0, 2})
		assert.Equal(t, Released, stateIn(err))
	}
	assert.Equal(t, []int64{5}, s.left())
}

func TestConfirmAndReleaseHaveOneWinner(t *testing.T) {
	t.Parallel()
	s := newShelf(t, 10)
	sold := int64(0)
	for order := range 6 {
		order := fmt.Sprint(order)
		s.mustReserve(order, Item{0, 1})
		calls, errs := []func(context.Context, string) (Reservation, error){s.Confirm, s.Release}, make([]error, 2)
		together(2, func(i int) { _, errs[i] = calls[i](t.Context(), order) })
		if errs[0] == nil {
			sold++
			assert.Equal(t, Confirmed, stateIn(errs[1]))
			again, err := s.Confirm(t.Context(), order)
			assert.True(t, err == nil && again.Replayed, "%v", err)
		} else {
			assert.NoError(t, errs[1])
			assert.Equal(t, Released, stateIn(errs[0]))
		}
	}
	assert.Equal(t, []int64{10 - sold}, s.left())
	_, err := s.Confirm(t.Context(), "nobody")
	assert.ErrorIs(t, err, turnlock.ErrNotFound)
}

func TestExpiredStockIsAvailableWithoutASweep(t *testing.T) {
	t.Parallel()
	s := newShelf(t, 4, 1)
	s.mustReserve("lapses", Item{0, 1}, Item{1, 1})
	s.mustReserve("lapses too", Item{0, 1})
	s.mustReserve("sold", Item{0, 1})
	s.mustReserve("lives", Item{0, 1})
	_, err := s.Confirm(t.Context(), "sold")
	require.NoError(t, err)
	s.lapse("lapses", "lapses too", "sold")

	_, err = s.Reserve(t.Context(), "greedy", Item{0, 3})
	shortage, _ := errors.AsType[*ShortageError](err)
	assert.Equal(t, &ShortageError{Item{0, 3}, 2}, shortage)
	s.mustReserve("next", Item{0, 2}, Item{1, 1})
	assert.Equal(t, []int64{0, 0}, s.left())
	_, err = s.Confirm(t.Context(), "lapses")
	assert.Equal(t, Expired, stateIn(err))
	assert.Equal(t, []int64{0, 0}, s.left())
}

func TestAReservationExpiresOnTheServersClock(t *testing.T) {
	t.Parallel()
	s := newShelf(t, 1)
	s.opts.TTL = 50 * time.Millisecond
	s.mustReserve("a", Item{0, 1})
	time.Sleep(2 * s.opts.TTL)
	_, err := s.Confirm(t.Context(), "a")
	assert.Equal(t, Expired, stateIn(err))
	assert.Equal(t, []int64{1}, s.left())
}

func TestRacingSweepsReturnStockOnce(t *testing.T) {
	t.Parallel()
	const orders = sweepBatch + 5
	s := newShelf(t, orders+1)
	var names []string
	require.NoError(t, s.tx.Run(t.Context(), func(ctx context.Context) (err error) {
		for names = nil; len(names) <= orders && err == nil; {
			names = append(names, fmt.Sprint(len(names)))
			_, err = s.Reserve(ctx, names[len(names)-1], Item{0, 1})
		}
		return err
	}))
	s.lapse(names[1:]...)
	var swept atomic.Int64
	together(3, func(int) {
		n, err := s.Sweep(t.Context())
		assert.NoError(t, err)
		swept.Add(int64(n))
	})
	assert.EqualValues(t, orders, swept.Load())
	assert.Equal(t, []int64{orders}, s.left())

	purgeable, err := s.records.CountDocuments(t.Context(), doc("purge", doc("$gt", time.Now().Add(DefaultReservationRetain/2))))
	require.NoError(t, err)
	assert.EqualValues(t, orders, purgeable, "all but the one that holds stock")
}

func TestReservationsAndOtherHelpersShareATransaction(t *testing.T) {
	t.Parallel()
	s := newShelf(t, 1, 1, 5)
	boom := errors.New("boom")
	for _, end := range []error{boom, nil} {
		assert.Equal(t, end, s.tx.Run(t.Context(), func(ctx context.Context) error {
			_, err := s.Reserve(ctx, "a", Item{0, 1}, Item{1, 2})
			require.ErrorIs(t, err, ErrInsufficient) // and the transaction goes on
			_, err = s.Reserve(ctx, "a", Item{0, 1}, Item{1, 1})
			require.NoError(t, err)
			_, err = s.stock.Take(ctx, 2, "stock", 2)
			require.NoError(t, err)
			return end
		}))
	}
	assert.Equal(t, []int64{0, 0, 3}, s.left())
}

func TestAReserveOfUnknownOutcomeIsSafeToRepeat(t *testing.T) {
	t.Parallel()
	s := newShelf(t, 5)
	far, proxy := proxied(t, s.stock)
	r, err := far.Reservations(t.Context(), "stock", ReservationOptions{})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	committed := proxy.DropNextReply("commitTransaction")
	go func() { <-committed; cancel() }()
	_, err = r.Reserve(ctx, "a", Item{0, 2})
	require.ErrorIs(t, err, turnlock.ErrUnknownOutcome)

	got, err := r.Reserve(t.Context(), "a", Item{0, 2})
	require.NoError(t, err)
	assert.True(t, got.Replayed)
	assert.Equal(t, []int64{3}, s.left())
}

func TestBadReservationsAreRefused(t *testing.T) {
	t.Parallel()
	s := newShelf(t, 5)
	_, err := s.stock.coll.InsertOne(t.Context(), bson.M{"_id": "text", "stock": "5"})
	require.NoError(t, err)
	for _, cart := range [][]Item{nil, {{0, 0}}, {{0, 2}, {0, -1}}, {{0, math.MaxInt64}, {0, 1}}, {{"text", 1}}, make([]Item, MaxCart+1)} {
		_, err := s.Reserve(t.Context(), "a", cart...)
		assert.ErrorIs(t, err, turnlock.ErrInvalid)
	}
	for _, order := range []string{"", "\xff", strings.Repeat("x", 2000)} {
		_, err := s.Release(t.Context(), order)
		assert.ErrorIs(t, err, turnlock.ErrInvalid)
	}
	for _, opts := range []ReservationOptions{{TTL: 15}, {Retain: -1}, {Collection: s.stock.coll.Name()}, {Tx: TxOptions{Attempts: -1}}} {
		_, err := s.stock.Reservations(t.Context(), "stock", opts)
		assert.ErrorIs(t, err, turnlock.ErrInvalid)
	}

	s.mustReserve("$a", Item{0, 1})
	other, err := s.stock.Reservations(t.Context(), "seats", ReservationOptions{})
	require.NoError(t, err)
	_, err = other.Release(t.Context(), "$a")
	assert.ErrorIs(t, err, turnlock.ErrRefused, "it would give the stock to another field")
	_, err = s.records.UpdateByID(t.Context(), "$a", doc("$set", doc("v", 2)))
	require.NoError(t, err)
	_, err = s.Get(t.Context(), "$a")
	assert.ErrorContains(t, err, "upgrade Turnlock")
	assert.Equal(t, []int64{4}, s.left())

	standalone := connect(t, testserver.Shared(t, testserver.Mongo()).URL).Database(testserver.MongoDatabase).Collection("c")
	_, err = wrap(t, standalone, Config{}).Reservations(t.Context(), "stock", ReservationOptions{})
	assert.ErrorContains(t, err, "replica set")
}

func TestCopiesOfAnOrderInOneBatchTakeItsStockOnce(t *testing.T) {
	t.Parallel()
	s := newShelf(t, 10)
	var calls []*reserveCall
	for _, quantity := range []int64{3, 3, 4} {
		lines, err := s.linesOf([]Item{{0, quantity}})
		require.NoError(t, err)
		calls = append(calls, &reserveCall{order: "order", lines: lines})
	}
	require.NoError(t, s.tx.Run(t.Context(), func(ctx context.Context) error { return s.reserve(ctx, calls...) }))
	assert.Equal(t, []bool{false, true}, []bool{calls[0].Replayed, calls[1].Replayed})
	assert.ErrorIs(t, calls[2].refusal, turnlock.ErrConflict)
	assert.Equal(t, []int64{7}, s.left())
}
