package turnlock

import (
	"context"
	"errors"
	"fmt"

	"github.com/turnlock/turnlock/internal/engine"
	"github.com/turnlock/turnlock/internal/turn"
	"github.com/turnlock/turnlock/store"
)

// Match these with [errors.Is].
var (
	// ErrBusy says that the store answered and the lock was taken. Only a call that
	// doesn't wait returns it. See [BusyError].
	ErrBusy = errors.New("busy")
	// ErrLost says that a lease ended before it was released. See [LostError].
	ErrLost = errors.New("lease lost")
	// ErrRevoked is the cause of a loss through [Client.Revoke].
	ErrRevoked = errors.New("revoked")
	// ErrMaxHold is the cause of a loss through [MaxHold].
	ErrMaxHold = errors.New("the maximum hold is over")
	// ErrReleased is the cause with which Unlock cancels a lease's context.
	ErrReleased = errors.New("lease released")
	// ErrAlreadyHeld says that the context holds the lock, so waiting would deadlock.
	ErrAlreadyHeld = errors.New("already held by this context")
	// ErrQueueFull says that the name's queue has [MaxQueue] entries.
	ErrQueueFull = errors.New("queue full")
	// ErrConflict says that data changed between a read and the write that rested on it.
	ErrConflict = errors.New("conflict")
	// ErrNotFound says that there is no such thing: no leader, value or document.
	ErrNotFound = store.ErrNoKey
	// ErrUnknownOutcome says that a write may or may not have taken effect.
	ErrUnknownOutcome = errors.New("outcome unknown")
	// ErrUnavailable says that the store didn't answer.
	ErrUnavailable = store.ErrUnavailable
	// ErrRefused says that the store refused in a way that a retry won't mend: a wrong
	// password, a missing permission, or a record from a later release.
	ErrRefused = store.ErrRefused
	// ErrUnsafe says that the server is set up in a way that would break locks.
	ErrUnsafe = store.ErrUnsafe
	// ErrInvalid says that a name, duration, weight or URL is not acceptable.
	ErrInvalid = store.ErrInvalid
	// ErrClosed says that the client was closed.
	ErrClosed = engine.ErrClosed
)

// BusyError is an [ErrBusy] with the holders that were in the way.
type BusyError struct {
	// Name is the name of the lock.
	Name string
	// Holders are those that the store named, and may be none.
	Holders []Entry
}

// Error names the lock and its first holder.
func (e *BusyError) Error() string {
	text := fmt.Sprintf("turnlock: %q is busy", e.Name)
	if len(e.Holders) > 0 {
		text += fmt.Sprintf(": held by %q", e.Holders[0].Owner)
	}
	if len(e.Holders) > 1 {
		text += fmt.Sprintf(" and %d more", len(e.Holders)-1)
	}
	return text
}

// Unwrap returns [ErrBusy].
func (e *BusyError) Unwrap() error { return ErrBusy }

// LostError is an [ErrLost] with its cause.
type LostError struct {
	// Name is the name of the lock.
	Name string
	// Token is the fencing token that the lease had.
	Token int64
	// Cause may match [ErrRevoked], [ErrMaxHold], [ErrClosed] or [ErrUnavailable].
	Cause error
}

// Error names the lock and the cause.
func (e *LostError) Error() string {
	return fmt.Sprintf("turnlock: lease on %q lost: %v", e.Name, e.Cause)
}

// Unwrap returns [ErrLost] and the cause.
func (e *LostError) Unwrap() []error { return []error{ErrLost, e.Cause} }

// named puts the lock's name before an error.
func named(name string, err error) error { return fmt.Errorf("turnlock: %q: %w", name, err) }

func invalid(format string, args ...any) error {
	return fmt.Errorf("turnlock: %w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// cause puts an outcome into words.
func cause(o turn.Outcome) error {
	switch o.Reason {
	case turn.Full:
		return fmt.Errorf("%w: the limit is %d entries", ErrQueueFull, MaxQueue)
	case turn.Unavailable:
		return engine.Unavailable(o.Err)
	case turn.Refused:
		return o.Err
	case turn.Expired:
		if o.Err != nil {
			return fmt.Errorf("not renewed in time: %w", engine.Unavailable(o.Err))
		}
		return errors.New("not renewed in time")
	case turn.Vanished:
		return errors.Join(errors.New("the store no longer has it"), o.Err)
	case turn.Revoked:
		return ErrRevoked
	case turn.Overheld:
		return ErrMaxHold
	case turn.Closed:
		return ErrClosed
	default:
		return nil
	}
}

// waitError says why a wait ended without a grant.
func waitError(ctx context.Context, name string, o turn.Outcome) error {
	switch {
	case o.Reason == turn.Busy:
		return &BusyError{Name: name, Holders: stateOf(name, *o.Snapshot).Holders}
	case o.Reason == turn.OK:
		return named(name, contextError(ctx))
	case ctx.Err() != nil:
		return named(name, fmt.Errorf("%w: %w", contextError(ctx), cause(o)))
	}
	return named(name, cause(o))
}

// contextError returns an error that matches both ctx.Err() and the context's cause.
func contextError(ctx context.Context) error {
	err, why := ctx.Err(), context.Cause(ctx)
	if errors.Is(why, err) {
		return why
	}
	return fmt.Errorf("%w: %w", err, why)
}
