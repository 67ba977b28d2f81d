package once

import (
	"fmt"
	"time"
)

// Request turns a request's outcome into a record and back, with no store. It is for code
// that keeps the record in the same transaction as the effect, as mongodoc.Once does.
type Request[T any] struct {
	name   string
	record record
}

// NewRequest checks a scope, a key and the type of the result, as [Do] does.
func NewRequest[T any](scope, key string, payload []byte) (Request[T], error) {
	name, err := storeName(scope, key)
	if err == nil {
		err = checkStorable[T]()
	}
	if err != nil {
		return Request[T]{}, err
	}
	return Request[T]{name, record{fingerprint: fingerprintOf(name, payload), attempt: 1, started: time.Now()}}, nil
}

// Name identifies the scope and the key. Compare it byte for byte.
func (q *Request[T]) Name() string { return q.name }

// Record returns the record of a value or, if failure is not nil, of a [Final] error. The
// result is what the first caller gets.
func (q *Request[T]) Record(value T, failure error) ([]byte, Result[T]) {
	if failure != nil {
		return q.record.encode(kindFailed, encodeFailure(failure)), Result[T]{}
	}
	body, err := encodeResult(value)
	if err != nil {
		return q.record.encode(kindDropped, []byte(clip(err.Error()))), Result[T]{Value: value}
	}
	return q.record.encode(kindResult, body), Result[T]{Value: value, Stored: true}
}

// Replay returns what a duplicate gets from a record. The result may share its memory.
func (q *Request[T]) Replay(data []byte) (Result[T], error) { return q.replay(data, false) }

// replay answers from a record that is finished, or belongs to another payload. held says
// that its writer has the lease.
func (q *Request[T]) replay(data []byte, held bool) (Result[T], error) {
	r, err := decodeRecord(data)
	if err != nil {
		return Result[T]{}, named(q.name, err)
	}
	if r.fingerprint != q.record.fingerprint {
		return Result[T]{}, named(q.name, &MismatchError{State: r.state(held)})
	}
	switch r.kind {
	case kindFailed:
		return Result[T]{Replayed: true}, decodeFailure(r.body)
	case kindDropped:
		return Result[T]{Replayed: true}, named(q.name, fmt.Errorf("%w: %s", ErrNoResult, r.body))
	case kindResult:
		value, err := decodeResult[T](r.body)
		if err != nil {
			return Result[T]{Replayed: true}, named(q.name, fmt.Errorf("%w: it is not a %T: %w", ErrNoResult, value, err))
		}
		return Result[T]{Value: value, Replayed: true, Stored: true}, nil
	default:
		return Result[T]{}, named(q.name, errDamaged)
	}
}
