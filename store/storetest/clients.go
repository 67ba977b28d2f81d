package storetest

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/store"
)

// client returns a new client on a connection of its own. Its leases last an hour
// unless a call says otherwise, so no test passes just because one ran out.
func (e *env) client() *turnlock.Client { return e.clientOn(e.open(), turnlock.Config{}) }

func (e *env) clientOn(s store.Store, cfg turnlock.Config) *turnlock.Client {
	cfg.TTL = cmp.Or(cfg.TTL, time.Hour)
	c, err := turnlock.New(s, cfg)
	require.NoError(e.t, err)
	e.t.Cleanup(func() { require.NoError(e.t, c.Close()) })
	return c
}

func (e *env) clients(n int) []*turnlock.Client {
	all := make([]*turnlock.Client, n)
	for i := range all {
		all[i] = e.client()
	}
	return all
}

// short asks for a lease that runs out within the test.
func (e *env) short() turnlock.Option { return turnlock.TTL(e.backend.Lease) }

func (e *env) must(l *turnlock.Lease, err error) *turnlock.Lease {
	e.t.Helper()
	require.NoError(e.t, err)
	return l
}

func (e *env) busy(_ *turnlock.Lease, err error) {
	e.t.Helper()
	require.ErrorIs(e.t, err, turnlock.ErrBusy)
}

func (e *env) unlock(leases ...*turnlock.Lease) {
	e.t.Helper()
	for _, l := range leases {
		require.NoError(e.t, l.Unlock(e.ctx))
	}
}

func (e *env) inspect(c *turnlock.Client, name string) turnlock.State {
	e.t.Helper()
	state, err := c.Inspect(e.ctx, name)
	require.NoError(e.t, err)
	return state
}

func (e *env) untilQueue(c *turnlock.Client, name string, holders, waiters int) {
	e.t.Helper()
	e.until("the queue has the expected holders and waiters", func() bool {
		state := e.inspect(c, name)
		return len(state.Holders) == holders && len(state.Waiters) == waiters
	})
}

// stillHeld requires that the leases outlast d.
func (e *env) stillHeld(d time.Duration, leases ...*turnlock.Lease) {
	e.t.Helper()
	select {
	case <-leases[0].Context().Done():
	case <-time.After(d):
	}
	for _, l := range leases {
		require.NoError(e.t, l.Err())
	}
}

// call is a call that is running in the background.
type call[T any] struct {
	*env
	done   chan struct{}
	result T
	err    error
	ended  time.Time
}

// start runs fn until it returns, at the latest when the test's context ends.
func start[T any](e *env, fn func() (T, error)) *call[T] {
	c := &call[T]{env: e, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.result, c.err = fn()
		c.ended = time.Now()
	}()
	e.t.Cleanup(func() { <-c.done })
	return c
}

// startWaiting is like start, and returns once the call that is given the option waits.
func startWaiting[T any](e *env, fn func(turnlock.Option) (T, error)) *call[T] {
	e.t.Helper()
	waiting := make(chan struct{})
	signal := sync.OnceFunc(func() { close(waiting) })
	c := start(e, func() (T, error) {
		defer signal()
		return fn(turnlock.OnWait(func(turnlock.Position) { signal() }))
	})
	receive(e.t, waiting)
	c.pending()
	return c
}

// queue starts a Lock that has to wait.
func (e *env) queue(c *turnlock.Client, name string, opts ...turnlock.Option) *call[*turnlock.Lease] {
	e.t.Helper()
	return startWaiting(e, func(onWait turnlock.Option) (*turnlock.Lease, error) {
		return c.Lock(e.ctx, name, append(opts, onWait)...)
	})
}

func (e *env) queueFor(s turnlock.Semaphore, weight int) *call[*turnlock.Lease] {
	e.t.Helper()
	return startWaiting(e, func(onWait turnlock.Option) (*turnlock.Lease, error) { return s.Acquire(e.ctx, weight, onWait) })
}

// pending requires that the call has not returned.
func (c *call[T]) pending() {
	c.t.Helper()
	select {
	case <-c.done:
		require.FailNow(c.t, "the call should still be waiting", "its error: %v", c.err)
	default:
	}
}

// wait returns the call's error.
func (c *call[T]) wait() error {
	c.t.Helper()
	receive(c.t, c.done)
	return c.err
}

// granted waits for the call to succeed.
func (c *call[T]) granted() T {
	c.t.Helper()
	require.NoError(c.t, c.wait())
	return c.result
}

// cancelled returns a context that has ended.
func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// mode is a way to take a lock.
type mode struct {
	name   string
	shared bool
}

var modes = []mode{{"write", false}, {"read", true}}

func (m mode) options(more ...turnlock.Option) []turnlock.Option {
	if m.shared {
		return append(more, turnlock.Shared())
	}
	return more
}
