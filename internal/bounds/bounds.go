// Package bounds has the arithmetic and the refusals of guarded takes and adds, which
// mongodoc and esdoc both expose.
package bounds

import (
	"errors"
	"fmt"
	"math"

	"github.com/turnlock/turnlock"
)

// The reasons for a refusal.
var (
	ErrInsufficient = errors.New("not enough")
	ErrOverLimit    = errors.New("over the limit")
)

// Error says why a take or an add was refused. Nothing was changed.
type Error struct {
	// Field is the path of the number.
	Field string
	// Value is what the field held.
	Value int64
	// Delta is the change that was asked for, negative for a take.
	Delta int64
	// Limit is the floor of a take, or the ceiling of an add.
	Limit int64
}

func (e *Error) Error() string {
	if e.Delta < 0 {
		return fmt.Sprintf("%v: can't take %d from %q, which is %d and may not go below %d", ErrInsufficient, -e.Delta, e.Field, e.Value, e.Limit)
	}
	return fmt.Sprintf("%v: can't add %d to %q, which is %d and may not go above %d", ErrOverLimit, e.Delta, e.Field, e.Value, e.Limit)
}

// Unwrap returns ErrInsufficient for a take and ErrOverLimit for an add.
func (e *Error) Unwrap() error {
	if e.Delta < 0 {
		return ErrInsufficient
	}
	return ErrOverLimit
}

// Step is a change to a number, and the limit that the result may not pass.
type Step struct{ Delta, Limit int64 }

// Take returns the step that subtracts amount and stops at floor.
func Take(amount, floor int64) (Step, error) { return Step{-amount, floor}, CheckAmount(amount) }

// Add returns the step that adds amount and stops at ceiling. The ceiling
// [math.MaxInt64] refuses only an overflow.
func Add(amount, ceiling int64) (Step, error) { return Step{amount, ceiling}, CheckAmount(amount) }

// CheckAmount refuses an amount that isn't positive.
func CheckAmount(amount int64) error {
	if amount <= 0 {
		return fmt.Errorf("%w: the amount is %d, and must be positive", turnlock.ErrInvalid, amount)
	}
	return nil
}

// Apply returns the number after the step, or the same number and an [*Error].
func (s Step) Apply(field string, value int64) (int64, error) {
	next, ok := Sum(value, s.Delta)
	if !ok || s.Delta < 0 && next < s.Limit || s.Delta > 0 && next > s.Limit {
		return value, &Error{Field: field, Value: value, Delta: s.Delta, Limit: s.Limit}
	}
	return next, nil
}

// Sum returns a+b. If that overflows, it returns the nearest int64 and false.
func Sum(a, b int64) (int64, bool) {
	switch sum := a + b; {
	case b > 0 && sum < a:
		return math.MaxInt64, false
	case b < 0 && sum > a:
		return math.MinInt64, false
	default:
		return sum, true
	}
}
