package mongodoc

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// AddToSet appends member to the array at a dotted path, unless it is there. The result
// is Changed for the one call that added it. A missing or null field counts as empty.
// [OpID] and [Fenced] apply.
func (c *Collection) AddToSet(ctx context.Context, id any, field string, member any, opts ...Option) (Result, error) {
	r, err := c.request(id, withOpID, opts)
	if err != nil {
		return Result{}, err
	}
	value, err := c.comparand("member", member)
	if err != nil {
		return Result{}, err
	}
	call := setCall{value, keyOf(value)}
	g := &guarded[setCall]{call: call, op: r.operation(0, "member", field, call.key)}
	if _, err := guard(ctx, c, "add_to_set", &c.sets, setRule{}, r, field, g); err != nil {
		return Result{}, err
	}
	return Result{g.changed, g.replayed}, nil
}

type setCall struct {
	member bson.RawValue
	key    string
}

type setRule struct{ wholeField[setCall] }

func (rule setRule) Guess(field string, _ []*guarded[setCall]) model[setCall] {
	m, _ := rule.Load(field, sealed(bson.TypeArray, nil))
	return m
}

func (setRule) Load(field string, value bson.RawValue) (model[setCall], error) {
	if !unset(value) && value.Type != bson.TypeArray {
		return nil, wrongType(field, value, "an array")
	}
	m := &setModel{field: field, exists: !unset(value), stored: map[string]bool{}, asked: map[string]bool{}}
	for _, member := range elementsOf(value) {
		m.stored[keyOf(member)] = true
	}
	return m, nil
}

type setModel struct {
	field         string
	exists        bool
	stored, asked map[string]bool
	found, added  []bson.RawValue
}

func (m *setModel) Apply(call *setCall) (bool, error) {
	if m.asked[call.key] {
		return false, nil
	}
	if m.asked[call.key] = true; m.stored[call.key] {
		m.found = append(m.found, call.member)
		return false, nil
	}
	m.added = append(m.added, call.member)
	return true, nil
}

func (*setModel) Report(*setCall) {}

func (m *setModel) Write() (condition, update bson.D) {
	if !m.exists {
		return bson.D{still(m.field, bson.RawValue{})}, doc("$set", doc(m.field, m.added))
	}
	members := bson.D{{Key: "$type", Value: "array"}, {Key: "$nin", Value: m.added}}
	if len(m.found) > 0 {
		members = append(members, bson.E{Key: "$all", Value: m.found})
	}
	return doc(m.field, members), doc("$push", doc(m.field, doc("$each", m.added)))
}
