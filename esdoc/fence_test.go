package esdoc_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/esdoc"
	"github.com/turnlock/turnlock/once"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/esstore"
	"github.com/turnlock/turnlock/store/memstore"
)

func clientOn(t *testing.T, s store.Store) *turnlock.Client {
	c, err := turnlock.New(s, turnlock.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func lockOn(t *testing.T, s store.Store, name string) *turnlock.Lease {
	lease, err := clientOn(t, s).Lock(t.Context(), name)
	require.NoError(t, err)
	return lease
}

// Two stores stand for a holder that doesn't yet know that it has a successor.
func TestStaleHolderIsFencedOff(t *testing.T) {
	f, ctx := newFixture(t, ""), t.Context()
	stale := lockOn(t, memstore.New(), "name")
	for id, read := range map[string]func(id string, fenced esdoc.Option){
		"get": func(id string, fenced esdoc.Option) {
			_, at, err := esdoc.Get[item](ctx, f.Index, id, fenced)
			require.NoError(t, err)
			_, now := f.get(id)
			require.Equal(t, now, at)
		},
		"refusal": func(id string, fenced esdoc.Option) {
			_, err := f.Take(ctx, id, "stock", 100, fenced)
			require.ErrorIs(t, err, esdoc.ErrInsufficient)
		},
	} {
		f.put(id, `{"stock":1}`)
		successor := lockOn(t, memstore.New(), "name")
		require.Greater(t, successor.Token(), stale.Token())
		paused := f.intercepted(1, before(func() { read(id, esdoc.Fenced(successor)) }))
		_, _, err := esdoc.Update(ctx, paused, id, increment, esdoc.Fenced(stale))
		require.ErrorIs(t, err, turnlock.ErrLost)
		fenced, _ := errors.AsType[*esdoc.FencedError](err)
		require.Equal(t, &esdoc.FencedError{Name: "name", Token: stale.Token(), Stamped: successor.Token()}, fenced)
		require.Equal(t, `{"stock":1}`, f.stored(id))

		// The stamp outlives writes of every other kind.
		f.add(id, 1)
		_, err = esdoc.PutIfNewer(ctx, f.Index, id, 1, item{})
		require.NoError(t, err)
		_, at := f.get(id)
		require.ErrorIs(t, f.Delete(ctx, id, at, esdoc.Fenced(stale)), turnlock.ErrLost)
		require.NoError(t, f.Delete(ctx, id, at, esdoc.Fenced(successor)))
	}
}

func TestTokensCompareOnlyWithinOneLock(t *testing.T) {
	f, s := newFixture(t, ""), memstore.New()
	f.put("a", `{"stock":0}`)
	first, second := lockOn(t, s, "first"), lockOn(t, s, "second")
	for _, lease := range []*turnlock.Lease{second, first, second} {
		_, err := f.Add(t.Context(), "a", "stock", 1, esdoc.Fenced(lease))
		require.NoError(t, err)
	}
	_, _, err := esdoc.Update(t.Context(), f.Index, "a", increment, esdoc.Fenced(first))
	require.NoError(t, err)
	require.NoError(t, first.Unlock(context.Background()))
	_, err = f.Add(t.Context(), "a", "stock", 1, esdoc.Fenced(first))
	require.ErrorIs(t, err, turnlock.ErrLost)
	require.Equal(t, `{"stock":4}`, f.stored("a"))
}

func TestRepeatOfThePurchaseOfTheLastUnitIsAReplay(t *testing.T) {
	f := newFixture(t, "")
	f.put("a", `{"stock":1}`)
	s, err := esstore.New(t.Context(), f.cluster.Perform, esstore.Options{Index: f.name + "-keys"})
	require.NoError(t, err)
	keys := clientOn(t, s)
	for _, replayed := range []bool{false, true} {
		result, err := once.Do(t.Context(), keys, "buy", "order 1", func(ctx context.Context, _ once.Attempt) (int64, error) {
			return f.Take(ctx, "a", "stock", 1)
		})
		require.NoError(t, err)
		require.Equal(t, replayed, result.Replayed)
	}
	require.Equal(t, `{"stock":0}`, f.stored("a"))
}
