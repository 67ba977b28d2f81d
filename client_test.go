package turnlock_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/memstore"
)

// What depends on the store is tested by package storetest, on each of them.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// tapped is a store in memory that shows its writes to a function, which may fail them.
type tapped struct {
	*memstore.Store
	see func(context.Context, []store.Change) error
}

func (s tapped) Apply(ctx context.Context, changes []store.Change) ([]store.Result, error) {
	if err := s.see(ctx, changes); err != nil {
		return nil, err
	}
	return s.Store.Apply(ctx, changes)
}

func open(t *testing.T, s store.Store) *turnlock.Client {
	c, err := turnlock.New(s, turnlock.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

func lock(t *testing.T, c *turnlock.Client, name string, opts ...turnlock.Option) *turnlock.Lease {
	l, err := c.Lock(t.Context(), name, opts...)
	require.NoError(t, err)
	return l
}

func TestBadArgumentsNameTheirCauseAndReachNoStore(t *testing.T) {
	ctx := t.Context()
	c := open(t, tapped{memstore.New(), func(context.Context, []store.Change) error {
		t.Error("the store was called")
		return store.ErrRefused
	}})
	lock := func(name string, opts ...turnlock.Option) error { _, err := c.Lock(ctx, name, opts...); return err }
	acquire := func(limit, weight int) error { _, err := c.Semaphore("s", limit).Acquire(ctx, weight); return err }
	lockAll := func(names ...string) error { _, err := c.LockAll(ctx, names); return err }
	nothing := func(context.Context, *turnlock.Lease) error { return nil }
	_, badConfig := turnlock.New(memstore.New(), turnlock.Config{TTL: -time.Second})
	for cause, err := range map[string]error{
		"the name is empty":            lock(""),
		"1025 bytes":                   lock(strings.Repeat("x", turnlock.MaxName+1)),
		"not valid UTF-8":              lock("\xff"),
		"as in 30 * time.Second":       lock("a", turnlock.TTL(30)),
		"at least 100ms":               lock("a", turnlock.TTL(50*time.Millisecond)),
		"at most ten years":            lock("a", turnlock.TTL(1<<62)),
		"minimum hold is -1s":          lock("a", turnlock.MinHold(-time.Second)),
		"above the maximum hold":       lock("a", turnlock.MinHold(time.Hour), turnlock.MaxHold(time.Minute)),
		"owner label has 257 bytes":    lock("a", turnlock.Owner(strings.Repeat("x", turnlock.MaxOwner+1))),
		"the limit is 0":               acquire(0, 1),
		"the weight is 0":              acquire(3, 0),
		"the weight is 4":              acquire(3, 4),
		"0 names":                      lockAll(),
		"name \"\\xfe\" is not valid":  lockAll("a", "\xfe"),
		"the TTL is -1s":               badConfig,
		"can't use Shared or NoWait":   c.Lead(ctx, "a", nil, turnlock.Shared()),
		"semaphore has no shared mode": c.Semaphore("s", 2).With(ctx, 1, nothing, turnlock.Shared()),
		"the function is nil":          c.WithLock(ctx, "a", nil),
		"function is nil":              c.Semaphore("s", 2).With(ctx, 1, nil),
		"is nil":                       c.Lead(ctx, "a", nil),
	} {
		assert.ErrorIs(t, err, turnlock.ErrInvalid, cause)
		assert.ErrorContains(t, err, cause)
	}
}

func TestAnOptionThatWasLeftNilIsSkipped(t *testing.T) {
	var maybe turnlock.Option
	assert.Equal(t, turnlock.ModeRead, lock(t, open(t, memstore.New()), "a", maybe, turnlock.Shared()).Mode())
}

func TestStoreCallsCarryNothingOfTheCallersContext(t *testing.T) {
	type session struct{}
	c := open(t, tapped{memstore.New(), func(ctx context.Context, _ []store.Change) error {
		assert.Nil(t, ctx.Value(session{}))
		return nil
	}})
	ctx := context.WithValue(t.Context(), session{}, "the caller's")
	l, err := c.Lock(ctx, "a")
	require.NoError(t, err)
	require.Equal(t, "the caller's", l.Context().Value(session{}))
	_, err = c.Revoke(ctx, "a")
	require.NoError(t, err)
	require.ErrorIs(t, l.Unlock(ctx), turnlock.ErrRevoked)
}

func TestSeveralNamesAreJoinedInOrderEachAfterTheLastGrant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		c, blocker := open(t, s), lock(t, open(t, s), "b")
		done := make(chan error)
		go func() { _, err := c.LockAll(t.Context(), []string{"c", "b", "a"}); done <- err }()
		synctest.Wait()
		states, err := c.List(t.Context(), "")
		require.NoError(t, err)
		require.Len(t, states, 2)
		require.Equal(t, "a", states[0].Name)
		require.Len(t, states[1].Waiters, 1)
		require.NoError(t, blocker.Unlock(t.Context()))
		require.NoError(t, <-done)
	})
}

func TestDefaultLeaseIsRenewedEveryThirdAndThroughErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		var down atomic.Bool
		c := open(t, tapped{memstore.New(), func(context.Context, []store.Change) error {
			if calls.Add(1); down.Load() {
				return errors.New("down")
			}
			return nil
		}})
		l := lock(t, c, "a")
		time.Sleep(10 * turnlock.DefaultTTL)
		require.InDelta(t, 32, calls.Load(), 2)

		down.Store(true)
		time.Sleep(time.Until(l.TrustedUntil()) - time.Second)
		down.Store(false)
		time.Sleep(turnlock.DefaultTTL)
		require.NoError(t, l.Err())

		down.Store(true)
		<-l.Context().Done()
		require.ErrorIs(t, context.Cause(l.Context()), turnlock.ErrLost)
		require.ErrorIs(t, l.Unlock(t.Context()), turnlock.ErrUnavailable)
	})
}

func TestReentryIsCountedAndNeverRaisesAReadLock(t *testing.T) {
	c := open(t, memstore.New())
	outer := lock(t, c, "a")
	inner, err := c.Lock(outer.Context(), "a", turnlock.Reentrant())
	require.NoError(t, err)
	require.Equal(t, outer.Token(), inner.Token())
	require.NoError(t, outer.Unlock(t.Context()))
	require.NoError(t, outer.Unlock(t.Context()), "a repeat is not counted")
	_, err = c.TryLock(t.Context(), "a")
	require.ErrorIs(t, err, turnlock.ErrBusy)
	require.NoError(t, inner.Unlock(t.Context()))

	reader := lock(t, c, "a", turnlock.Shared(), turnlock.NoWait())
	_, err = c.Lock(reader.Context(), "a", turnlock.Reentrant())
	require.ErrorIs(t, err, turnlock.ErrAlreadyHeld)
}

func TestWithLockReleasesAfterAPanic(t *testing.T) {
	c := open(t, memstore.New())
	require.PanicsWithValue(t, "oops", func() {
		_ = c.WithLock(t.Context(), "a", func(context.Context, *turnlock.Lease) error { panic("oops") })
	})
	lock(t, c, "a", turnlock.NoWait())
}

func TestCloseEndsWaitsAndLeasesButFreesNoHeldLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		c, other := open(t, s), open(t, s)
		held, waited := lock(t, c, "a"), make(chan error)
		go func() { _, err := c.Lock(t.Context(), "a"); waited <- err }()
		synctest.Wait()
		require.NoError(t, c.Close())
		require.ErrorIs(t, <-waited, turnlock.ErrClosed)
		require.ErrorIs(t, context.Cause(held.Context()), turnlock.ErrClosed)

		state, err := other.Inspect(t.Context(), "a")
		require.NoError(t, err)
		require.Len(t, state.Holders, 1)
		require.Empty(t, state.Waiters)
	})
}

func TestFullQueueIsRefused(t *testing.T) {
	s := memstore.New()
	full := store.Change{Key: ":a"}
	for i := range turnlock.MaxQueue {
		full.Joins = append(full.Joins, store.Join{ID: fmt.Sprint(i), Count: 1, Weight: 1, Capacity: store.MaxCapacity, TTL: time.Hour})
	}
	_, err := s.Apply(t.Context(), []store.Change{full})
	require.NoError(t, err)
	_, err = open(t, s).RLock(t.Context(), "a")
	require.ErrorIs(t, err, turnlock.ErrQueueFull)
}

func TestManyLeasesAreKeptWithoutAGoroutineEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, before := open(t, memstore.New()), runtime.NumGoroutine()
		leases := make([]*turnlock.Lease, 2000)
		for i := range leases {
			leases[i] = lock(t, c, fmt.Sprint(i))
			require.NoError(t, leases[i].Context().Err())
		}
		time.Sleep(2 * turnlock.DefaultTTL)
		require.Less(t, runtime.NumGoroutine(), before+10)
		for _, l := range leases {
			require.NoError(t, l.Err())
		}
	})
}

func TestOneClientCannotKeepALockFromAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		busy, other := open(t, s), open(t, s)
		ctx, stop := context.WithCancel(t.Context())
		var turns atomic.Int64
		var callers sync.WaitGroup
		for range 500 {
			callers.Go(func() {
				for ctx.Err() == nil {
					_ = busy.WithLock(ctx, "a", func(context.Context, *turnlock.Lease) error {
						turns.Add(1)
						time.Sleep(time.Millisecond)
						return nil
					})
				}
			})
		}
		time.Sleep(time.Second)
		before := turns.Load()
		l := lock(t, other, "a")
		require.LessOrEqual(t, turns.Load()-before, int64(2*64), "at most the block at work and the one that has joined")
		require.NoError(t, l.Unlock(ctx))
		stop()
		callers.Wait()
	})
}
