package once_test

import (
	"context"
	"io"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/once"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/memstore"
)

// outage is a link that, once armed, goes down with the next write that matches. That write
// reaches the store, and its answer is lost.
type outage struct {
	store.Store
	startsWith func(store.Change) bool
	length     time.Duration
	end        atomic.Pointer[time.Time]
}

func (o *outage) Apply(ctx context.Context, changes []store.Change) ([]store.Result, error) {
	if o.down() {
		return nil, io.EOF
	}
	results, err := o.Store.Apply(ctx, changes)
	if o.startsWith(changes[0]) && o.end.CompareAndSwap(nil, new(time.Now().Add(o.length))) {
		return nil, io.EOF
	}
	return results, err
}

func (o *outage) Read(ctx context.Context, keys []string) ([]store.Result, error) {
	if o.down() {
		return nil, io.EOF
	}
	return o.Store.Read(ctx, keys)
}

func (o *outage) down() bool {
	end := o.end.Load()
	return end != nil && time.Now().Before(*end)
}

func joins(c store.Change) bool { return len(c.Joins) > 0 }

func requireFree(t *testing.T, s store.Store) {
	t.Helper()
	result, err := once.Do(t.Context(), clientOn(t, s), "s", "k", gives(1, nil), once.NoWait())
	require.NoError(t, err)
	require.False(t, result.Replayed)
}

func TestLongOutageDuringTheClaimLeavesTheKeyFree(t *testing.T) {
	for name, opts := range map[string][]once.Option{"waiting": nil, "trying": {once.NoWait()}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := memstore.New()
				_, err := once.Do(t.Context(), clientOn(t, &outage{Store: s, startsWith: joins, length: 5 * time.Minute}), "s", "k", never[int](t), opts...)
				require.ErrorIs(t, err, turnlock.ErrUnavailable)
				time.Sleep(5*time.Minute + time.Second)
				requireFree(t, s)
			})
		})
	}
}

func TestLongOutageAsAWaiterTakesItsTurnLeavesTheKeyFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		first, _, err := clientOn(t, s).Claim(t.Context(), "s/k", turnlock.Mark{Data: append([]byte{1}, make([]byte, 16)...), Retain: time.Hour})
		require.NoError(t, err)
		time.AfterFunc(time.Second, func() { _ = first.Discard(t.Context()) })
		link := &outage{Store: s, startsWith: func(c store.Change) bool { return c.Put != nil }, length: 5 * time.Minute}
		_, err = once.Do(t.Context(), clientOn(t, link), "s", "k", never[int](t))
		require.ErrorIs(t, err, turnlock.ErrUnavailable)
		time.Sleep(5*time.Minute + time.Second)
		requireFree(t, s)
	})
}

// A command exits as soon as its call has returned, so nothing can be left to the background.
func TestFailureFreesTheKeyThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		link := &outage{Store: s, startsWith: func(store.Change) bool { return false }}
		client := clientOn(t, link)
		_, err := once.Do(t.Context(), client, "s", "k", func(context.Context, once.Attempt) (int, error) {
			link.end.Store(new(time.Now().Add(20 * time.Second)))
			return 0, errDeclined
		})
		require.Same(t, errDeclined, err)
		require.NoError(t, client.Close())
		requireFree(t, s)
	})
}

func TestLateCopyOfAClaimFreesOnlyAKeyUnderWhichNothingHappened(t *testing.T) {
	for name, failure := range map[string]error{"failed": errDeclined, "abandoned": once.ErrUnknownOutcome} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := memstore.New()
				var late store.Change
				link := &outage{Store: s, startsWith: func(c store.Change) bool {
					if joins(c) {
						late = store.Change{Key: c.Key, Joins: slices.Clone(c.Joins)}
					}
					return true
				}}
				_, err := once.Do(t.Context(), clientOn(t, link), "s", "k", gives(0, failure))
				require.Same(t, failure, err)
				time.Sleep(40 * time.Second)
				_, err = s.Apply(t.Context(), []store.Change{late})
				require.NoError(t, err)
				time.Sleep(time.Second)
				if name == "failed" {
					requireFree(t, s)
					return
				}
				_, err = once.Do(t.Context(), clientOn(t, s), "s", "k", never[int](t))
				require.ErrorIs(t, err, once.ErrUnknownOutcome)
			})
		})
	}
}
