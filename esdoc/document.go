package esdoc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"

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
		s, err = d.readOnce(ctx)
		return err == nil || errors.Is(err, turnlock.ErrRefused), err
	})
	if err != nil && !errors.Is(err, turnlock.ErrRefused) {
		return nil, failed(ctx, turnlock.ErrUnavailable, err)
	}
	return s, err
}

// keepVectors is for Elasticsearch 9.2 and later, whose reads leave out vector fields. Writing
// such a read back would erase them. Other servers refuse the parameter, and leave nothing out.
const keepVectors = "_source_exclude_vectors"

func (d document) readOnce(ctx context.Context) (*state, error) {
	var query string
	if !d.plainReads.Load() {
		query = "?" + keepVectors + "=false"
	}
	docs, err := d.client.GetWith(ctx, d.name, query, d.ref)
	if failure := esrest.Failure(err); query != "" && failure.Status == http.StatusBadRequest && strings.Contains(failure.Reason, keepVectors) {
		d.plainReads.Store(true)
		return d.readOnce(ctx)
	}
	if err != nil {
		return nil, err
	}
	if docs[0].Err != nil {
		return nil, docs[0].Err
	}
	return d.parse(docs[0])
}

// Confirm accepts the read. Only a write could prove it committed, and a refusal must not
// cost others their revisions.
func (document) Confirm(context.Context, *state) error { return nil }

// Write sends next until the cluster takes it up.
func (d document) Write(ctx context.Context, read, next *state, id combine.WriteID) error {
	if !read.exists() && !next.exists() {
		return nil
	}
	r := read.read
	r.written = next.data
	unsettled.Store(int64(id), nil)
	action := d.write(d.ref, next, int64(id))
	var last sent
	_ = d.persist(ctx, func(ctx context.Context) (bool, error) {
		last = d.send(ctx, d.name, "", action)[0]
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
		now, err := d.readOnce(ctx)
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
		touch := d.send(ctx, d.name, "", esrest.Action{Op: "index", Ref: d.ref, Body: d.source(now.data, now.book)}.At(at))[0]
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

// fate is what the last copy of a write came to.
type fate uint8

const (
	applied    fate = iota
	conflicted      // perhaps with an earlier copy, since the cluster resends internally
	turnedAway      // not applied, and worth another try
	refused         // not applied
	unknown
)

// sent is the result of one action.
type sent struct {
	esrest.Position
	fate fate
	// unanswered says that this copy, or one that the client sent before it, may be applied.
	unanswered bool
	err        error
}

// send makes one bulk request.
func (x *Index) send(ctx context.Context, index, query string, actions ...esrest.Action) []sent {
	// The vendors' clients resend without telling.
	var dials, sends atomic.Int32
	trace := &httptrace.ClientTrace{GetConn: func(string) { dials.Add(1) }, GotConn: func(httptrace.GotConnInfo) { sends.Add(1) }}
	outcomes, err := x.client.Bulk(httptrace.WithClientTrace(ctx, trace), index, query, actions...)
	results := make([]sent, len(actions))
	for i := range results {
		r := &results[i]
		if r.err = err; err == nil {
			if r.Position = outcomes[i].Position; outcomes[i].Err != nil {
				r.err = x.explain(outcomes[i].Err)
			}
		}
		switch failure := esrest.Failure(r.err); {
		case r.err == nil:
		case err == nil && failure.Status == http.StatusConflict:
			r.fate = conflicted
		case failure.Busy(), dials.Load() > 0 && sends.Load() == 0:
			r.fate = turnedAway
		case errors.Is(r.err, turnlock.ErrRefused):
			r.fate = refused
		default:
			r.fate = unknown
		}
		r.unanswered = r.fate == unknown || sends.Load() > 1
	}
	return results
}
