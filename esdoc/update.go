package esdoc

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"github.com/turnlock/turnlock"
)

// Get returns a document and its revision, or [turnlock.ErrNotFound]. It sees every write
// that has been acknowledged, with no refresh.
func Get[T any](ctx context.Context, x *Index, id string, opts ...Option) (value T, at Revision, err error) {
	r, err := newRequest(id, withFence, opts)
	if err != nil {
		return value, "", x.named(id, err)
	}
	var s *state
	if r.lease != nil {
		if s, at, err = x.change(ctx, "get", r, func(s *state) (*state, error) { return s, nil }); err != nil {
			return value, "", err
		}
	} else {
		if s, err = (document{x, r.Ref}).Read(ctx); err != nil {
			return value, "", x.named(id, err)
		}
		at = s.revisionAt(s.read.base)
	}
	if value, err = decode[T](s); err != nil {
		return value, "", x.named(id, err)
	}
	return value, at, nil
}

// Create stores a new document, and fails with a [*ConflictError] if the id is taken.
func Create[T any](ctx context.Context, x *Index, id string, value T, opts ...Option) (Revision, error) {
	r, err := newRequest(id, withFence, opts)
	if err != nil {
		return "", x.named(id, err)
	}
	data, err := x.encode(&value)
	if err != nil {
		return "", x.named(id, err)
	}
	_, at, err := x.change(ctx, "create", r, func(s *state) (*state, error) {
		if s.exists() {
			return nil, x.named(id, &ConflictError{})
		}
		return s.with(data), nil
	})
	return at, err
}

// Update calls fn on a private copy of a document and stores the result, unless fn returns
// an error, which Update then returns. After a conflict it backs off and calls fn again, until
// ctx ends, so fn must have no other effect. The change is applied at most once. Stored fields
// that T doesn't have are kept, and nothing is written if nothing changed.
//
// It returns the document as fn left it. If a later call shared the write and changed the
// document further, the revision is one that matches nothing.
func Update[T any](ctx context.Context, x *Index, id string, fn func(*T) error, opts ...Option) (T, Revision, error) {
	var none, result T
	r, err := newRequest(id, withFence, opts)
	if err == nil && fn == nil {
		err = invalid("the function is nil")
	}
	if err != nil {
		return none, "", x.named(id, err)
	}
	_, at, err := x.change(ctx, "update", r, func(s *state) (*state, error) {
		value, before, err := view[T](x, s)
		if err != nil {
			return nil, x.named(id, err)
		}
		if err := fn(&value); err != nil {
			return nil, err
		}
		result = value
		next, err := x.revise(s, before, &value)
		return next, x.named(id, err)
	})
	if err != nil {
		return none, "", err
	}
	return result, at, nil
}

// Replace stores value if the document is still at the given revision, and returns the new
// one. Otherwise it fails with a [*ConflictError], or with [turnlock.ErrNotFound]: it never
// creates a document. Stored fields that T doesn't have are kept.
func Replace[T any](ctx context.Context, x *Index, id string, at Revision, value T, opts ...Option) (Revision, error) {
	return x.changeAt(ctx, "replace", id, at, opts, func(s *state) (*state, error) {
		_, before, err := view[T](x, s)
		if err != nil {
			return nil, err
		}
		next, err := x.revise(s, before, &value)
		if err != nil {
			return nil, err
		}
		return s.with(next.data), nil // even if it is the same: of two writers at one revision, one wins
	})
}

// Delete removes a document if it is still at the given revision. It fails as [Replace] does.
// For a document that events keep up to date, use [Index.DeleteIfNewer].
func (x *Index) Delete(ctx context.Context, id string, at Revision, opts ...Option) error {
	_, err := x.changeAt(ctx, "delete", id, at, opts, func(s *state) (*state, error) { return s.with(nil), nil })
	return err
}

func (x *Index) changeAt(ctx context.Context, operation, id string, at Revision, opts []Option, e edit) (Revision, error) {
	r, err := newRequest(id, withFence, opts)
	if err == nil {
		at, err = at.parse()
	}
	if err != nil {
		return "", x.named(id, err)
	}
	_, now, err := x.change(ctx, operation, r, func(s *state) (*state, error) {
		if err := s.requireAt(at); err != nil {
			return nil, x.named(id, err)
		}
		next, err := e(s)
		return next, x.named(id, err)
	})
	return now, err
}

// decode reads numbers in untyped places as json.Number, since a float64 would round them.
func decode[T any](s *state) (value T, err error) {
	if !s.exists() {
		return value, turnlock.ErrNotFound
	}
	in := json.NewDecoder(bytes.NewReader(s.data))
	in.UseNumber()
	if err := in.Decode(&value); err != nil {
		return value, fmt.Errorf("%w: the document doesn't fit a %T: %w", turnlock.ErrInvalid, value, err)
	}
	return value, nil
}

// view returns a document as a T, and the part of it that a T holds.
func view[T any](x *Index, s *state) (value T, known []byte, err error) {
	if value, err = decode[T](s); err == nil {
		known, err = x.encode(&value)
	}
	return value, known, err
}

// revise returns s with the difference between before and value.
func (x *Index) revise(s *state, before []byte, value any) (*state, error) {
	after, err := x.encode(value)
	if err != nil || bytes.Equal(before, after) {
		return s, err
	}
	data, err := merge("", s.data, before, after)
	return s.with(data), err
}
