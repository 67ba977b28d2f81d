package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/turnlock/turnlock/internal/turn"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/memstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ttl = 3 * time.Second

var writer = turn.Spec{Weight: store.MaxCapacity, Capacity: store.MaxCapacity, TTL: ttl}

// tapped is a store in memory whose writes first pass through a function.
type tapped struct {
	*memstore.Store
	traits store.Traits
	before func(context.Context, []store.Change) error
}

func (s *tapped) Traits() store.Traits { return s.traits }

func (s *tapped) Apply(ctx context.Context, changes []store.Change) ([]store.Result, error) {
	if err := s.before(ctx, changes); err != nil {
		return nil, err
	}
	return s.Store.Apply(ctx, changes)
}

func start(t *testing.T, s store.Store) *Engine {
	e := New(s)
	t.Cleanup(func() { assert.NoError(t, e.Close()) })
	return e
}

// startSkewed starts an engine whose wall clock is ahead by the returned duration.
func startSkewed(t *testing.T, s store.Store) (*Engine, *atomic.Int64) {
	e, skew, system := start(t, s), new(atomic.Int64), systemClock()
	e.clock.read = func() (time.Duration, time.Duration) {
		monotonic, wall := system()
		return monotonic, wall + time.Duration(skew.Load())
	}
	return e, skew
}

func acquire(t *testing.T, e *Engine, key string) *Hold {
	h, o := e.Acquire(t.Context(), key, writer, nil)
	require.NotNil(t, h, "reason %d: %v", o.Reason, o.Err)
	return h
}

func release(t *testing.T, h *Hold) {
	ask, errand := h.Release(nil, false)
	errand.Run(t.Context())
	if ask != nil {
		<-ask.Done
	}
}

func TestClientClocksAnHourOffHaveNoEffect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		behind, behindBy := startSkewed(t, s)
		ahead, aheadBy := startSkewed(t, s)
		behindBy.Store(int64(-time.Hour))
		aheadBy.Store(int64(time.Hour))
		for _, pair := range [][2]*Engine{{behind, ahead}, {ahead, behind}} {
			h := acquire(t, pair[0], "key")
			ctx, cancel := context.WithTimeout(t.Context(), 3*ttl)
			rival, _ := pair[1].Acquire(ctx, "key", writer, nil)
			cancel()
			require.Nil(t, rival)
			require.Nil(t, h.Outcome())
			release(t, h)
		}
	})
}

func TestSuspendEndsTrust(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, skew := startSkewed(t, memstore.New())
		asked, told := acquire(t, e, "asked"), acquire(t, e, "told")
		skew.Store(int64(-time.Hour))
		require.Nil(t, asked.Outcome(), "a clock that is set back changes nothing")

		skew.Add(int64(ttl)) // only the wall clock runs during a suspend
		require.Equal(t, turn.Expired, asked.Outcome().Reason)
		ended, woke := make(chan turn.Outcome, 1), time.Now()
		listener := Listener(func(o turn.Outcome) { ended <- o })
		told.Listen(&listener)
		require.Equal(t, turn.Expired, (<-ended).Reason)
		require.LessOrEqual(t, time.Since(woke), maxSleep)
	})
}

func TestLeaseEndsOnTimeThoughTheDriverIgnoresItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var deaf atomic.Bool
		e := start(t, &tapped{Store: memstore.New(), before: func(context.Context, []store.Change) error {
			if deaf.Load() {
				<-t.Context().Done()
			}
			return nil
		}})
		h, granted := acquire(t, e, "key"), time.Now()
		deaf.Store(true)
		ended := make(chan turn.Outcome, 1)
		listener := Listener(func(o turn.Outcome) { ended <- o })
		h.Listen(&listener)
		require.Equal(t, turn.Expired, (<-ended).Reason)
		require.Less(t, time.Since(granted), ttl)
	})
}

func TestOneStuckKeyCostsNoOtherItsLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stuck atomic.Bool
		e := start(t, &tapped{Store: memstore.New(), before: func(ctx context.Context, changes []store.Change) error {
			if stuck.Load() && slices.ContainsFunc(changes, func(c store.Change) bool { return c.Key == "0" }) {
				<-ctx.Done()
			}
			return ctx.Err()
		}})
		var holds []*Hold
		for i := range 100 {
			holds = append(holds, acquire(t, e, fmt.Sprint(i)))
		}
		stuck.Store(true)
		time.Sleep(3 * ttl)
		require.NotNil(t, holds[0].Outcome())
		for _, h := range holds[1:] {
			require.Nil(t, h.Outcome())
		}
	})
}

func TestConcurrentCallersShareCallsAndALoneOneIsNotDelayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const roundTrip = 10 * time.Millisecond
		var calls atomic.Int64
		e := start(t, &tapped{Store: memstore.New(), before: func(context.Context, []store.Change) error {
			calls.Add(1)
			time.Sleep(roundTrip)
			return nil
		}})
		began := time.Now()
		release(t, acquire(t, e, "lone"))
		require.Equal(t, 2*roundTrip, time.Since(began))
		require.EqualValues(t, 2, calls.Swap(0))

		var callers sync.WaitGroup
		for i := range 200 {
			callers.Go(func() { acquire(t, e, fmt.Sprint(i)) })
		}
		callers.Wait()
		require.LessOrEqual(t, calls.Load(), int64(2))
	})
}

func TestCallerOnAnErrandNoticesCancellationAndTheCallIsSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := &tapped{Store: memstore.New(), traits: store.Traits{Punctual: true}}
		slow.before = func(ctx context.Context, _ []store.Change) error {
			select {
			case <-time.After(4 * errandTimeout):
			case <-ctx.Done():
			}
			return ctx.Err()
		}
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		began := time.Now()
		h, _ := start(t, slow).Acquire(ctx, "cancelled", writer, nil)
		require.Nil(t, h)
		require.Equal(t, errandTimeout, time.Since(began))

		acquire(t, start(t, slow), "patient")
	})
}

func TestEndedHoldCannotTouchTheKeyThatReusesItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, memstore.New())
		old := acquire(t, e, "old")
		release(t, old)
		synctest.Wait()
		current := acquire(t, e, "new")
		require.Same(t, old.slot, current.slot)
		release(t, old)
		require.Nil(t, old.Downgrade())
		time.Sleep(2 * ttl)
		require.Nil(t, current.Outcome())
	})
}
