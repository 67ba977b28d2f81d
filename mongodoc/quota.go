package mongodoc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock/internal/bounds"
)

// MaxUser is the longest user name in a claim, in bytes.
const MaxUser = 256

// The reasons in a [QuotaError].
var (
	// ErrExhausted says that all of a quota is claimed.
	ErrExhausted = errors.New("none left")
	// ErrUserLimit says that the user has as many claims as one may have.
	ErrUserLimit = errors.New("the user's limit is reached")
)

// Quota is a limited number of things that users claim, such as the uses of a coupon.
type Quota struct {
	// Field is the dotted path where the claims are kept, as {total: 3, users: {ann: 2, bo: 1}}.
	// It starts out missing or null. In the users' names, "%", ".", "$" and NUL are escaped as in a URL.
	Field string
	// Total is the most claims of all users together. It must be positive.
	Total int64
	// PerUser is the most claims of one user. Zero means 1.
	PerUser int64
}

// QuotaError is a refused claim.
type QuotaError struct {
	// Reason is [ErrUserLimit] or, if the user is below that, [ErrExhausted].
	Reason error
	// User is the one who made the claim.
	User string
	// Limit is the limit that was reached.
	Limit int64
}

// Error names the user and the limit.
func (e *QuotaError) Error() string {
	return fmt.Sprintf("claim by %q: %v: the limit is %d", e.User, e.Reason, e.Limit)
}

// Unwrap returns the reason.
func (e *QuotaError) Unwrap() error { return e.Reason }

// Claim gives a user one of a quota, checking both of its limits in the same step, or
// fails with a [*QuotaError]. [OpID] and [Fenced] apply.
func (c *Collection) Claim(ctx context.Context, id any, quota Quota, user string, opts ...Option) (Result, error) {
	if quota.Total <= 0 || quota.PerUser < 0 {
		return Result{}, invalid("Quota.Total is %d and PerUser %d; Total must be positive, and PerUser not negative", quota.Total, quota.PerUser)
	}
	call := quotaCall{user: user, total: bounds.Step{Delta: 1, Limit: quota.Total}, perUser: cmp.Or(quota.PerUser, 1)}
	return c.moveQuota(ctx, id, "claim", quota.Field, call, opts)
}

// Unclaim gives back one of a user's claims. If the user has none, the result is not Changed.
func (c *Collection) Unclaim(ctx context.Context, id any, quota Quota, user string, opts ...Option) (Result, error) {
	call := quotaCall{user: user, total: bounds.Step{Delta: -1, Limit: math.MinInt64}}
	return c.moveQuota(ctx, id, "unclaim", quota.Field, call, opts)
}

var escapeUser = strings.NewReplacer("%", "%25", ".", "%2E", "$", "%24", "\x00", "%00")

func (c *Collection) moveQuota(ctx context.Context, id any, kind, field string, call quotaCall, opts []Option) (Result, error) {
	r, err := c.request(id, withOpID, opts)
	if err != nil {
		return Result{}, err
	}
	if call.user == "" || len(call.user) > MaxUser || !utf8.ValidString(call.user) {
		return Result{}, invalid("the user %.64q must be 1 to %d bytes of UTF-8", call.user, MaxUser)
	}
	call.name = escapeUser.Replace(call.user)
	g := &guarded[quotaCall]{call: call, op: r.operation(0, kind, field, call.user)}
	if _, err := guard(ctx, c, kind, &c.quotas, quotaRule{}, r, field, g); err != nil {
		return Result{}, err
	}
	return Result{g.changed, g.replayed}, nil
}

type quotaCall struct {
	// name is the user as a field name.
	user, name string
	total      bounds.Step
	perUser    int64
}

type quotaRule struct{}

func (quotaRule) Paths(field string, calls []*guarded[quotaCall]) []string {
	paths := []string{field + ".total"}
	for _, g := range calls {
		paths = append(paths, field+".users."+g.call.name)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// Guess supposes that whoever claims has none, and whoever gives back has one.
func (quotaRule) Guess(field string, calls []*guarded[quotaCall]) model[quotaCall] {
	m := &quotaModel{field: field, exists: true, hasUsers: true, stored: map[string]bson.RawValue{}, held: map[string]int64{}}
	var likely guesser
	for _, g := range calls {
		if g.call.total.Delta > 0 {
			likely.admit(g.call.total)
		} else {
			likely.offset--
		}
	}
	for _, g := range slices.Backward(calls) {
		if m.stored[g.call.name] = (bson.RawValue{}); g.call.total.Delta < 0 {
			m.stored[g.call.name] = smallest(1)
		}
	}
	m.total = likely.number(field + ".total")
	return m
}

func (quotaRule) Load(field string, value bson.RawValue) (model[quotaCall], error) {
	users := subfield(value, "users")
	for _, v := range []bson.RawValue{value, users} {
		if !unset(v) && v.Type != bson.TypeEmbeddedDocument {
			return nil, wrongType(field, v, "a quota's claims")
		}
	}
	total, err := loadNumber(field+".total", subfield(value, "total"))
	return &quotaModel{field: field, exists: !unset(value), hasUsers: !unset(users), total: total, stored: fieldsOf(users), held: map[string]int64{}}, err
}

type quotaModel struct {
	field            string
	exists, hasUsers bool
	total            *number
	stored           map[string]bson.RawValue
	// held has the users that the calls have named, and their claims.
	held map[string]int64
}

func (m *quotaModel) Apply(call *quotaCall) (bool, error) {
	held, ok := m.held[call.name]
	if !ok {
		if held, ok = wholeNumber(m.stored[call.name]); !ok {
			return false, wrongType(m.field+".users."+call.name, m.stored[call.name], "a whole number")
		}
		m.held[call.name] = held
	}
	switch claim := call.total.Delta > 0; {
	case !claim && held <= 0:
		return false, nil
	case claim && held >= call.perUser:
		return false, &QuotaError{Reason: ErrUserLimit, User: call.user, Limit: call.perUser}
	case m.total.move(call.total) != nil:
		return false, &QuotaError{Reason: ErrExhausted, User: call.user, Limit: call.total.Limit}
	}
	m.held[call.name] += call.total.Delta
	return true, nil
}

func (*quotaModel) Report(*quotaCall) {}

func (m *quotaModel) Write() (condition, update bson.D) {
	users := m.field + ".users"
	condition, update = m.total.Write()
	if m.hasUsers {
		condition = append(condition, bson.E{Key: users, Value: doc("$type", "object")})
		for name, held := range m.held {
			path := users + "." + name
			if condition = append(condition, still(path, m.stored[name])); held == 0 {
				update = withOperator(update, "$unset", bson.E{Key: path, Value: true})
			} else {
				update = withOperator(update, "$set", bson.E{Key: path, Value: smallest(held)})
			}
		}
		return condition, update
	}
	// A path can't be set through a null.
	first := bson.D{}
	for name, held := range m.held {
		if held != 0 {
			first = append(first, bson.E{Key: name, Value: smallest(held)})
		}
	}
	if m.exists {
		return append(condition, still(users, bson.RawValue{})), withOperator(update, "$set", bson.E{Key: users, Value: first})
	}
	claims := bson.D{{Key: "total", Value: smallest(m.total.value)}, {Key: "users", Value: first}}
	return bson.D{still(m.field, bson.RawValue{})}, doc("$set", doc(m.field, claims))
}
