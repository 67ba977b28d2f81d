package turnlock

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/turnlock/turnlock/internal/turn"
	"github.com/turnlock/turnlock/store"
)

// Lock waits its turn for the write lock on name. ctx bounds the wait, not the hold.
//
// On an error nothing is held. If ctx ends first, the error matches ctx.Err(), and also
// [ErrUnavailable] if the store was not answering. Lock waits through an outage of up
// to 30 seconds, and then fails with ErrUnavailable.
func (c *Client) Lock(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	r, err := c.request(opts)
	if err != nil {
		return nil, err
	}
	return c.lock(ctx, name, r)
}

// RLock is [Client.Lock] with [Shared]: any number of readers hold the lock together.
// A reader that arrives after a waiting writer goes after it.
func (c *Client) RLock(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	return c.Lock(ctx, name, with(opts, Shared())...)
}

// TryLock is [Client.Lock] with [NoWait].
func (c *Client) TryLock(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	return c.Lock(ctx, name, with(opts, NoWait())...)
}

// TryRLock is [Client.RLock] with [NoWait].
func (c *Client) TryRLock(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	return c.Lock(ctx, name, with(opts, Shared(), NoWait())...)
}

func with(opts []Option, more ...Option) []Option { return append(slices.Clip(opts), more...) }

// WithLock runs fn under the lock, and releases it once fn has returned or panicked.
// The context of fn is cancelled when ctx is or when the lease is lost. The error is
// that of fn, joined with [ErrLost] if the lease ended first.
//
// A release that the store didn't confirm is not an error here: the work was done
// under the lock, and the release is retried in the background.
func (c *Client) WithLock(ctx context.Context, name string, fn func(context.Context, *Lease) error, opts ...Option) error {
	if fn == nil {
		return errNoFunc
	}
	l, err := c.Lock(ctx, name, opts...)
	if err != nil {
		return err
	}
	return l.run(ctx, fn)
}

var errNoFunc = invalid("the function is nil")

func (l *Lease) run(ctx context.Context, fn func(context.Context, *Lease) error) (err error) {
	defer func() {
		if lost := l.Unlock(context.WithoutCancel(ctx)); errors.Is(lost, ErrLost) {
			err = errors.Join(err, lost)
		}
	}()
	return fn(bind(l.values, l), l) // ctx, or its child with the hold's span
}

func (c *Client) lock(ctx context.Context, name string, r request) (*Lease, error) {
	weight := int64(store.MaxCapacity)
	if r.shared {
		weight = 1
	}
	return c.acquire(ctx, name, r, weight, store.MaxCapacity)
}

func (c *Client) acquire(ctx context.Context, name string, r request, weight, capacity int64) (*Lease, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	key := c.lockPrefix + name
	if held := c.heldBy(ctx, key); held != nil {
		if l, err := held.reenter(ctx, r, weight, capacity); l != nil || err != nil {
			return l, err
		}
	}
	values, h, o := c.take(ctx, name, key, r.spec(weight, capacity), &r)
	if h == nil {
		return nil, waitError(ctx, name, o)
	}
	return newLease(values, &grip{client: c, hold: h, name: name, key: key, weight: weight, capacity: capacity}), nil
}

func (r *request) spec(weight, capacity int64) turn.Spec {
	s := turn.Spec{
		Weight: weight, Capacity: capacity, TTL: r.ttl, MinHold: r.minHold, MaxHold: r.maxHold,
		Owner: r.owner, Try: r.noWait, Alone: r.alone,
	}
	if r.maxHold > 0 {
		s.TTL = min(s.TTL, r.maxHold)
	}
	return s
}

func (r *request) reporter(name string) func(store.Snapshot, int) {
	onWait := r.onWait
	if onWait == nil {
		return nil
	}
	return func(s store.Snapshot, place int) { onWait(Position{Holders: stateOf(name, s).Holders, Place: place}) }
}

// reenter answers a call from a context that holds the lock. It returns neither a
// lease nor an error if the lock has been released since.
func (g *grip) reenter(ctx context.Context, r request, weight, capacity int64) (*Lease, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.leases == 0:
		return nil, nil
	case ctx.Err() != nil:
		return nil, named(g.name, contextError(ctx))
	case g.err() != nil:
		return nil, g.err()
	case !r.reentrant:
		return nil, named(g.name, ErrAlreadyHeld)
	case capacity != g.capacity || weight > g.weight:
		return nil, named(g.name, fmt.Errorf("%w: a %s hold can't be raised or changed to %s",
			ErrAlreadyHeld, modeOf(g.weight, g.capacity), modeOf(weight, capacity)))
	}
	g.leases++
	return &Lease{grip: g, values: ctx, weight: weight}, nil
}
