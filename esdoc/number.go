package esdoc

import (
	"context"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/bounds"
)

// BoundError says why a take or an add was refused. It is the same type as mongodoc's.
type BoundError = bounds.Error

// What a [BoundError] matches: the first for a take, the second for an add.
var (
	ErrInsufficient = bounds.ErrInsufficient
	ErrOverLimit    = bounds.ErrOverLimit
)

// Floor is the least that [Index.Take] may leave. The default is zero.
func Floor(n int64) Option { return func(r *request) { r.floor, r.given = n, r.given|withFloor } }

// Ceiling is the most that [Index.Add] may reach. By default only an overflow is refused.
func Ceiling(n int64) Option { return func(r *request) { r.ceiling, r.given = n, r.given|withCeiling } }

// Take subtracts a positive amount from the whole number at a dotted path, and returns what
// is left. If that would be below the [Floor], it fails with a [*BoundError]. A missing field
// counts as zero, and a missing document is [turnlock.ErrNotFound].
func (x *Index) Take(ctx context.Context, id, field string, amount int64, opts ...Option) (int64, error) {
	return x.count(ctx, "take", id, field, withFloor, opts, func(r *request) (bounds.Step, error) { return bounds.Take(amount, r.floor) })
}

// Add is like [Index.Take], upwards and as far as the [Ceiling].
func (x *Index) Add(ctx context.Context, id, field string, amount int64, opts ...Option) (int64, error) {
	return x.count(ctx, "add", id, field, withCeiling, opts, func(r *request) (bounds.Step, error) { return bounds.Add(amount, r.ceiling) })
}

func (x *Index) count(ctx context.Context, operation, id, field string, limit options, opts []Option, stepOf func(*request) (bounds.Step, error)) (int64, error) {
	r, err := newRequest(id, withFence|limit, opts)
	if err != nil {
		return 0, x.named(id, err)
	}
	step, err := stepOf(r)
	path := strings.Split(field, ".")
	if path[0] == x.field || slices.ContainsFunc(path, func(name string) bool { return name == "" || strings.TrimSpace(name) != name }) {
		err = invalid("%q is not the path of a field of the caller's", field)
	}
	if err != nil {
		return 0, x.named(id, err)
	}
	var result int64
	_, _, err = x.change(ctx, operation, r, func(s *state) (*state, error) {
		if !s.exists() {
			return nil, x.named(id, turnlock.ErrNotFound)
		}
		data, err := replaceAt(s.data, path, func(old json.RawMessage) (json.RawMessage, error) {
			n, err := wholeNumber(field, old)
			if err == nil {
				result, err = step.Apply(field, n)
			}
			return strconv.AppendInt(nil, result, 10), err
		})
		return s.with(data), x.named(id, err)
	})
	if err != nil {
		return 0, err
	}
	return result, nil
}

func absent(value json.RawMessage) bool { return value == nil || string(value) == "null" }

// replaceAt changes the value at a path. To the servers {"a.b": 1} and {"a": {"b": 1}} are the same field.
func replaceAt(value json.RawMessage, path []string, change func(json.RawMessage) (json.RawMessage, error)) (json.RawMessage, error) {
	if len(path) == 0 {
		return change(value)
	}
	fields := fieldsOf(value)
	if absent(value) {
		fields = object{}
	} else if fields == nil {
		return nil, invalid("the field before %q is not an object", path[0])
	}
	n := len(path)
	for n > 1 && fields[strings.Join(path[:n], ".")] == nil {
		n--
	}
	name := strings.Join(path[:n], ".")
	var err error
	if fields[name], err = replaceAt(fields[name], path[n:], change); err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

func wholeNumber(field string, value json.RawMessage) (int64, error) {
	if absent(value) {
		return 0, nil
	}
	if n, err := strconv.ParseInt(string(value), 10, 64); err == nil {
		return n, nil
	}
	if f, err := strconv.ParseFloat(string(value), 64); err == nil && f == math.Trunc(f) && math.Abs(f) < 1<<53 {
		return int64(f), nil
	}
	return 0, invalid("%q holds %.40s, which is not a whole number", field, []byte(value))
}
