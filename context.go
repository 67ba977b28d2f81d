package turnlock

import (
	"context"

	"github.com/turnlock/turnlock/internal/engine"
	"github.com/turnlock/turnlock/internal/turn"
)

// heldContext is a context under one or more leases.
type heldContext struct {
	context.Context
	leases []*Lease
}

// heldKey asks a context for its grip on a key.
type heldKey struct {
	client *Client
	key    string
}

// anyHeld asks a context whether it is under any lease.
type anyHeld struct{}

// bind returns a child of parent that is cancelled when any of the leases ends. The
// engine does that directly: context.AfterFunc would start a goroutine, which could
// run after the next holder has.
func bind(parent context.Context, leases ...*Lease) context.Context {
	ctx, cancel := context.WithCancelCause(parent)
	cancelOnEnd(cancel, leases...)
	return &heldContext{ctx, leases}
}

func cancelOnEnd(cancel context.CancelCauseFunc, leases ...*Lease) {
	for _, l := range leases {
		l.onEnd(cancel)
	}
}

func (l *Lease) onEnd(cancel context.CancelCauseFunc) {
	g := l.grip
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := l.Err(); err != nil {
		cancel(err)
		return
	}
	listener := engine.Listener(func(o turn.Outcome) { cancel(g.explain(o)) })
	l.listeners = append(l.listeners, &listener)
	g.hold.Listen(&listener)
}

// Err checks the clock first: after a pause, the timer may not have fired yet.
func (c *heldContext) Err() error {
	for _, l := range c.leases {
		l.grip.hold.Outcome()
	}
	return c.Context.Err()
}

func (c *heldContext) Value(key any) any {
	switch key := key.(type) {
	case anyHeld:
		return true
	case heldKey:
		for _, l := range c.leases {
			if l.grip.client == key.client && l.grip.key == key.key && !l.unlocked.Load() {
				return l.grip
			}
		}
	}
	return c.Context.Value(key)
}

// heldBy returns the grip that ctx has on a key, or nil.
func (c *Client) heldBy(ctx context.Context, key string) *grip {
	if ctx.Value(anyHeld{}) == nil {
		return nil // spares most calls an allocation
	}
	g, _ := ctx.Value(heldKey{c, key}).(*grip)
	return g
}
