package storetest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/store"
)

// leases tests what takes time: renewal and expiry, under faults and crashes too.
type leases struct{ *env }

// requireElapsed requires that d has passed, as far as the store's clock can tell.
func (e *env) requireElapsed(d time.Duration, since time.Time) {
	e.t.Helper()
	require.GreaterOrEqual(e.t, time.Since(since), d-e.open().Traits().ClockStep)
}

func (e leases) DowngradeLetsInReadersAndNoWriter(t *testing.T) {
	clients := e.clients(3)
	l := e.must(clients[0].Lock(e.ctx, "name", e.short()))
	reader, writer := e.queue(clients[1], "name", turnlock.Shared()), e.queue(clients[2], "name")
	require.NoError(t, l.Downgrade(e.ctx))
	e.unlock(reader.granted())
	e.stillHeld(3*e.backend.Lease, l)
	holder := e.inspect(clients[1], "name").Holders[0]
	require.Equal(t, turnlock.ModeRead, holder.Mode)
	require.Equal(t, l.Token(), holder.Token)
	writer.pending()
	e.unlock(l)
	writer.granted()
}

// A waiter's entry has a short lease, which must grow once it is granted.
func (e leases) WaiterOutlastsItsShortLeaseAndThenGetsTheFullOne(t *testing.T) {
	a, b := e.client(), e.client()
	holder := e.must(a.Lock(e.ctx, "name"))
	next := e.queue(b, "name")
	place := e.inspect(a, "name").Waiters[0]
	require.LessOrEqual(t, place.TimeLeft, store.WaiterTTL+time.Second)
	e.stillHeld(store.WaiterTTL+time.Second, holder)
	e.unlock(holder)
	require.Equal(t, place.Token, next.granted().Token())
	e.until("the lease is the full one", func() bool { return e.inspect(a, "name").Holders[0].TimeLeft > 59*time.Minute })
}

func (e leases) MinimumHoldOutlastsUnlockAndTheClient(t *testing.T) {
	a, b := e.client(), e.client()
	began, hold := time.Now(), 2*e.backend.Lease
	e.unlock(e.must(a.Lock(e.ctx, "name", e.short(), turnlock.MinHold(hold))))
	released := time.Now()
	require.NoError(t, a.Close())
	e.must(b.Lock(e.ctx, "name"))
	e.requireElapsed(hold, began)
	require.Less(t, time.Since(released), hold+slack)
}

func (e leases) MaximumHoldFreesALockThatIsNeverReleased(t *testing.T) {
	a, b := e.client(), e.client()
	began, hold := time.Now(), 2*e.backend.Lease
	l := e.must(a.Lock(e.ctx, "name", e.short(), turnlock.MaxHold(hold)))
	granted := time.Now()
	e.must(b.Lock(e.ctx, "name"))
	e.requireElapsed(hold, began)
	require.Less(t, time.Since(granted), hold+slack)
	require.ErrorIs(t, l.Err(), turnlock.ErrMaxHold)
}

func (e leases) SuccessorStartsOnlyAfterTheLeaderHasReturned(t *testing.T) {
	a, b := e.client(), e.client()
	ctx, resign := context.WithCancel(e.ctx)
	defer resign()
	require.NoError(t, a.Lead(ctx, "name", func(ctx context.Context, l *turnlock.Lease) error {
		successor := start(e.env, func() (struct{}, error) {
			return struct{}{}, b.Lead(e.ctx, "name", func(context.Context, *turnlock.Lease) error { return nil })
		})
		e.untilQueue(a, "name", 1, 1)
		resign()
		receive(t, ctx.Done())
		e.stillHeld(2*e.backend.Lease, l)
		successor.pending()
		return nil
	}, e.short()))
	e.untilQueue(a, "name", 0, 0)
}

func (e leases) TokensRiseAcrossReleaseExpiryRevocationAndSweep(t *testing.T) {
	var last int64
	// Each grant goes to a new client, so none can remember the last token.
	grant := func(opts ...turnlock.Option) (*turnlock.Client, *turnlock.Lease) {
		c := e.client()
		l := e.must(c.Lock(e.ctx, "name", opts...))
		require.Greater(t, l.Token(), last)
		last = l.Token()
		return c, l
	}
	_, l := grant()
	e.unlock(l)

	c, _ := grant(e.short())
	require.NoError(t, c.Close())

	c, _ = grant(e.short())
	_, err := c.Revoke(e.ctx, "name")
	require.NoError(t, err)

	c, l = grant(e.short())
	require.NoError(t, c.Close())
	s := e.open()
	if sweeper, ok := s.(store.Sweeper); ok {
		e.until("the record is swept", func() bool {
			_, err := sweeper.Sweep(e.ctx)
			require.NoError(t, err)
			return e.read(s, l.Key()).Empty()
		})
	}
	grant()
}

func (e *env) read(s store.Store, key string) store.Snapshot {
	e.t.Helper()
	results, err := s.Read(e.ctx, []string{key})
	require.NoError(e.t, err)
	require.NoError(e.t, results[0].Err)
	return results[0].Snapshot
}

func (e leases) IdleClientClearsWhatOthersLeft(t *testing.T) {
	m := e.model()
	if _, ok := m.store.(store.Sweeper); !ok {
		t.Skip("the server removes dead records by itself")
	}
	keys := m.fill("dead/", 500, time.Microsecond)
	e.until("the records are dead", func() bool {
		last := e.read(m.store, keys[len(keys)-1])
		return last.Expires() < last.Time
	})
	e.client()
	e.until("the dead records are gone", func() bool { return len(m.list("dead/")) == 0 })
}
