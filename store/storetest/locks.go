package storetest

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
)

// locks tests the public API on a healthy store. No lease runs out in these tests.
type locks struct{ *env }

func (e locks) OnlyReadersShare(t *testing.T) {
	a, b := e.client(), e.client()
	for _, second := range []*turnlock.Client{a, b} {
		for _, held := range modes {
			for _, asked := range modes {
				first := e.must(a.Lock(e.ctx, "name", held.options(turnlock.Owner("first"))...))
				l, err := second.TryLock(e.ctx, "name", asked.options()...)
				if held.shared && asked.shared {
					e.unlock(e.must(l, err), first)
					continue
				}
				busy, ok := errors.AsType[*turnlock.BusyError](err)
				require.True(t, ok, "%s beside %s: %v", asked.name, held.name, err)
				require.Len(t, busy.Holders, 1)
				require.Equal(t, "first", busy.Holders[0].Owner)

				next := e.queue(second, "name", asked.options()...)
				e.unlock(first)
				require.Greater(t, next.granted().Token(), first.Token())
				e.unlock(next.granted())
				e.untilQueue(a, "name", 0, 0)
			}
		}
	}
}

func (e locks) ClientsAreServedInOrderOfArrival(t *testing.T) { e.servedInOrder(t, e.clients(7)...) }

func (e locks) CallersOfOneClientAreServedInOrderOfArrival(t *testing.T) {
	c := e.client()
	e.servedInOrder(t, e.client(), c, c, c, c, c, c)
}

// servedInOrder lines up a writer, a reader, two writers, a reader and a writer behind a holder.
func (e locks) servedInOrder(t *testing.T, clients ...*turnlock.Client) {
	holder := e.must(clients[0].Lock(e.ctx, "name"))
	var line []*call[*turnlock.Lease]
	for i, c := range clients[1:] {
		line = append(line, e.queue(c, "name", mode{shared: i%3 == 1}.options()...))
	}
	for i, next := range line {
		for _, later := range line[i:] {
			later.pending()
		}
		e.unlock(holder)
		require.Greater(t, next.granted().Token(), holder.Token())
		holder = next.granted()
	}
	e.unlock(holder)
}

func (e locks) TryNeverOvertakesAWaiter(*testing.T) {
	clients := e.clients(3)
	reader := e.must(clients[0].RLock(e.ctx, "name"))
	writer := e.queue(clients[1], "name")
	for _, c := range clients {
		e.busy(c.TryRLock(e.ctx, "name"))
	}
	e.unlock(reader)
	e.unlock(writer.granted())
	e.must(clients[2].TryRLock(e.ctx, "name"))
}

// However many readers come later, the lock is never free of readers until the writer is in.
func (e locks) WriterWaitsOnlyForTheReadersAheadOfIt(*testing.T) {
	clients := e.clients(3)
	first, second := e.must(clients[0].RLock(e.ctx, "name")), e.must(clients[1].RLock(e.ctx, "name"))
	writer := e.queue(clients[2], "name")
	var later []*call[*turnlock.Lease]
	for i := range 9 {
		later = append(later, start(e.env, func() (*turnlock.Lease, error) { return clients[i%3].RLock(e.ctx, "name") }))
	}
	e.until("later readers have joined", func() bool { return len(e.inspect(clients[0], "name").Waiters) >= 3 })
	e.unlock(first)
	writer.pending()
	e.unlock(second)
	writer.granted()
	for _, reader := range later {
		reader.pending()
	}
	e.unlock(writer.granted())
	for _, reader := range later {
		reader.granted()
	}
}

func (e locks) CancelledWaiterMakesWay(t *testing.T) {
	clients := e.clients(3)
	e.must(clients[0].RLock(e.ctx, "name"))
	ctx, cancel := context.WithCancel(e.ctx)
	defer cancel()
	writer := startWaiting(e.env, func(onWait turnlock.Option) (*turnlock.Lease, error) { return clients[1].Lock(ctx, "name", onWait) })
	reader := e.queue(clients[2], "name", turnlock.Shared())
	cancel()
	require.ErrorIs(t, writer.wait(), context.Canceled)
	reader.granted()
}

func (e locks) UnlockWorksWithACancelledContext(t *testing.T) {
	a, b := e.client(), e.client()
	l := e.must(a.Lock(e.ctx, "name"))
	require.NoError(t, l.Unlock(cancelled()))
	require.ErrorIs(t, context.Cause(l.Context()), turnlock.ErrReleased)
	l = e.must(b.TryLock(e.ctx, "name"))
	require.NoError(t, l.Unlock(l.Context()))
	e.must(a.TryLock(e.ctx, "name"))
}

func (e locks) WithLockReleasesAfterAnErrorOrAPanic(t *testing.T) {
	a, b := e.client(), e.client()
	failure := errors.New("failure")
	require.ErrorIs(t, a.WithLock(e.ctx, "name", func(context.Context, *turnlock.Lease) error {
		e.busy(b.TryLock(e.ctx, "name"))
		return failure
	}), failure)
	require.PanicsWithValue(t, failure, func() {
		_ = b.WithLock(e.ctx, "name", func(context.Context, *turnlock.Lease) error { panic(failure) }, turnlock.NoWait())
	})
	e.must(a.TryLock(e.ctx, "name"))
}

func (e locks) ReentryHoldsUntilTheLastUnlock(t *testing.T) {
	a, b := e.client(), e.client()
	outer := e.must(a.Lock(e.ctx, "name"))
	_, err := a.Lock(outer.Context(), "name")
	require.ErrorIs(t, err, turnlock.ErrAlreadyHeld)
	inner := e.must(a.Lock(outer.Context(), "name", turnlock.Reentrant()))
	require.Equal(t, outer.Token(), inner.Token())
	e.unlock(outer)
	e.busy(b.TryLock(e.ctx, "name"))
	e.unlock(inner)
	e.must(b.TryLock(e.ctx, "name"))
}

func (e locks) CloseEndsWaitsAndFreesNoHeldLock(t *testing.T) {
	a, b := e.client(), e.client()
	held := e.must(a.Lock(e.ctx, "held"))
	e.must(b.Lock(e.ctx, "awaited"))
	waiter := e.queue(a, "awaited")
	require.NoError(t, a.Close())
	require.ErrorIs(t, waiter.wait(), turnlock.ErrClosed)
	require.ErrorIs(t, held.Err(), turnlock.ErrClosed)
	require.Empty(t, e.inspect(b, "awaited").Waiters)
	e.busy(b.TryLock(e.ctx, "held"))
}

func (e locks) SemaphoreServesWeightsInOrder(*testing.T) {
	a, b, c := e.client().Semaphore("name", 5), e.client().Semaphore("name", 5), e.client().Semaphore("name", 5)
	two, one := e.must(a.Acquire(e.ctx, 2)), e.must(b.Acquire(e.ctx, 1))
	e.busy(c.TryAcquire(e.ctx, 3))
	e.unlock(e.must(c.TryAcquire(e.ctx, 2)))
	heavy, light := e.queueFor(c, 4), e.queueFor(b, 1)
	e.busy(a.TryAcquire(e.ctx, 1))
	e.unlock(two)
	heavy.granted()
	e.busy(a.TryAcquire(e.ctx, 1))
	light.pending()
	e.unlock(one)
	light.granted()
}

func (e locks) SemaphoreKeepsToTheSmallestLimit(*testing.T) {
	small, large := e.client().Semaphore("name", 2), e.client().Semaphore("name", 10)
	l := e.must(small.Acquire(e.ctx, 1))
	e.must(large.TryAcquire(e.ctx, 1))
	e.busy(large.TryAcquire(e.ctx, 1))
	e.unlock(l)
	e.must(large.TryAcquire(e.ctx, 9))
	e.busy(small.TryAcquire(e.ctx, 1))
}

func (e locks) ReleasingTwiceReturnsPermitsOnce(*testing.T) {
	a, b := e.client().Semaphore("name", 2), e.client().Semaphore("name", 2)
	twice := e.must(a.Acquire(e.ctx, 1))
	e.must(a.Acquire(e.ctx, 1))
	e.unlock(twice, twice)
	e.must(b.TryAcquire(e.ctx, 1))
	e.unlock(twice)
	e.busy(b.TryAcquire(e.ctx, 1))
}

func (e locks) LockAllTakesEveryNameOrNone(t *testing.T) {
	a, b := e.client(), e.client()
	blocker := e.must(b.Lock(e.ctx, "c"))
	names := []string{"c", "a", "b", "a"}
	_, err := a.LockAll(e.ctx, names, turnlock.NoWait())
	require.ErrorIs(t, err, turnlock.ErrBusy)
	ctx, cancel := context.WithCancel(e.ctx)
	defer cancel()
	e.untilQueue(b, "a", 0, 0)
	e.untilQueue(b, "b", 0, 0)
	_, err = a.LockAll(ctx, names, turnlock.OnWait(func(turnlock.Position) { cancel() }))
	require.ErrorIs(t, err, context.Canceled)
	e.untilQueue(b, "a", 0, 0)
	e.untilQueue(b, "b", 0, 0)

	e.unlock(blocker)
	group, err := a.LockAll(e.ctx, names)
	require.NoError(t, err)
	for _, name := range names {
		require.Equal(t, group.Lease(name).Token(), e.inspect(b, name).Holders[0].Token)
	}
	require.NoError(t, group.Unlock(e.ctx))
	_, err = b.LockAll(e.ctx, names, turnlock.NoWait())
	require.NoError(t, err)
}

func (e locks) CandidatesLeadInOrderAndFollowersSeeIt(t *testing.T) {
	observer := e.client()
	news := make(chan string, 100)
	start(e.env, func() (struct{}, error) {
		for leader, err := range observer.Follow(e.ctx, "name") {
			if err == nil || errors.Is(err, turnlock.ErrNotFound) {
				news <- leader.Owner
			}
		}
		return struct{}{}, nil
	})
	require.Empty(t, receive(t, news))

	terms, resign := make(chan int64, 3), make(chan struct{})
	var candidates []*call[struct{}]
	for i, c := range e.clients(3) {
		candidates = append(candidates, start(e.env, func() (struct{}, error) {
			return struct{}{}, c.Lead(e.ctx, "name", func(ctx context.Context, l *turnlock.Lease) error {
				terms <- l.Token()
				select {
				case <-resign:
				case <-ctx.Done():
				}
				return ctx.Err()
			}, turnlock.Owner(fmt.Sprint(i)))
		}))
		e.untilQueue(observer, "name", 1, i)
	}
	for i, candidate := range candidates {
		require.Equal(t, fmt.Sprint(i), receive(t, news))
		leader, err := observer.Leader(e.ctx, "name")
		require.NoError(t, err)
		require.Equal(t, receive(t, terms), leader.Token)
		require.Empty(t, terms)
		resign <- struct{}{}
		candidate.granted()
	}
	require.Empty(t, receive(t, news))
}
