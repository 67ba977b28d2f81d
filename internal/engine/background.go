package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/turnlock/turnlock/store"
)

const (
	callTimeout = 5 * time.Second
	sweepEvery  = 10 * time.Second
	sweepPause  = 5 * time.Millisecond
)

// ErrClosed is returned once the engine has been closed.
var ErrClosed = errors.New("the client is closed")

// Call runs a store call that no key's state depends on. The call gets the engine's
// context; ctx only bounds the wait for it. An error is the caller's context's,
// ErrClosed, a refusal, or wraps store.ErrUnavailable.
func Call[T any](ctx context.Context, e *Engine, call func(context.Context, store.Store) (T, error)) (T, error) {
	var none, result T
	if ctx.Err() != nil {
		return none, ctx.Err()
	}
	callCtx, cancel := context.WithTimeout(e.ctx, callTimeout)
	defer cancel()
	done := make(chan error, 1)
	e.mu.Lock()
	if e.closed {
		e.mu.Unlock()
		return none, ErrClosed
	}
	e.active.Go(func() {
		var err error
		result, err = call(callCtx, e.store)
		done <- err
	})
	e.mu.Unlock()

	var err error
	select {
	case err = <-done:
		if err == nil {
			return result, nil
		}
	case <-ctx.Done():
		return none, ctx.Err()
	case <-callCtx.Done():
		err = errSilent(callTimeout)
	}
	switch {
	case e.ctx.Err() != nil:
		return none, ErrClosed
	case errors.Is(err, store.ErrRefused), errors.Is(err, store.ErrNoKey):
		return none, err
	}
	return none, Unavailable(err)
}

// Unavailable wraps a store's failure in store.ErrUnavailable. It keeps only the text
// of a deadline of our own, which callers would mistake for the end of their context.
func Unavailable(err error) error {
	switch {
	case err == nil:
		return fmt.Errorf("%w: no answer", store.ErrUnavailable)
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		err = errors.New(err.Error())
	}
	return fmt.Errorf("%w: %w", store.ErrUnavailable, err)
}

// Observe gives a key a snapshot that came by another way than its own calls.
func (e *Engine) Observe(key string, snap store.Snapshot) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if s := e.slots[key]; s != nil {
		now := e.clock.now()
		s.Observe(snap, now)
		e.plan(s, now)
	}
}

// startWatching subscribes when a caller first has to wait, so a client without
// contention needs no extra connection. Keys poll whenever the subscription is down.
func (e *Engine) startWatching() {
	e.watching = true
	w, ok := e.store.(store.Watcher)
	if !ok || e.closed {
		return
	}
	e.active.Go(func() {
		pause := backoff.NewExponentialBackOff()
		pause.InitialInterval, pause.MaxInterval = 20*time.Millisecond, 5*time.Second
		for {
			_ = w.Watch(e.ctx, e.env.Client, func() { pause.Reset(); e.setPushing(true) }, e.Observe)
			e.setPushing(false)
			if !e.sleep(pause.NextBackOff()) {
				return
			}
		}
	})
}

func (e *Engine) setPushing(on bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.env.Pushing == on {
		return
	}
	e.env.Pushing = on
	now := e.clock.now()
	for _, s := range e.slots {
		s.Recheck(now)
		e.plan(s, now)
	}
}

// sweep clears dead records. It starts at once, so that short-lived processes do
// their share. Errors are left to the next round.
func (e *Engine) sweep(s store.Sweeper) {
	for {
		ctx, cancel := context.WithTimeout(e.ctx, callTimeout)
		more, _ := s.Sweep(ctx)
		cancel()
		pause := sweepEvery
		if more {
			pause = sweepPause
		}
		if !e.sleep(pause) {
			return
		}
	}
}

// sleep reports whether d passed before the engine stopped.
func (e *Engine) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-e.ctx.Done():
		return false
	}
}
