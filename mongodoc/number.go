package mongodoc

import (
	"context"
	"fmt"
	"math"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/bounds"
)

// The reasons in a [BoundError]. Package esdoc has the same values.
var (
	// ErrInsufficient says that a take would have gone below its floor.
	ErrInsufficient = bounds.ErrInsufficient
	// ErrOverLimit says that an add would have gone above its ceiling, or overflowed.
	ErrOverLimit = bounds.ErrOverLimit
)

// BoundError is a refused take or add. It has the Field, the Value that it held, the Delta
// that was asked for and the Limit that was in the way.
type BoundError = bounds.Error

// Take subtracts a positive amount from the whole number at a dotted path, unless that
// would leave less than 0 or the [Floor]; it then fails with [ErrInsufficient]. A missing
// field counts as 0. [OpID], [Returning] and [Fenced] apply.
func (c *Collection) Take(ctx context.Context, id any, field string, amount int64, opts ...Option) (Result, error) {
	r, err := c.request(id, withOpID|withReturning|withFloor, opts)
	if err != nil {
		return Result{}, err
	}
	step, err := bounds.Take(amount, r.floor)
	if err != nil {
		return Result{}, c.named(r.id, err)
	}
	return c.step(ctx, r, field, step)
}

// Add is the reverse of [Collection.Take]. Past the [Ceiling] it fails with [ErrOverLimit].
func (c *Collection) Add(ctx context.Context, id any, field string, amount int64, opts ...Option) (Result, error) {
	r, err := c.request(id, withOpID|withReturning|withCeiling, opts)
	if err != nil {
		return Result{}, err
	}
	step, err := bounds.Add(amount, r.ceiling)
	if err != nil {
		return Result{}, c.named(r.id, err)
	}
	return c.step(ctx, r, field, step)
}

// step runs a take or an add.
func (c *Collection) step(ctx context.Context, r *request, field string, step bounds.Step) (Result, error) {
	kind := "add"
	if step.Delta < 0 {
		kind = "take"
	}
	g := &guarded[numberCall]{call: numberCall{step: step}, op: r.operation(max(step.Delta, -step.Delta), kind, field), counts: r.returning != nil}
	if _, err := guard(ctx, c, kind, &c.numbers, numberRule{}, r, field, g); err != nil {
		return Result{}, err
	}
	if g.counts {
		*r.returning = g.call.value
	}
	return Result{g.changed, g.replayed}, nil
}

type numberCall struct {
	step  bounds.Step
	value int64
}

type numberRule struct{ wholeField[numberCall] }

func (numberRule) Guess(field string, calls []*guarded[numberCall]) model[numberCall] {
	var likely guesser
	for _, g := range calls {
		likely.admit(g.call.step)
	}
	return likely.number(field)
}

func (numberRule) Load(field string, value bson.RawValue) (model[numberCall], error) {
	return loadNumber(field, value)
}

// guesser finds a number from which a run of steps all succeed, if there is one.
type guesser struct {
	offset int64
	// least is set by takes, and most by adds.
	least, most       int64
	hasLeast, hasMost bool
}

func (g *guesser) admit(step bounds.Step) {
	g.offset, _ = bounds.Sum(g.offset, step.Delta)
	edge, _ := bounds.Sum(step.Limit, -g.offset)
	if step.Delta < 0 && (!g.hasLeast || edge > g.least) {
		g.least, g.hasLeast = edge, true
	} else if step.Delta > 0 && (!g.hasMost || edge < g.most) {
		g.most, g.hasMost = edge, true
	}
}

func (g *guesser) number(path string) *number {
	start := g.most
	if g.hasLeast {
		start = g.least
	}
	n, _ := loadNumber(path, int64Value(start))
	return n
}

// number is the model of a whole number.
type number struct {
	path         string
	stored       bson.RawValue
	start, value int64
	// The steps so far fare the same from any start up to this much lower or higher.
	lower, higher uint64
}

func loadNumber(path string, stored bson.RawValue) (*number, error) {
	start, ok := wholeNumber(stored)
	if !ok {
		return nil, wrongType(path, stored, "a whole number")
	}
	return &number{path, stored, start, start, gap(math.MinInt64, start), gap(start, math.MaxInt64)}, nil
}

func wrongType(path string, stored bson.RawValue, want string) error {
	return fmt.Errorf("%w: %q holds a value of the type %s that is not %s", turnlock.ErrInvalid, path, stored.Type, want)
}

// gap returns how far b is above a, or 0.
func gap(a, b int64) uint64 {
	if b < a {
		return 0
	}
	return uint64(b) - uint64(a)
}

func (n *number) Apply(call *numberCall) (bool, error) {
	err := n.move(call.step)
	return err == nil, err
}

func (n *number) move(step bounds.Step) error {
	next, err := step.Apply(n.path, n.value)
	// edge is the last value from which the step succeeds.
	edge, _ := bounds.Sum(step.Limit, -step.Delta)
	switch take := step.Delta < 0; {
	case take && err == nil:
		n.lower = min(n.lower, gap(edge, n.value))
	case take:
		n.higher = min(n.higher, max(gap(n.value, edge), 1)-1)
	case err == nil:
		n.higher = min(n.higher, gap(n.value, edge))
	default:
		n.lower = min(n.lower, max(gap(edge, n.value), 1)-1)
	}
	n.value = next
	return err
}

func (n *number) Report(call *numberCall) { call.value = n.value }

func (n *number) Write() (condition, update bson.D) {
	delta := n.value - n.start
	integer := n.stored.Type == bson.TypeInt32 || n.stored.Type == bson.TypeInt64
	if !integer || (delta < 0) != (n.value < n.start) { // $inc would round, fail or overflow
		return bson.D{still(n.path, n.stored)}, doc("$set", doc(n.path, numberLike(n.stored, n.value)))
	}
	within := doc("$type", integerTypes)
	if least := int64(uint64(n.start) - n.lower); least > math.MinInt64 {
		within = append(within, bson.E{Key: "$gte", Value: least})
	}
	if most := int64(uint64(n.start) + n.higher); most < math.MaxInt64 {
		within = append(within, bson.E{Key: "$lte", Value: most})
	}
	return doc(n.path, within), doc("$inc", doc(n.path, smallest(delta)))
}

var integerTypes = bson.A{int32(bson.TypeInt32), int32(bson.TypeInt64)}
