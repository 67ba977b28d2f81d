package combine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/observe"
)

// resends is how often a write without an answer is sent again.
const resends = 2

// ErrDoubtfulConflict is a failed condition that may have been caused by the very write
// that it refuses, because a client or a server sent it twice.
var ErrDoubtfulConflict = errors.New("conflict, perhaps with the same write")

// WriteID identifies one conditional write. It is positive and below 2^53.
type WriteID int64

// Document is one stored document, whose states are values of type S. No state is ever
// modified. Each method bounds its own wait, as the context may have no deadline.
type Document[S any] interface {
	// Read returns the present state. It may be stale or uncommitted.
	Read(ctx context.Context) (S, error)
	// Write stores next, and id among the recent writes, if the document is still as read.
	// Sending it twice must apply it at most once. Its error matches turnlock.ErrConflict
	// if the condition failed, [ErrDoubtfulConflict], or turnlock.ErrUnknownOutcome. Any
	// other says that nothing was written.
	Write(ctx context.Context, read, next S, id WriteID) error
	// Confirm stands in for Write when no call changed anything. It returns nil if read
	// was a committed state, and an error that matches turnlock.ErrConflict to read again.
	Confirm(ctx context.Context, read S) error
	// Trace says what became of a write that may have been applied, and whose condition has
	// since failed: nil if it is committed, turnlock.ErrConflict if it never will be, and any
	// other error if it can't tell. See [Trace].
	Trace(ctx context.Context, read S, id WriteID) error
}

// Watched is a [Document] whose writes and retries are reported, if its scope is not nil.
type Watched interface{ Watch() *observe.Scope }

// A Change returns the state that follows s, or s and false. It runs on its caller's
// goroutine, once for each attempt, and must not modify s.
type Change[S any] func(s S) (next S, changed bool, err error)

// Outcome is what a call's last run of its [Change] led to.
type Outcome[S any] struct {
	// State is the state after this call's change.
	State S
	// Last says that no later call in the same write changed it, so State is what was stored.
	Last bool
}

// Updater runs optimistic updates. The zero value is ready to use.
type Updater[S any] struct{ queue Queue[*update[S]] }

type update[S any] struct {
	change  Change[S]
	outcome Outcome[S]
	err     error
}

// Update applies change to doc, in one write with the concurrent calls under the same
// key, whose documents must be interchangeable. It retries after conflicts until ctx ends.
// An error from change is returned as it is, once the state that it saw is committed.
func (u *Updater[S]) Update(ctx context.Context, key string, doc Document[S], change Change[S]) (Outcome[S], error) {
	call := &update[S]{change: change}
	return call.result(u.queue.Do(ctx, key, call, attemptOn(doc)))
}

// UpdateAlone is [Updater.Update] for a call that may share its write with no other.
func UpdateAlone[S any](ctx context.Context, doc Document[S], change Change[S]) (Outcome[S], error) {
	call := &update[S]{change: change}
	return call.result(Alone(ctx, call, attemptOn(doc)))
}

func (u *update[S]) result(err error) (Outcome[S], error) {
	if err != nil {
		return Outcome[S]{}, err
	}
	return u.outcome, u.err
}

func attemptOn[S any](doc Document[S]) Attempt[*update[S]] {
	return func(ctx context.Context, b *Batch[*update[S]]) error {
		var watch *observe.Scope
		if watched, ok := doc.(Watched); ok {
			watch = watched.Watch()
		}
		if b.Retries > 0 {
			watch.Measure(ctx, observe.DocumentRetries, 1, "update", "")
		}
		read, err := doc.Read(ctx)
		if err != nil {
			return err
		}
		// Answers stay here until the write is through: a caller that goes on alone writes its own.
		answers := make([]update[S], len(b.Calls))
		state, lastChange := read, -1
		for i, call := range b.Calls {
			var next S
			var changed bool
			var err error
			given := state
			if !b.OnCaller(i, func() { next, changed, err = call.change(given) }) {
				continue
			}
			if changed && err == nil {
				state, lastChange = next, i
			}
			answers[i] = update[S]{change: call.change, outcome: Outcome[S]{State: state}, err: err}
		}

		if lastChange < 0 {
			err = doc.Confirm(ctx, read)
		} else if err = ctx.Err(); err != nil || !b.Send() {
			return ErrAgain
		} else {
			err = commit(ctx, doc, read, state)
			watch.Wrote(ctx, "update", len(b.Calls), err)
		}
		switch {
		case errors.Is(err, turnlock.ErrUnknownOutcome):
			return err
		case errors.Is(err, turnlock.ErrConflict):
			return ErrLater
		case errors.Is(err, turnlock.ErrUnavailable):
			return err
		case err != nil:
			return Split(err)
		case lastChange < 0 && !b.Send():
			return ErrAgain
		}
		for i, answer := range answers {
			if answer.change != nil {
				b.Calls[i].outcome, b.Calls[i].err = Outcome[S]{answer.outcome.State, i >= lastChange}, answer.err
			}
		}
		return nil
	}
}

// commit writes next at most once, and finds out whether it did.
func commit[S any](ctx context.Context, doc Document[S], read, next S) error {
	id := WriteID(1 + rand.Int64N(1<<53-1))
	err := doc.Write(ctx, read, next, id)
	if errors.Is(err, turnlock.ErrUnknownOutcome) {
		unanswered := err
		// Reading would not settle it, since the write may still be on its way. Once a copy
		// has been applied or has conflicted, no other can be applied.
		var pace pacer
		for errors.Is(err, turnlock.ErrUnknownOutcome) && pace.retries < resends {
			if sleep(ctx, pace.after(ErrLater)); ctx.Err() != nil {
				return fmt.Errorf("%w: %w", unanswered, ended(ctx, false))
			}
			err = doc.Write(ctx, read, next, id)
		}
		if err != nil && !errors.Is(err, turnlock.ErrConflict) && !errors.Is(err, ErrDoubtfulConflict) {
			return unanswered
		}
	} else if !errors.Is(err, ErrDoubtfulConflict) {
		return err
	}
	if err == nil {
		return nil
	}
	err = doc.Trace(ctx, read, id)
	if err == nil || errors.Is(err, turnlock.ErrConflict) || errors.Is(err, turnlock.ErrUnknownOutcome) {
		return err
	}
	// Not wrapped: "not found" or "unavailable" would read as "nothing was written".
	return errors.Join(fmt.Errorf("%w: tracing the write: %s", turnlock.ErrUnknownOutcome, err.Error()), ctx.Err())
}

// Remember returns a document's recent writes, oldest first, after one more.
func Remember(recent []WriteID, id WriteID, keep int) []WriteID {
	return append(slices.Clone(recent[max(0, len(recent)-keep+1):]), id)
}

// Trace implements [Document.Trace] from the recent writes as read and as they are now,
// which [Remember] kept.
func Trace(read, now []WriteID, id WriteID, keep int) error {
	switch {
	case slices.Contains(now, id):
		return nil
	case len(read) == 0 && len(now) < keep, len(read) > 0 && slices.Contains(now, read[len(read)-1]):
		return turnlock.ErrConflict // now shows every write since the read
	default:
		return fmt.Errorf("%w: the document no longer shows whether the write was applied", turnlock.ErrUnknownOutcome)
	}
}
