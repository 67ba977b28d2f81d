// Package outcome names errors for telemetry.
package outcome

import (
	"context"
	"errors"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/observe"
)

// A Rule names the errors that match Err.
type Rule struct {
	Err     error
	Outcome observe.Outcome
}

// An error may match several, so the graver and the more telling come first.
var rules = []Rule{
	{turnlock.ErrLost, observe.Lost},
	{turnlock.ErrUnavailable, observe.Unavailable},
	{turnlock.ErrClosed, observe.Closed},
	{turnlock.ErrRefused, observe.Refused},
	{turnlock.ErrInvalid, observe.Invalid},
	{turnlock.ErrQueueFull, observe.Full},
	{turnlock.ErrNotFound, observe.NotFound},
	{context.DeadlineExceeded, observe.Timeout},
	{context.Canceled, observe.Canceled},
	{turnlock.ErrConflict, observe.Conflict},
	{turnlock.ErrBusy, observe.Busy},
}

// Of returns the outcome of a call that returned err. A package's own rules come before the
// common ones, but nothing hides an unknown outcome.
func Of(err error, own ...Rule) observe.Outcome {
	switch {
	case err == nil:
		return observe.OK
	case errors.Is(err, turnlock.ErrUnknownOutcome):
		return observe.Unknown
	}
	for _, list := range [][]Rule{own, rules} {
		for _, r := range list {
			if errors.Is(err, r.Err) {
				return r.Outcome
			}
		}
	}
	return observe.Failed
}

// By returns [Of] with a package's own rules.
func By(own ...Rule) func(error) observe.Outcome {
	return func(err error) observe.Outcome { return Of(err, own...) }
}
