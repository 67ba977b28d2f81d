package esdoc

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/combine"
	"github.com/turnlock/turnlock/internal/esrest"
)

// document is a [combine.Document].
type document struct {
	*Index
	ref esrest.Ref
}

// Read returns the document's state.
func (d document) Read(ctx context.Context) (s *state, err error) {
	err = d.persist(ctx, func(ctx context.Context) (bool, error) {
		s, err = d.readOne(ctx, d.ref)
		return err == nil || errors.Is(err, turnlock.ErrRefused), err
	})
	if err != nil && !errors.Is(err, turnlock.ErrRefused) {
		return nil, failed(ctx, turnlock.ErrUnavailable, err)
	}
	return s, err
}

// Confirm accepts the read. Only a write could prove it committed, and a refusal must not
// cost others their revisions.
func (document) Confirm(context.Context, *state) error { return nil }

// Write sends next until the cluster takes it up.
func (d document) Write(ctx context.Context, read, next *state, id combine.WriteID) error {
	r := read.read
	r.written = next.data
	unsettled.Store(int64(id), nil)
	action := d.write(d.ref, next, int64(id))
	var last sent
	_ = d.persist(ctx, func(ctx context.Context) (bool, error) {
		last = d.sendOne(ctx, action)
		r.unanswered = r.unanswered || last.unanswered
		return last.fate != turnedAway || r.unanswered, nil
	})
	if last.fate == applied || last.fate != conflicted && !r.unanswered {
		unsettled.Delete(int64(id))
	} else { // Trace may follow. The context ends with the attempt, or with its only call.
		context.AfterFunc(ctx, func() { unsettled.Delete(int64(id)) })
	}
	switch {
	case last.fate == applied:
		r.latest = last.Position
		return nil
	case last.fate == conflicted:
		return combine.ErrDoubtfulConflict
	case r.unanswered:
		return failed(ctx, turnlock.ErrUnknownOutcome, last.err)
	case last.fate == turnedAway:
		return failed(ctx, turnlock.ErrUnavailable, last.err)
	}
	return last.err
}

// Trace looks for a write in the document's log.
func (d document) Trace(ctx context.Context, read *state, id combine.WriteID) error {
	defer unsettled.Delete(int64(id))
	r := read.read
	err := d.persist(ctx, func(ctx context.Context) (bool, error) {
		now, err := d.readOne(ctx, d.ref)
		if err != nil {
			return errors.Is(err, turnlock.ErrRefused), err
		}
		at, verdict := now.read.base, judge(read, now, int64(id))
		lagging := now.exists() && read.exists() && at.SeqNo <= r.base.SeqNo
		if !lagging && verdict != nil && (!r.unanswered || errors.Is(verdict, turnlock.ErrUnknownOutcome)) {
			return true, verdict
		}
		// A read may come from a replica that lags, or show a write that a failover then undoes.
		// A write on top of it proves that it was the latest, and commits it.
		touch := d.sendOne(ctx, esrest.Action{Op: "index", Ref: d.ref, Body: d.source(now.data, now.book)}.At(at))
		if touch.fate != applied {
			return touch.fate == refused, touch.err
		}
		if r.latest = (esrest.Position{}); bytes.Equal(canonical(r.written), now.data) {
			r.latest = touch.Position
		}
		return true, verdict
	})
	if err == nil || errors.Is(err, turnlock.ErrConflict) || errors.Is(err, turnlock.ErrUnknownOutcome) {
		return err
	}
	return failed(ctx, turnlock.ErrUnknownOutcome, err)
}

// judge says, from a later state, whether the write with this id that followed read was applied.
func judge(read, now *state, id int64) error {
	var why string
	switch unanswered := read.read.unanswered; {
	case now.book.has(id):
		return nil
	case unanswered && (!now.exists() || read.exists() && now.book.Born != read.book.Born):
		why = "the answer was lost, and the document has since been deleted or replaced"
	case now.exists() && now.book.Floor > read.read.base.Version, unanswered && now.book.Format == 0:
		why = "the document no longer shows whether the write was applied; other writers must keep its bookkeeping field"
	default:
		return turnlock.ErrConflict
	}
	return fmt.Errorf("%w: %s", turnlock.ErrUnknownOutcome, why)
}
