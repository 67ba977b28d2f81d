package turnlock

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"
)

// MaxGroup is the most names that [Client.LockAll] takes at once.
const MaxGroup = 1000

// Group is a set of locks held together.
type Group struct {
	leases []*Lease        // by name
	ctx    context.Context // returned by Context
}

// LockAll takes all the names, or none. A name given twice counts once. Calls can't
// deadlock each other, since each takes its names one by one in sorted order. The
// options apply to every name; [MinHold] is refused, as a failed attempt would hold on.
func (c *Client) LockAll(ctx context.Context, names []string, opts ...Option) (*Group, error) {
	r, err := c.request(opts)
	if err != nil {
		return nil, err
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) == 0 || len(names) > MaxGroup {
		return nil, invalid("%d names were given; give from 1 to %d", len(names), MaxGroup)
	}
	if r.minHold > 0 {
		return nil, invalid("a minimum hold can't be combined with several names")
	}
	for _, name := range names {
		if err := checkName(name); err != nil {
			return nil, err
		}
	}
	// Losing an earlier name ends the wait for a later one.
	wait, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	g := &Group{}
	for _, name := range names {
		l, err := c.lock(wait, name, r)
		if err != nil {
			return nil, g.giveUp(ctx, err)
		}
		l.values = ctx
		l.onEnd(stop)
		g.leases = append(g.leases, l)
	}
	if err := g.Err(); err != nil {
		return nil, g.giveUp(ctx, err)
	}
	g.ctx = bind(context.WithoutCancel(ctx), g.leases...)
	return g, nil
}

// giveUp releases a partial group. It waits only briefly for the store, since the
// caller's deadline may have passed; the releases go on in the background.
func (g *Group) giveUp(ctx context.Context, err error) error {
	if lost := g.Err(); lost != nil && ctx.Err() == nil {
		err = lost
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 100*time.Millisecond)
	defer cancel()
	_ = g.Unlock(ctx)
	return err
}

// Lease returns the lease on one of the names, with its token, or nil for another name.
func (g *Group) Lease(name string) *Lease {
	i, ok := slices.BinarySearchFunc(g.leases, name, func(l *Lease, name string) int { return strings.Compare(l.Name(), name) })
	if !ok {
		return nil
	}
	return g.leases[i]
}

// Context is like [Lease.Context], and is cancelled when any of the leases ends.
func (g *Group) Context() context.Context { return g.ctx }

// Err returns nil while all the leases are held; see [Lease.Err].
func (g *Group) Err() error {
	for _, l := range g.leases {
		if err := l.Err(); err != nil {
			return err
		}
	}
	return nil
}

// Unlock releases all the names together; see [Lease.Unlock].
func (g *Group) Unlock(ctx context.Context) error {
	for _, l := range g.leases {
		l.abandon(false)
	}
	ctx = revive(ctx)
	var errs []error
	for _, l := range g.leases {
		errs = append(errs, l.awaitRelease(ctx))
	}
	return errors.Join(errs...)
}
