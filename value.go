package turnlock

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/turnlock/turnlock/internal/turn"
	"github.com/turnlock/turnlock/store"
)

// MaxValue is the most data that a name can keep, in bytes.
const MaxValue = store.MaxValue

// Value is data kept under a name by the holder of a [Claim]. Names of values are apart
// from names of locks. Package once is built on them.
type Value struct {
	// Data is the caller's own copy.
	Data []byte
	// Done marks a finished value, which stays as it is until it expires or is forgotten.
	Done bool
	// Held says that its writer still has the claim.
	Held bool
	// TimeLeft is the time until the value expires.
	TimeLeft time.Duration

	writer string
}

func valueOf(s store.Snapshot) *Value {
	v := s.Value
	if v == nil {
		return nil
	}
	return &Value{
		Data: bytes.Clone(v.Data), Done: v.Done, writer: v.Writer,
		Held:     slices.ContainsFunc(s.Entries, func(e store.Entry) bool { return e.ID == v.Writer }),
		TimeLeft: time.Duration(max(v.Expires-s.Time, 0)) * time.Microsecond,
	}
}

// Mark is the unfinished value that a claim writes before it is handed out, so that a
// crash of its holder leaves a trace.
type Mark struct {
	// Data is the content of the unfinished value.
	Data []byte
	// Tag is the length of the start of Data that identifies the request.
	Tag int
	// Retain is the least time for which the mark outlives its holder.
	Retain time.Duration
}

// Claim is a write lease on a name that keeps a value. [Lease.Unlock] ends it and leaves
// the value as it is.
type Claim struct {
	*Lease
	// Abandoned is the unfinished value that an earlier holder left, or nil. If there is
	// one, it is still in place and this claim's mark has not been written.
	Abandoned *Value
}

// Claim waits its turn on name, as [Client.Lock] does, unless the name's value makes that
// pointless: because it is finished, or doesn't start with the mark's tag. It returns
// either a claim or that value. The options [TTL], [Owner] and [NoWait] apply.
func (c *Client) Claim(ctx context.Context, name string, mark Mark, opts ...Option) (*Claim, *Value, error) {
	r, err := c.request(opts)
	if err = errors.Join(err, c.checkValueName(name), checkValue(mark.Data, mark.Retain)); err != nil {
		return nil, nil, err
	}
	if mark.Tag < 0 || mark.Tag > len(mark.Data) {
		return nil, nil, invalid("the mark's tag is outside its data")
	}
	if r.shared || r.reentrant || r.minHold > 0 {
		return nil, nil, invalid("a claim can't use Shared, Reentrant or MinHold")
	}
	g := &grip{client: c, name: name, key: c.valuePrefix + name, weight: store.MaxCapacity, capacity: store.MaxCapacity}
	if c.heldBy(ctx, g.key) != nil {
		return nil, nil, named(name, ErrAlreadyHeld)
	}
	spec := r.spec(g.weight, g.capacity)
	spec.Mark = &turn.Mark{Data: bytes.Clone(mark.Data), Tag: mark.Tag, Retain: mark.Retain}
	values, hold, o := c.take(ctx, name, g.key, spec, &r)
	if g.hold = hold; o.Reason == turn.Settled {
		return nil, valueOf(*o.Snapshot), nil
	} else if g.hold == nil {
		return nil, nil, waitError(ctx, name, o)
	}
	claim := &Claim{Lease: newLease(values, g)}
	if found := g.hold.Snapshot.Value; found == nil {
		// It was granted after a wait, so its join wrote no mark.
		if err := claim.Put(ctx, mark.Data, mark.Retain); err != nil {
			claim.abandon(true)
			return nil, nil, markError(ctx, name, err)
		}
	} else if found.Writer != g.hold.ID {
		claim.Abandoned = valueOf(*g.hold.Snapshot)
	}
	return claim, nil, nil
}

// markError words the failure to write a mark. The mark is being taken back and the caller
// has done nothing, so to the caller no outcome is unknown.
func markError(ctx context.Context, name string, err error) error {
	switch {
	case ctx.Err() != nil:
		return named(name, contextError(ctx))
	case errors.Is(err, ErrRefused):
		return err
	case errors.Is(err, ErrClosed):
		return named(name, ErrClosed)
	}
	return named(name, fmt.Errorf("%w: %s", ErrUnavailable, err.Error()))
}

func (c *Client) checkValueName(name string) error {
	return errors.Join(c.needsOneRecord("values and idempotency keys"), checkName(name))
}

func checkValue(data []byte, retain time.Duration) error {
	if len(data) > MaxValue {
		return invalid("the value has %d bytes; the limit is %d", len(data), MaxValue)
	}
	return checkDuration("retention", retain, time.Millisecond)
}

// Put replaces the unfinished value. It outlives the claim by at least retain.
func (c *Claim) Put(ctx context.Context, data []byte, retain time.Duration) error {
	if err := checkValue(data, retain); err != nil {
		return err
	}
	ask := c.grip.hold.Put(&store.Put{Data: bytes.Clone(data), TTL: retain})
	if ask == nil {
		return c.Err()
	}
	return c.grip.await(ctx, ask)
}

// Finish writes the finished value, kept for retain, and ends the claim, in one write. It
// works with a cancelled ctx, and keeps trying for as long as the lease may last. It returns
// nil if the value is stored, [ErrLost] if it isn't, and [ErrUnknownOutcome] if it can't tell.
// data is not copied, and must not be changed afterwards.
func (c *Claim) Finish(ctx context.Context, data []byte, retain time.Duration) error {
	if err := checkValue(data, retain); err != nil {
		return err
	}
	first, errand := c.startRelease(&store.Put{Data: data, Done: true, TTL: retain}, false)
	if !first || c.ask == nil {
		return c.Err()
	}
	ctx = revive(ctx)
	errand.Run(ctx)
	return c.grip.await(ctx, c.ask)
}

// Discard removes the value, if this claim wrote it, and ends the claim. Like [Claim.Finish]
// it keeps trying for as long as the lease may last, and after that in the background.
func (c *Claim) Discard(ctx context.Context) error { return c.unlock(ctx, true) }

// Value returns the value of name, or [ErrNotFound].
func (c *Client) Value(ctx context.Context, name string) (*Value, error) {
	if err := c.checkValueName(name); err != nil {
		return nil, err
	}
	s, err := c.read(ctx, c.valuePrefix+name)
	if err != nil {
		return nil, named(name, err)
	}
	if v := valueOf(s); v != nil && v.TimeLeft > 0 {
		return v, nil
	}
	return nil, named(name, ErrNotFound)
}

// Forget removes the value of name, finished or not, unless another claim than the one
// that wrote v has replaced it.
func (c *Client) Forget(ctx context.Context, name string, v *Value) error {
	if err := c.checkValueName(name); err != nil {
		return err
	}
	if _, err := c.apply(ctx, store.Change{Key: c.valuePrefix + name, Forget: []string{v.writer}}); err != nil {
		return named(name, unknownUnlessRefused(err))
	}
	return nil
}

// Owner returns the label that the client's holders and waiters have by default.
func (c *Client) Owner() string { return c.defaults.owner }

// Now returns the store's time, which all clients agree on whatever their own clocks say.
func (c *Client) Now(ctx context.Context) (time.Time, error) {
	s, err := c.apply(ctx, store.Change{Key: c.valuePrefix}) // no name is empty
	if err != nil {
		return time.Time{}, fmt.Errorf("turnlock: %w", err)
	}
	return time.UnixMicro(s.Time), nil
}
