package mongodoc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// ErrWrongState says that a document is in a state from which a [Move] is not allowed.
var ErrWrongState = errors.New("wrong state")

// StateError is an [ErrWrongState] with the state that the document is in.
type StateError[S any] struct {
	// Field is the dotted path of the state.
	Field string
	// State is what the document has, and To what the move asked for.
	State, To S
}

// Error names the field and both states.
func (e *StateError[S]) Error() string {
	return fmt.Sprintf("%v: %q is %#v, and can't go from there to %#v", ErrWrongState, e.Field, e.State, e.To)
}

// Unwrap returns [ErrWrongState].
func (e *StateError[S]) Unwrap() error { return ErrWrongState }

// Move is an allowed change of state. S is a type of strings, numbers or booleans.
type Move[S any] struct {
	// Field is the dotted path of the state. If it is missing, the state is the zero S.
	Field string
	// From has the states from which the move is allowed.
	From []S
	// To is the new state.
	To S
	// Set has other fields to set in the same write, only if the state changes.
	Set bson.M
}

// Result says what a guarded update did.
type Result struct {
	// Changed is false if the document was already as asked. It is true for a replay.
	Changed bool
	// Replayed says that an earlier call with the same [OpID] made the change.
	Replayed bool
}

// Transition moves a document to another state. If it is already there, the result is not
// Changed and nothing is written. In any other state outside From, it fails with a
// [*StateError]. [OpID] and [Fenced] apply.
func Transition[S any](ctx context.Context, c *Collection, id any, move Move[S], opts ...Option) (Result, error) {
	r, err := c.request(id, withOpID, opts)
	if err != nil {
		return Result{}, err
	}
	call, err := stateCallOf(c, move)
	if err != nil {
		return Result{}, err
	}
	g := &guarded[stateCall]{call: call, op: r.operation(0, "move", move.Field, keyOf(call.to))}
	decided, err := guard(ctx, c, "transition", &c.states, stateRule{}, r, move.Field, g)
	if decided && err != nil {
		refusal := &StateError[S]{Field: move.Field, To: move.To}
		if state := g.call.state; !unset(state) {
			var found map[string]S
			if c.codec.unmarshal(withField(nil, "state", state), &found) != nil {
				return Result{}, c.named(r.id, wrongType(move.Field, state, fmt.Sprintf("a %T", move.To)))
			}
			refusal.State = found["state"]
		}
		err = c.named(r.id, refusal)
	}
	if err != nil {
		return Result{}, err
	}
	return Result{g.changed, g.replayed}, nil
}

type stateCall struct {
	from     []bson.RawValue
	to, zero bson.RawValue
	set      bson.D
	state    bson.RawValue
}

func stateCallOf[S any](c *Collection, move Move[S]) (call stateCall, err error) {
	if call.to, err = c.comparand("state", move.To); err != nil {
		return call, err
	}
	if call.zero, err = c.codec.value(*new(S)); err != nil {
		call.zero = bson.RawValue{Type: bson.TypeNull} // an enumeration may have no zero
	}
	for _, state := range move.From {
		from, err := c.comparand("state", state)
		if err != nil {
			return call, err
		}
		if !sameValue(from, call.to) {
			call.from = append(call.from, from)
		}
	}
	if len(call.from) == 0 {
		return call, invalid("Move.From has no state other than Move.To")
	}
	for path, v := range move.Set {
		if err := c.checkPath(path); err != nil {
			return call, err
		}
		if strings.HasPrefix(path+".", move.Field+".") || strings.HasPrefix(move.Field, path+".") {
			return call, invalid("Move.Set has %q, which overlaps the state", path)
		}
		value, err := c.codec.value(v)
		if err != nil {
			return call, err
		}
		call.set = append(call.set, bson.E{Key: path, Value: value})
	}
	return call, nil
}

// comparand encodes a value that a filter can only take for itself.
func (c *Collection) comparand(what string, v any) (bson.RawValue, error) {
	value, err := c.exact(v)
	if err != nil {
		return value, err
	}
	switch value.Type {
	case bson.TypeArray, bson.TypeRegex, bson.TypeNull, bson.TypeUndefined:
		return value, invalid("a %s can't be of the type %s", what, value.Type)
	}
	for name := range elementsOf(value) {
		if strings.HasPrefix(name, "$") {
			return value, invalid("a %s can't have the field %q", what, name)
		}
	}
	return value, nil
}

func sameValue(a, b bson.RawValue) bool { return canonical(a).Equal(canonical(b)) }

type stateRule struct{ wholeField[stateCall] }

func (stateRule) Guess(field string, calls []*guarded[stateCall]) model[stateCall] {
	from := calls[0].call.from[0]
	return &stateModel{field: field, stored: from, state: from}
}

func (stateRule) Load(field string, value bson.RawValue) (model[stateCall], error) {
	if value.Type == bson.TypeArray {
		return nil, wrongType(field, value, "a state")
	}
	return &stateModel{field: field, stored: value, state: value}, nil
}

type stateModel struct {
	field         string
	stored, state bson.RawValue
	played        int
	// starts is set if the first call moved. The rest then fare the same from any of them.
	starts []bson.RawValue
	set    map[string]any
}

func (m *stateModel) Apply(call *stateCall) (bool, error) {
	state := m.state
	if m.played++; unset(state) {
		state = call.zero
	}
	if sameValue(state, call.to) {
		return false, nil
	}
	if !slices.ContainsFunc(call.from, func(from bson.RawValue) bool { return sameValue(from, state) }) {
		return false, ErrWrongState
	}
	if m.played == 1 && !unset(m.state) {
		m.starts = call.from
	}
	if m.set == nil {
		m.set = map[string]any{}
	}
	for _, e := range call.set {
		m.set[e.Key] = e.Value
	}
	m.state, m.set[m.field] = call.to, call.to
	return true, nil
}

func (m *stateModel) Report(call *stateCall) { call.state = m.state }

func (m *stateModel) Write() (condition, update bson.D) {
	for path, value := range m.set {
		update = withOperator(update, "$set", bson.E{Key: path, Value: value})
	}
	if m.starts == nil {
		return bson.D{still(m.field, m.stored)}, update
	}
	return doc(m.field, bson.D{{Key: "$in", Value: m.starts}, notArray}), update
}
