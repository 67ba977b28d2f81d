package esdoc

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/esrest"
)

// keepVectors is for Elasticsearch 9.2 and later, whose reads leave out vector fields. Writing
// such a read back would erase them. Other servers refuse the parameter, and leave nothing out.
const keepVectors = "_source_exclude_vectors"

// fetched is the result of one read.
type fetched struct {
	esrest.Doc
	err error
}

// fetch reads whole documents in one request.
func (x *Index) fetch(ctx context.Context, refs ...esrest.Ref) []fetched {
	var query string
	if !x.plainReads.Load() {
		query = "?" + keepVectors + "=false"
	}
	docs, err := x.client.GetWith(ctx, x.name, query, refs...)
	if failure := esrest.Failure(err); query != "" && failure.Status == http.StatusBadRequest && strings.Contains(failure.Reason, keepVectors) {
		x.plainReads.Store(true)
		return x.fetch(ctx, refs...)
	}
	results := make([]fetched, len(refs))
	for i := range results {
		if results[i].err = err; err == nil {
			if results[i].Doc = docs[i]; docs[i].Err != nil {
				results[i].err = docs[i].Err
			}
		}
	}
	return results
}

func (x *Index) readOne(ctx context.Context, ref esrest.Ref) (*state, error) {
	doc, err := x.reads.do(ctx, x.timeout, ref, x.fetch)
	if err != nil {
		return nil, ctx.Err() // a read has no outcome to be unsure of
	}
	if doc.err != nil {
		return nil, doc.err
	}
	return x.parse(doc.Doc)
}

func (x *Index) sendOne(ctx context.Context, action esrest.Action) sent {
	send := func(ctx context.Context, actions ...esrest.Action) []sent { return x.send(ctx, x.name, "", actions...) }
	if len(action.Body) > shareBytes {
		return send(ctx, action)[0]
	}
	result, err := x.writes.do(ctx, x.timeout, action, send)
	switch {
	case errors.Is(err, turnlock.ErrUnknownOutcome):
		return sent{fate: unknown, unanswered: true, err: ctx.Err()}
	case err != nil:
		return sent{fate: turnedAway, err: err}
	}
	return result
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
