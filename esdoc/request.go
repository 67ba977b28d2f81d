package esdoc

import (
	"context"
	"errors"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/internal/fencing"
	"github.com/turnlock/turnlock/internal/observe"
)

// MaxID is the longest id that the servers take, in bytes.
const MaxID = 512

// Option adjusts one call. A call refuses an option that doesn't apply to it.
type Option func(*request)

type options uint8

const (
	withFence options = 1 << iota
	withFloor
	withCeiling
)

type request struct {
	esrest.Ref
	given          options
	lease          *turnlock.Lease
	floor, ceiling int64
}

// Routing names the document's shard, for an index that routes by something other than the id.
func Routing(value string) Option { return func(r *request) { r.Routing = value } }

// Fenced makes a call under a write lease from any store. The call stamps the lease's
// token on the document, and fails with [turnlock.ErrLost] if the lease has ended or a
// later holder of the same lock has stamped it. A holder that was paused thus can't
// overwrite its successor. A stamp is a write, so it gives the document a new revision.
//
// Fence your reads too. Calls that aren't fenced, or are fenced by another lock, are not
// held off, and stamps go with a deleted document. Events can't be fenced.
func Fenced(lease *turnlock.Lease) Option {
	return func(r *request) { r.lease, r.given = lease, r.given|withFence }
}

// FencedError is a [turnlock.ErrLost] that the document proved: a later holder has been there.
type FencedError = fencing.Error

func newRequest(id string, allowed options, opts []Option) (*request, error) {
	r := &request{Ref: esrest.Ref{ID: id}, ceiling: math.MaxInt64}
	for _, opt := range opts {
		if opt != nil {
			opt(r)
		}
	}
	switch extra := r.given &^ allowed; {
	case extra&withFence != 0:
		return nil, invalid("an event can't be fenced")
	case extra&withFloor != 0:
		return nil, invalid("Floor applies only to Take")
	case extra&withCeiling != 0:
		return nil, invalid("Ceiling applies only to Add")
	case r.given&withFence != 0:
		return r, errors.Join(checkRef(r.Ref), fencing.Usable(r.lease))
	}
	return r, checkRef(r.Ref)
}

func checkRef(ref esrest.Ref) error {
	switch {
	case ref.ID == "" || len(ref.ID) > MaxID:
		return invalid("the id has %d bytes, and must have 1 to %d", len(ref.ID), MaxID)
	case !utf8.ValidString(ref.ID) || !utf8.ValidString(ref.Routing):
		return invalid("the id and the routing must be UTF-8")
	}
	return nil
}

// keyOf differs for any two documents.
func keyOf(ref esrest.Ref) string { return strconv.Itoa(len(ref.ID)) + ":" + ref.ID + ref.Routing }

// An edit returns the state that follows s, which may be s. It runs once for each attempt.
type edit func(s *state) (*state, error)

// change commits an edit, and returns the state after it and that state's revision.
// operation names the call for telemetry.
func (x *Index) change(ctx context.Context, operation string, r *request, e edit) (*state, Revision, error) {
	ctx, report := x.watch.Start(ctx, observe.Document, operation, r.ID)
	defer report.End()
	key := keyOf(r.Ref)
	if r.lease != nil {
		key = "fenced " + strconv.FormatInt(r.lease.Token(), 10) + " " + key
	}
	var refusal error
	ctx, cancel := context.WithCancel(ctx) // see document.Write
	defer cancel()
	out, err := x.updater.Update(ctx, key, document{x, r.Ref}, func(s *state) (*state, bool, error) {
		if err := r.admit(s); err != nil {
			return nil, false, err
		}
		next, err := e(s)
		if refusal = err; err != nil {
			next = s // the caller has read the document, so it is stamped all the same
		}
		next = r.stamp(next)
		return next, next != s, nil
	})
	switch {
	case err != nil:
		return nil, "", report.Result(x.named(r.ID, err))
	case refusal != nil:
		return nil, "", report.Refusal(refusal)
	}
	report.Set(observe.OK)
	if !out.Last {
		return out.State, superseded, nil
	}
	return out.State, out.State.revisionAt(out.State.read.latest), nil
}

func (r *request) admit(s *state) error {
	if r.lease == nil {
		return nil
	}
	if err := fencing.Check(r.lease, s.book.stamped(r.lease.Key())); err != nil {
		return err
	}
	return fencing.Usable(r.lease)
}

func (r *request) stamp(s *state) *state {
	if r.lease == nil || !s.exists() || s.book.stamped(r.lease.Key()) == r.lease.Token() {
		return s
	}
	next := s.with(s.data)
	next.book = s.book.stamp(r.lease.Key(), r.lease.Token())
	return next
}
