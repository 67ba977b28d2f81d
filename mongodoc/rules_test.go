package mongodoc

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/turnlock/turnlock/internal/bounds"
	"github.com/turnlock/turnlock/internal/combine"
)

func oneOf[T any](dice *rand.Rand, choices ...T) T { return choices[dice.IntN(len(choices))] }

// checkRule plans random batches from one value, or from a guess, and sends the write to a
// document with another. If the write matches, the answers and the document must be those
// of the same calls made one by one. It must match the value that it was planned from.
func checkRule[C any](t *testing.T, rule rule[C], value func(*rand.Rand) any, call func(*rand.Rand, *Collection) C) {
	t.Parallel()
	c := wrap(t, plainCollection(t), Config{WriteConcern: writeconcern.W1()})
	reset := func(v any) {
		d := item("f", v)
		if v == "missing" {
			d = item()
		}
		_, err := c.coll.ReplaceOne(t.Context(), item(), d, options.Replace().SetUpsert(true))
		require.NoError(t, err)
	}
	outcome := func(calls []*guarded[C]) (out []string) {
		for _, g := range calls {
			reason := errors.Unwrap(g.refusal)
			out = append(out, fmt.Sprint(g.changed, g.refusal != nil, reason))
		}
		return append(out, shape(canonical(stored(t, c, 1).Lookup("f"))))
	}
	r, err := c.request(1, 0, nil)
	require.NoError(t, err)
	run, matches := &guardRun[C]{c: c, r: r, rule: rule, field: "f"}, 0
	for seed := range uint64(250) {
		dice := rand.New(rand.NewPCG(seed, 0))
		calls := make([]*guarded[C], 1+dice.IntN(4))
		for i := range calls {
			calls[i] = &guarded[C]{call: call(dice, c)}
		}
		planned, found, m := value(dice), value(dice), rule.Guess("f", calls)
		if seed%3 == 0 {
			found = planned
		}
		if seed%3 != 1 {
			reset(planned)
			raw, err := c.find(t.Context(), c.latest, r.id, run.projection(calls, false))
			require.NoError(t, err)
			m, err = rule.Load("f", raw.Lookup("f"))
			require.NoError(t, err)
		}
		if play(m, calls, memory{}).changes == 0 {
			continue
		}
		reset(found)
		condition, update := m.Write()
		matched, err := c.updateOne(t.Context(), append(item(), condition...), update)
		require.NoError(t, err, "seed %d", seed)
		if !matched {
			require.NotZero(t, seed%3, "seed %d: %v doesn't match %v", seed, condition, found)
			continue
		}
		matches++
		combined := outcome(calls)
		reset(found)
		for _, g := range calls {
			require.NoError(t, combine.Alone(t.Context(), g, run.attempt))
		}
		require.Equal(t, outcome(calls), combined, "seed %d: %v and %v on %v", seed, condition, update, found)
	}
	assert.Greater(t, matches, 50)
}

func TestABatchOfStepsEqualsItsCallsOneByOne(t *testing.T) {
	checkRule(t, numberRule{}, func(dice *rand.Rand) any {
		return oneOf[any](dice, dice.IntN(6), dice.IntN(6), dice.Int64N(6), 3.0, nil, "missing", int64(math.MaxInt64-1), int64(math.MinInt64+1))
	}, func(dice *rand.Rand, _ *Collection) numberCall {
		amount := oneOf[int64](dice, 1, 1, 1, 2, 2, math.MaxInt64)
		return numberCall{step: oneOf(dice,
			bounds.Step{Delta: -amount, Limit: oneOf[int64](dice, 0, 0, 1, math.MinInt64)},
			bounds.Step{Delta: amount, Limit: oneOf[int64](dice, 4, 4, 5, math.MaxInt64)})}
	})
}

func TestABatchOfMovesEqualsItsCallsOneByOne(t *testing.T) {
	checkRule(t, stateRule{}, func(dice *rand.Rand) any { return oneOf[any](dice, 0, 1, 2.0, 3, nil, "missing") },
		func(dice *rand.Rand, c *Collection) stateCall {
			states := dice.Perm(4)
			call, err := stateCallOf(c, Move[int]{Field: "f", From: states[1 : 2+dice.IntN(2)], To: states[0]})
			require.NoError(t, err)
			return call
		})
}

func TestABatchOfMembersEqualsItsCallsOneByOne(t *testing.T) {
	checkRule(t, setRule{}, func(dice *rand.Rand) any {
		return oneOf[any](dice, dice.Perm(5)[:dice.IntN(4)], dice.Perm(5)[:1], bson.A{nil}, nil, "missing")
	}, func(dice *rand.Rand, _ *Collection) setCall {
		member := smallest(dice.Int64N(5))
		return setCall{member, keyOf(member)}
	})
}

func TestABatchOfClaimsEqualsItsCallsOneByOne(t *testing.T) {
	checkRule(t, quotaRule{}, func(dice *rand.Rand) any {
		users, total := bson.M{}, 0
		for _, user := range []string{"a", "0", "other"} {
			if n := oneOf(dice, 0, 0, 1, 2); n > 0 {
				users[user], total = n, total+n
			}
		}
		claims := bson.M{"total": total, "users": users}
		return oneOf[any](dice, claims, claims, claims, claims, bson.M{"total": 0, "users": nil}, nil, "missing")
	}, func(dice *rand.Rand, _ *Collection) quotaCall {
		user, claim := oneOf(dice, "a", "0"), bounds.Step{Delta: 1, Limit: 3}
		return quotaCall{user: user, name: user, perUser: 1 + dice.Int64N(2), total: oneOf(dice, claim, claim, bounds.Step{Delta: -1, Limit: math.MinInt64})}
	})
}
