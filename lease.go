package turnlock

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/turnlock/turnlock/internal/engine"
	"github.com/turnlock/turnlock/internal/turn"
	"github.com/turnlock/turnlock/store"
)

// grip is one grant, shared by a lease and its re-entries.
type grip struct {
	client    *Client
	hold      *engine.Hold
	name, key string
	capacity  int64

	mu     sync.Mutex
	weight int64
	leases int // not yet unlocked

	first Lease // spares an allocation
}

// Lease is a granted lock. It is renewed until it is unlocked or lost, so always call
// [Lease.Unlock]. Its methods are safe for concurrent use.
type Lease struct {
	grip     *grip
	values   context.Context // the source of Context's values
	unlocked atomic.Bool

	// Guarded by grip.mu.
	weight    int64
	listeners []*engine.Listener

	makeCtx sync.Once
	ctx     context.Context // made on demand

	release sync.Once
	ask     *turn.Ask // the release, if the store must confirm it
	lost    error     // as of the release
}

func newLease(ctx context.Context, g *grip) *Lease {
	g.leases = 1
	g.first.grip, g.first.values, g.first.weight = g, ctx, g.weight
	return &g.first
}

// Name returns the name of the lock.
func (l *Lease) Name() string { return l.grip.name }

// Key returns the name together with its namespace, as the store knows it. Tokens
// compare only between leases with the same key in the same store.
func (l *Lease) Key() string { return l.grip.key }

// ID returns the id of the lease's entry in the store's record.
func (l *Lease) ID() string { return l.grip.hold.ID }

// Token returns the fencing token. Of two grants of a name that exclude each other,
// the later has the higher token. It is positive and below 2^53.
func (l *Lease) Token() int64 { return l.grip.hold.Token }

// Mode returns how the lock is held.
func (l *Lease) Mode() Mode {
	l.grip.mu.Lock()
	defer l.grip.mu.Unlock()
	return modeOf(l.weight, l.grip.capacity)
}

// Context returns a context with the values of the one that took the lock. It is
// cancelled when the lease ends, before anyone else can be granted, and its cause is
// then [Lease.Err].
func (l *Lease) Context() context.Context {
	l.makeCtx.Do(func() { l.ctx = bind(context.WithoutCancel(l.values), l) })
	return l.ctx
}

// Err returns nil while the lease is held, a [*LostError] once it is lost, and
// [ErrReleased] after Unlock. It checks the clock, so it is right even just after the
// process was paused.
func (l *Lease) Err() error {
	if err := l.grip.err(); err != nil || !l.unlocked.Load() {
		return err
	}
	return ErrReleased
}

func (g *grip) err() error {
	if o := g.hold.Outcome(); o != nil {
		return g.explain(*o)
	}
	return nil
}

func (g *grip) explain(o turn.Outcome) error {
	if o.Reason == turn.OK {
		return ErrReleased
	}
	return &LostError{Name: g.name, Token: g.hold.Token, Cause: cause(o)}
}

// TrustedUntil returns the time before which nobody else can be granted, unless the
// lease is unlocked. Each renewal moves it forward. After a revocation it says how
// long the holder may take to stop.
func (l *Lease) TrustedUntil() time.Time {
	now := time.Now()
	return now.Add(l.grip.hold.TimeLeft())
}

// Unlock cancels the lease's context and releases the lock. It works with a cancelled
// ctx, and is safe to repeat. It returns [ErrLost] if the lease had ended first, and
// never frees someone else's hold.
//
// If the store doesn't confirm the release in a few attempts, or ctx ends during the
// call, the error matches [ErrUnknownOutcome]. The release is then retried in the
// background, and at worst the lease expires.
func (l *Lease) Unlock(ctx context.Context) error {
	return l.unlock(ctx, false)
}

func (l *Lease) unlock(ctx context.Context, forget bool) error {
	_, errand := l.startRelease(nil, forget)
	ctx = revive(ctx) // it may be the lease's own, which has just ended
	errand.Run(ctx)
	return l.awaitRelease(ctx)
}

// abandon releases the lease in the background.
func (l *Lease) abandon(forget bool) {
	_, errand := l.startRelease(nil, forget)
	errand.Delegate()
}

// revive lets a clean-up wait for the store although its context had already ended.
func revive(ctx context.Context) context.Context {
	if ctx.Err() != nil {
		return context.WithoutCancel(ctx)
	}
	return ctx
}

func (l *Lease) awaitRelease(ctx context.Context) error {
	err := l.grip.await(ctx, l.ask)
	if l.lost != nil {
		return l.lost
	}
	return err
}

// startRelease reports whether this call was the one that released the lease. The
// caller must run or delegate the errand.
func (l *Lease) startRelease(put *store.Put, forget bool) (first bool, errand engine.Errand) {
	l.release.Do(func() {
		first = true
		g := l.grip
		g.mu.Lock()
		defer g.mu.Unlock()
		l.unlocked.Store(true)
		if g.leases--; g.leases == 0 {
			l.ask, errand = g.hold.Release(put, forget)
		}
		o := g.hold.Outcome()
		if o != nil && o.Reason != turn.OK {
			if l.lost = g.explain(*o); forget {
				g.hold.Disown(g.key)
			}
		}
		if o == nil { // an outer lease keeps the lock
			for _, listener := range l.listeners {
				g.hold.Unlisten(listener)
				(*listener)(turn.Outcome{})
			}
		}
	})
	return first, errand
}

// await waits for the store to confirm a request, which may be nil.
func (g *grip) await(ctx context.Context, ask *turn.Ask) error {
	if ask == nil {
		return nil
	}
	select {
	case <-ask.Done:
	case <-ctx.Done():
		return named(g.name, fmt.Errorf("%w: %w", ErrUnknownOutcome, contextError(ctx)))
	}
	switch o := ask.Outcome; o.Reason {
	case turn.OK:
		return nil
	case turn.Refused:
		return named(g.name, cause(o))
	case turn.Unavailable, turn.Closed:
		return named(g.name, fmt.Errorf("%w: %w", ErrUnknownOutcome, cause(o)))
	default:
		return g.explain(o)
	}
}

// Downgrade turns a write lock into a read lock without letting go of it. Readers at
// the front of the queue come in; no writer does. The token stays the same.
//
// Whatever the error, stop writing: unless it is [ErrInvalid], the lease is now a read
// lease, and the store is told in the background.
func (l *Lease) Downgrade(ctx context.Context) error {
	g := l.grip
	ask, err := l.startDowngrade()
	if err == nil {
		err = g.await(ctx, ask)
	}
	if ended := l.Err(); ended != nil && !errors.Is(err, ErrInvalid) {
		return ended
	}
	return err
}

func (l *Lease) startDowngrade() (*turn.Ask, error) {
	g := l.grip
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.capacity != store.MaxCapacity:
		return nil, invalid("%q is not a read/write lock, so it can't be downgraded", g.name)
	case l.unlocked.Load():
		return nil, ErrReleased
	case g.leases > 1 && g.weight > 1:
		return nil, invalid("%q has been re-entered, so it can't be downgraded until the inner leases end", g.name)
	}
	g.weight, l.weight = 1, 1
	return g.hold.Downgrade(), nil
}
