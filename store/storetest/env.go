package storetest

import (
	"context"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/store"
)

const (
	// patience bounds a wait for something that is due at once.
	patience = 20 * time.Second
	// slack is what a busy machine may add to a promised time.
	slack = 5 * time.Second
	// testTimeout ends the context of a test that hangs.
	testTimeout = 3 * time.Minute
)

// env is one test's store.
type env struct {
	t       *testing.T
	ctx     context.Context
	backend Backend
	url     string
}

func newEnv(t *testing.T, b Backend) *env {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	return &env{t: t, ctx: ctx, backend: b, url: b.NewURL(t)}
}

// each runs the named variants of a test together, each on an empty store.
func each[T any](e *env, variants map[string]T, test func(*testing.T, *env, T)) {
	var running sync.WaitGroup
	for name, variant := range variants {
		running.Go(func() { e.t.Run(name, func(t *testing.T) { test(t, newEnv(t, e.backend), variant) }) })
	}
	running.Wait()
}

// open makes a new connection to the store.
func (e *env) open() store.Store { return e.opened(e.backend.Open(e.ctx, e.url)) }

func (e *env) opened(s store.Store, err error) store.Store {
	e.t.Helper()
	require.NoError(e.t, err)
	if c, ok := s.(io.Closer); ok {
		e.t.Cleanup(func() { _ = c.Close() }) // a client may have closed it already
	}
	return s
}

// until waits for a state of the store, which sends no signal.
func (e *env) until(what string, reached func() bool) {
	e.t.Helper()
	for start := time.Now(); !reached(); time.Sleep(min(time.Millisecond+time.Since(start)/4, 50*time.Millisecond)) {
		require.Less(e.t, time.Since(start), patience, "waiting until %s", what)
	}
}

// receive waits for a signal.
func receive[T any](t require.TestingT, c <-chan T) (v T) {
	if h, ok := t.(interface{ Helper() }); ok {
		h.Helper()
	}
	select {
	case v = <-c:
	case <-time.After(patience):
		require.FailNow(t, "no signal came")
	}
	return v
}
