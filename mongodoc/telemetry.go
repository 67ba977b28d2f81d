package mongodoc

import (
	"cmp"
	"context"
	"errors"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/observe"
	"github.com/turnlock/turnlock/internal/outcome"
	"github.com/turnlock/turnlock/once"
)

func newScope(t *turnlock.Telemetry, collection string) *observe.Scope {
	return observe.NewScope(t, observe.Labels{System: "mongodb", Collection: collection}, classify)
}

func classify(err error) observe.Outcome {
	o := outcome.Of(err, outcome.Rule{Err: once.ErrMismatch, Outcome: observe.Mismatch})
	switch _, final := errors.AsType[*once.FinalError](err); {
	case o != observe.Failed:
		return o
	case final:
		return observe.Declined
	case hasTxCode(err, codeTxWriteConflict):
		return observe.Conflict
	case hasTxLabel(err, labelTransient):
		return observe.Unavailable
	}
	return o
}

// transactor returns a Transactor for this collection's own use, which reports under its name.
func (c *Collection) transactor(opts TxOptions) (*Transactor, error) {
	t, err := NewTransactor(c.coll.Database().Client(), opts)
	if err == nil {
		t.watch = newScope(cmp.Or(opts.Telemetry, c.watch.Telemetry()), c.coll.Name())
	}
	return t, err
}

// wrote reports a conditional write. unmatched is its outcome if the condition failed.
func (c *Collection) wrote(ctx context.Context, operation string, calls int, matched bool, unmatched observe.Outcome, err error) {
	if err != nil || matched {
		c.watch.Wrote(ctx, operation, calls, err)
	} else {
		c.watch.WroteAs(ctx, operation, calls, unmatched)
	}
}

// Watch makes an optimistic update a [combine.Watched].
func (o *optimistic) Watch() *observe.Scope { return o.c.watch }
