package once

import (
	"errors"
	"fmt"
	"time"

	"github.com/turnlock/turnlock"
)

// Match these with [errors.Is]. The store's errors, such as [turnlock.ErrUnavailable],
// are passed on: without ErrUnknownOutcome, they say that the function didn't run.
var (
	// ErrMismatch says that the key was used with another payload. See [MismatchError].
	ErrMismatch = errors.New("the key was used with another payload")
	// ErrInProgress says that another caller is at work on the key.
	ErrInProgress = errors.New("in progress")
	// ErrNoResult says that the request took effect, but its result can't be replayed.
	ErrNoResult = errors.New("already done, but the result is not available")
	// ErrUnknownOutcome says that the request may or may not have taken effect. See
	// [AbandonedError].
	ErrUnknownOutcome = turnlock.ErrUnknownOutcome
	// ErrNotSaved says that the function ran to its end, but the store didn't confirm its
	// result. It matches ErrUnknownOutcome, which is what duplicates may get.
	ErrNotSaved = fmt.Errorf("it ran, but duplicates may find its %w", ErrUnknownOutcome)
)

// MismatchError is an [ErrMismatch] with the state of the request that has the key.
type MismatchError struct{ State State }

// Error names the state of the other request.
func (e *MismatchError) Error() string { return fmt.Sprintf("%v (%v)", ErrMismatch, e.State) }

// Unwrap returns [ErrMismatch].
func (e *MismatchError) Unwrap() error { return ErrMismatch }

// AbandonedError is an [ErrUnknownOutcome] with the attempt that never reported back.
// Its fields are those of [Status].
type AbandonedError struct {
	Attempt int
	Owner   string
	Started time.Time
}

// Error says who started the attempt, and when.
func (e *AbandonedError) Error() string {
	return fmt.Sprintf("%v: attempt %d, started by %q at %s, never finished",
		ErrUnknownOutcome, e.Attempt, e.Owner, e.Started.UTC().Format(time.RFC3339))
}

// Unwrap returns [ErrUnknownOutcome].
func (e *AbandonedError) Unwrap() error { return ErrUnknownOutcome }

func named(name string, err error) error { return fmt.Errorf("once: %q: %w", name, err) }

func invalid(format string, args ...any) error {
	return fmt.Errorf("once: %w: %s", turnlock.ErrInvalid, fmt.Sprintf(format, args...))
}
