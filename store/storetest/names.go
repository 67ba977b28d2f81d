package storetest

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
)

// awkwardNames adds the longest names, some of which differ only in their last byte.
func awkwardNames() []string {
	long := strings.Repeat("n", turnlock.MaxName-1)
	return slices.Sorted(slices.Values(append([]string{
		long, long + "1", long + "2", strings.Repeat("\U0010ffff", turnlock.MaxName/4), strings.Repeat("\x00", turnlock.MaxName),
	}, awkward...)))
}

func (e *env) names(c *turnlock.Client, prefix string) (names []string) {
	e.t.Helper()
	states, err := c.List(e.ctx, prefix)
	require.NoError(e.t, err)
	for _, state := range states {
		names = append(names, state.Name)
	}
	return names
}

func (e locks) DifferentNamesNeverAffectEachOther(t *testing.T) {
	a, b := e.client(), e.client()
	var leases []*turnlock.Lease
	for _, name := range awkwardNames() {
		leases = append(leases, e.must(a.TryLock(e.ctx, name, turnlock.Owner(name[:min(len(name), turnlock.MaxOwner)]))))
	}
	for _, l := range leases {
		state := e.inspect(b, l.Name())
		require.Len(t, state.Holders, 1, "%q", l.Name())
		require.Equal(t, l.Name()[:min(len(l.Name()), turnlock.MaxOwner)], state.Holders[0].Owner)
		e.busy(b.TryLock(e.ctx, l.Name()))
		e.unlock(l)
	}
}

func (e locks) ListShowsTheNamesInUseUnderAPrefix(t *testing.T) {
	c, names := e.client(), awkwardNames()
	for _, name := range names {
		e.must(c.TryLock(e.ctx, name))
	}
	e.unlock(e.must(c.Lock(e.ctx, "a released name")))
	require.Equal(t, names, e.names(c, ""))
	for _, prefix := range names {
		want := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasPrefix(name, prefix) })
		require.Equal(t, want, e.names(c, prefix), "prefix %q", prefix)
	}
	require.Empty(t, e.names(c, "none"))
}

// Joining a namespace and a name in any simple way would make two of these one lock.
func (e locks) NamespacesAreApart(t *testing.T) {
	names := []string{"a:b:c", "b:c", "c"}
	var clients []*turnlock.Client
	for _, namespace := range []string{"", "a", "A", "a:b", "a%3Ab", "a=", "a b", "a+b", strings.Repeat("é", turnlock.MaxName/2)} {
		c := e.clientOn(e.open(), turnlock.Config{Namespace: namespace})
		for _, name := range names {
			e.must(c.TryLock(e.ctx, name))
		}
		clients = append(clients, c)
	}
	for _, c := range clients {
		require.Equal(t, names, e.names(c, ""))
	}
	e.busy(e.clientOn(e.open(), turnlock.Config{Namespace: "a:b"}).TryLock(e.ctx, "c"))
}

func (e locks) InspectShowsHoldersAndWaiters(t *testing.T) {
	began := time.Now()
	a, b := e.client(), e.client()
	require.Equal(t, turnlock.State{Name: "name"}, e.inspect(a, "name"))
	reader := e.must(a.RLock(e.ctx, "name", turnlock.Owner("reader")))
	writer := e.queue(b, "name", turnlock.Owner("writer"))
	permits := e.must(a.Semaphore("pool", 5).Acquire(e.ctx, 2, turnlock.Owner("user")))
	lock, pool := e.inspect(a, "name"), e.inspect(b, "pool")
	e.unlock(reader)

	require.Len(t, lock.Waiters, 1)
	require.InDelta(t, time.Hour, lock.Holders[0].TimeLeft, float64(time.Minute))
	got := slices.Concat(lock.Holders, lock.Waiters, pool.Holders)
	for i := range got {
		require.Less(t, got[i].Age, time.Since(began)+time.Second)
		got[i].Age, got[i].TimeLeft = 0, 0
	}
	require.Equal(t, []turnlock.Entry{
		{Mode: turnlock.ModeRead, Owner: "reader", Token: reader.Token()},
		{Mode: turnlock.ModeWrite, Owner: "writer", Token: writer.granted().Token()},
		{Mode: turnlock.ModeSemaphore, Owner: "user", Token: permits.Token(), Weight: 2, Limit: 5},
	}, got)
}

func (e locks) RevokeStopsTheHolderAndGrantsOnlyAfterItLeaves(t *testing.T) {
	admin := e.client()
	holder := e.must(e.client().Lock(e.ctx, "name"))
	next := e.queue(e.client(), "name")
	revoked, err := admin.Revoke(e.ctx, "name")
	require.NoError(t, err)
	require.Len(t, revoked, 1)
	require.Equal(t, holder.Token(), revoked[0].Token)
	receive(t, holder.Context().Done())
	require.ErrorIs(t, holder.Err(), turnlock.ErrRevoked)
	require.True(t, e.inspect(admin, "name").Holders[0].Revoked)
	next.pending()
	require.ErrorIs(t, holder.Unlock(e.ctx), turnlock.ErrLost)
	require.Greater(t, next.granted().Token(), holder.Token())
}

func (e locks) RevokeEndsAMinimumHold(t *testing.T) {
	a, b := e.client(), e.client()
	e.unlock(e.must(a.Lock(e.ctx, "name", turnlock.MinHold(time.Hour))))
	e.busy(a.TryLock(e.ctx, "name"))
	require.True(t, e.inspect(b, "name").Holders[0].Released)
	_, err := b.Revoke(e.ctx, "name")
	require.NoError(t, err)
	e.must(b.TryLock(e.ctx, "name"))
}
