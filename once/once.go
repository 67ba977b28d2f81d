// Package once makes a request take effect once, however many copies of it race.
//
// [Do] runs a function for the first caller with a key, and replays its result to all
// the others, in any process that uses the same store. docs/idempotency.md is the manual.
package once

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/turnlock/turnlock"
)

// Func does the work of a request. Its context has the caller's values, and is cancelled
// only if the lease is lost. A caller that gives up doesn't interrupt it, because work that
// stops half-way and is then retried is how effects get doubled. So set any timeout inside.
//
// An error says that nothing took effect, and frees the key. There are two exceptions:
// one marked with [Final] is stored like a result, and one that matches
// [ErrUnknownOutcome] abandons the key, as a crash does.
type Func[T any] func(ctx context.Context, a Attempt) (T, error)

// RecoverFunc finds out whether the abandoned attempt a took effect. If it did, value
// becomes the key's result. If it didn't, the work is run again. An error leaves the key
// abandoned, unless it is marked with [Final].
type RecoverFunc[T any] func(ctx context.Context, a Attempt) (value T, happened bool, err error)

// Result is what [Do] returns.
type Result[T any] struct {
	// Value is what the function returned, in this call or an earlier one.
	Value T
	// Replayed says that the value, or the error, is that of an earlier call.
	Replayed bool
	// Stored says that duplicates get the value too. If it is false and there is no error,
	// the value is above [MaxResult] or can't be encoded, and they get [ErrNoResult].
	Stored bool
}

// Do runs fn unless a call with the same scope and key has. A duplicate waits while fn is
// running, and gets its result. The scope names the operation and, if users choose their
// own keys, the user: see [Scope]. ctx bounds the wait, not fn.
//
// A []byte or a string is stored as it is, and any other result as JSON. A type that
// would lose data in JSON, such as a struct with unexported fields, is refused with
// [turnlock.ErrInvalid] before fn runs.
//
// If fn panics, its process dies or its lease is lost, the key is abandoned: the effect
// may have happened, so fn is not run again and callers get [ErrUnknownOutcome]. [Rerun],
// [DoOrRecover] and [Forget] are the ways out. If fn succeeded and the store didn't confirm
// its result, the error is [ErrNotSaved] and the value is returned with it.
func Do[T any](ctx context.Context, client *turnlock.Client, scope, key string, fn Func[T], opts ...Option) (Result[T], error) {
	return DoOrRecover(ctx, client, scope, key, fn, nil, opts...)
}

// DoOrRecover is [Do], but on an abandoned key it asks recovery what happened. Only one
// caller at a time does that, under the key's lease.
func DoOrRecover[T any](
	ctx context.Context, client *turnlock.Client, scope, key string, fn Func[T], recovery RecoverFunc[T], opts ...Option,
) (Result[T], error) {
	c := call[T]{settings: settings{retain: DefaultRetention}}
	for _, opt := range opts {
		if opt != nil {
			opt(&c.settings)
		}
	}
	if client == nil || fn == nil {
		return Result[T]{}, invalid("the client or the function is nil")
	}
	var err error
	if c.Request, err = NewRequest[T](scope, key, c.payload); err != nil {
		return Result[T]{}, err
	}
	return c.watched(ctx, client, fn, recovery)
}

func (c *call[T]) do(ctx context.Context, client *turnlock.Client, fn Func[T], recovery RecoverFunc[T]) (Result[T], error) {
	c.record.owner = client.Owner()
	mark := turnlock.Mark{Data: c.record.encode(kindStarted, nil), Tag: tagSize, Retain: c.retain}
	claim, value, err := client.Claim(ctx, c.name, mark, c.lease...)
	switch {
	case errors.Is(err, turnlock.ErrBusy):
		return Result[T]{}, fmt.Errorf("once: %w: %w", ErrInProgress, err)
	case err != nil:
		return Result[T]{}, err
	case value != nil:
		return c.replay(value.Data, value.Held)
	}
	c.claim = claim
	// Unless the claim has ended by then, this leaves the mark behind: the key is abandoned.
	defer c.release()
	if claim.Abandoned != nil {
		return c.takeOver(fn, recovery)
	}
	return c.run(fn, true)
}

// call is one call of Do.
type call[T any] struct {
	settings
	Request[T]
	claim *turnlock.Claim // nil once it has been ended
}

func (c *call[T]) release() {
	if c.claim != nil {
		_ = c.claim.Unlock(context.Background()) // at worst the lease expires
	}
}

// takeOver deals with an abandoned key.
func (c *call[T]) takeOver(fn Func[T], recovery RecoverFunc[T]) (Result[T], error) {
	earlier, err := decodeRecord(c.claim.Abandoned.Data)
	if err != nil {
		return Result[T]{}, named(c.name, err)
	}
	if recovery == nil && !c.rerun {
		return Result[T]{}, named(c.name, &AbandonedError{Attempt: earlier.attempt, Owner: earlier.owner, Started: earlier.started})
	}
	ctx := c.claim.Context()
	if recovery != nil {
		value, happened, err := recovery(ctx, Attempt{earlier.attempt, c.claim.Lease})
		if err != nil && !isFinal(err) {
			return Result[T]{}, named(c.name, fmt.Errorf("%w: recovery failed: %w", ErrUnknownOutcome, err))
		}
		if happened || err != nil {
			c.record = earlier
			result, err := c.finish(value, err)
			result.Replayed = true
			return result, err
		}
	}
	c.record.attempt, c.record.started = earlier.attempt+1, time.Now()
	if err := c.claim.Put(ctx, c.record.encode(kindStarted, nil), c.retain); err != nil {
		return Result[T]{}, named(c.name, fmt.Errorf("%w: could not start attempt %d: %w", ErrUnknownOutcome, c.record.attempt, err))
	}
	return c.run(fn, recovery != nil)
}

// run calls fn. clean says that no earlier attempt can have taken effect, without which
// the failure of this one must not free the key.
func (c *call[T]) run(fn Func[T], clean bool) (Result[T], error) {
	value, err := fn(c.claim.Context(), Attempt{c.record.attempt, c.claim.Lease})
	if err == nil || isFinal(err) {
		return c.finish(value, err)
	}
	if lost := c.claim.Err(); lost != nil {
		// The loss may be what stopped fn, at any point of its work.
		return Result[T]{}, named(c.name, fmt.Errorf("%w: %w", ErrUnknownOutcome, errors.Join(err, lost)))
	}
	if clean && !errors.Is(err, ErrUnknownOutcome) {
		_ = c.claim.Discard(context.Background()) // the client goes on trying
		c.claim = nil
	}
	return Result[T]{}, err
}

// finish stores a value or a final error, and ends the claim.
func (c *call[T]) finish(value T, failure error) (Result[T], error) {
	data, result := c.Record(value, failure)
	if err := c.claim.Finish(context.Background(), data, c.retain); err != nil {
		result.Stored = false
		return result, named(c.name, fmt.Errorf("%w: %w", ErrNotSaved, errors.Join(failure, err)))
	}
	c.claim = nil
	return result, failure
}
