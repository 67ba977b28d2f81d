package mongodoc

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
)

// item returns the document 1 with the given names and values.
func item(pairs ...any) bson.D {
	d := doc("_id", 1)
	for i := 0; i < len(pairs); i += 2 {
		d = append(d, bson.E{Key: pairs[i].(string), Value: pairs[i+1]})
	}
	return d
}

// dataOf returns the document 1 as relaxed JSON, without its id and bookkeeping.
func dataOf(t *testing.T, c *Collection) string {
	t.Helper()
	text, err := bson.MarshalExtJSON(withField(withField(stored(t, c, 1), c.field, bson.RawValue{}), "_id", bson.RawValue{}), false, false)
	require.NoError(t, err)
	return string(text)
}

func succeeds(t *testing.T, want Result) func(Result, error) {
	return func(got Result, err error) {
		t.Helper()
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func failsWith(t *testing.T, want error) func(Result, error) {
	return func(got Result, err error) {
		t.Helper()
		assert.ErrorIs(t, err, want)
		assert.Zero(t, got)
	}
}

var (
	didChange = Result{Changed: true}
	didReplay = Result{Changed: true, Replayed: true}
	payment   = Move[string]{Field: "status", From: []string{"pending"}, To: "paid"}
)

func TestTakeAndAddKeepTheirBounds(t *testing.T) {
	t.Parallel()
	c, ctx := newCollection(t, item("n", 5, "big", int64(math.MaxInt64-1))), t.Context()
	var left int64
	succeeds(t, didChange)(c.Take(ctx, 1, "n", 7, Floor(-2), Returning(&left)))
	assert.EqualValues(t, -2, left)
	_, err := c.Take(ctx, 1, "n", 1, Floor(-2))
	refusal, _ := errors.AsType[*BoundError](err)
	assert.Equal(t, &BoundError{Field: "n", Value: -2, Delta: -1, Limit: -2}, refusal)
	succeeds(t, didChange)(c.Add(ctx, 1, "n", 1))
	failsWith(t, ErrOverLimit)(c.Add(ctx, 1, "n", 5, Ceiling(3)))
	succeeds(t, didChange)(c.Add(ctx, 1, "n", 4, Ceiling(3)))
	failsWith(t, ErrOverLimit)(c.Add(ctx, 1, "big", 2))
	failsWith(t, ErrInsufficient)(c.Take(ctx, 1, "missing", 1))
	failsWith(t, turnlock.ErrNotFound)(c.Add(ctx, 2, "n", 1))
	assert.Equal(t, `{"n":3,"big":9223372036854775806}`, dataOf(t, c))
	assert.EqualValues(t, 3, storedInt(t, c, 1, c.version))
}

func TestNumbersKeepTheirTypeAndMayLieAnywhere(t *testing.T) {
	t.Parallel()
	c := newCollection(t, item("i", int32(5), "l", int64(5), "f", 5.0, "d", decimal(t, "5.0"), "null", nil,
		"in", doc("7", 5), "list", bson.A{doc("n", 9), doc("n", 5)}))
	for path, want := range map[string]any{
		"i": int32(6), "l": int64(6), "f": 6.0, "d": decimal(t, "6"), "null": 1, "in.7": 6, "list.1.n": 6, "new.deep": 1,
	} {
		var value int64
		succeeds(t, didChange)(c.Add(t.Context(), 1.0, path, 2))
		succeeds(t, didChange)(c.Take(t.Context(), int64(1), path, 1, Returning(&value)))
		expected, err := c.codec.value(want)
		require.NoError(t, err)
		assert.Equal(t, expected.String(), lookup(stored(t, c, 1), path).String(), path)
		assert.Equal(t, canonical(expected).Int64(), value, path)
	}
}

func TestBadInputChangesNothing(t *testing.T) {
	t.Parallel()
	c := newCollection(t, item("n", 5, "half", 2.5, "text", "5", "list", bson.A{5, "pending"}, "rows", bson.A{doc("n", 5)}, "status", 3))
	ctx, before, bad := t.Context(), stored(t, c, 1), failsWith(t, turnlock.ErrInvalid)
	for _, amount := range []int64{0, -1, math.MinInt64} {
		bad(c.Take(ctx, 1, "n", amount))
		bad(c.Add(ctx, 1, "n", amount))
	}
	for _, field := range []string{"", "a..b", "$n", "list.$[]", "_id", "_turnlock.version", "half", "text"} {
		bad(c.Take(ctx, 1, field, 1))
		bad(c.AddToSet(ctx, 1, field, "x"))
		bad(c.Claim(ctx, 1, Quota{Field: field, Total: 1}, "ann"))
	}
	for _, opt := range []Option{Ceiling(9), OpID(""), OpID(string(make([]byte, MaxOpID+1))), Fenced(nil)} {
		bad(c.Take(ctx, 1, "n", 1, opt))
	}
	for _, member := range []any{nil, bson.A{1}, bson.Regex{Pattern: "."}, bson.M{"$ne": 1}, bson.M{"a": 1, "b": 2}} {
		bad(c.AddToSet(ctx, 1, "list", member))
	}
	for _, move := range []Move[string]{
		{Field: "status", To: "paid"},
		payment, // the stored state is a number
		{Field: "list", From: payment.From, To: "paid"},
		{Field: "s", From: []string{""}, To: "paid", Set: bson.M{"s.at": 1}},
		{Field: "s", From: []string{""}, To: "paid", Set: bson.M{"_turnlock": 1}},
	} {
		bad(Transition(ctx, c, 1, move))
	}
	bad(c.Claim(ctx, 1, Quota{Field: "q"}, "ann"))
	bad(c.Claim(ctx, 1, Quota{Field: "q", Total: 1}, ""))
	for _, field := range []string{"list", "rows.n", "text.n"} {
		failsWith(t, turnlock.ErrRefused)(c.Add(ctx, 1, field, 1))
	}
	assert.Equal(t, before, stored(t, c, 1))
}

func TestTransitionTellsItsThreeOutcomesApart(t *testing.T) {
	t.Parallel()
	c, ctx := newCollection(t, item()), t.Context()
	type state int
	_, err := Transition(ctx, c, 1, Move[state]{Field: "s", From: []state{1}, To: 2})
	assert.ErrorAs(t, err, new(*StateError[state]))
	succeeds(t, didChange)(Transition(ctx, c, 1, Move[state]{Field: "s", From: []state{3, 0}, To: 1, Set: bson.M{"note": "$s"}}))
	succeeds(t, Result{})(Transition(ctx, c, 1, Move[state]{Field: "s", From: []state{0, 1}, To: 1, Set: bson.M{"note": "again"}}))
	assert.JSONEq(t, `{"s":1,"note":"$s"}`, dataOf(t, c))
}

func TestSetsAndQuotasStartFromWhateverGoStoredForNothing(t *testing.T) {
	t.Parallel()
	c, ctx := newCollection(t, item("nilSet", nil, "nilQuota", nil, "zeroQuota", bson.M{"total": 0, "users": nil})), t.Context()
	for _, field := range []string{"nilSet", "noSet"} {
		succeeds(t, didChange)(c.AddToSet(ctx, 1, field, 1))
		succeeds(t, Result{})(c.AddToSet(ctx, 1, field, 1.0))
		succeeds(t, didChange)(c.AddToSet(ctx, 1, field, "$x"))
	}
	for _, field := range []string{"nilQuota", "zeroQuota", "noQuota"} {
		quota := Quota{Field: field, Total: 3, PerUser: 2}
		succeeds(t, Result{})(c.Unclaim(ctx, 1, quota, "a.b"))
		succeeds(t, didChange)(c.Claim(ctx, 1, quota, "a.b"))
		succeeds(t, didChange)(c.Claim(ctx, 1, quota, "a.b"))
		failsWith(t, ErrUserLimit)(c.Claim(ctx, 1, quota, "a.b"))
		succeeds(t, didChange)(c.Claim(ctx, 1, quota, "a%2Eb"))
		failsWith(t, ErrExhausted)(c.Claim(ctx, 1, quota, "$x"))
		succeeds(t, didChange)(c.Unclaim(ctx, 1, quota, "a%2Eb"))
		succeeds(t, didChange)(c.Claim(ctx, 1, quota, "$x"))
	}
	const claims = `{"total":3,"users":{"a%2Eb":2,"%24x":1}}`
	assert.JSONEq(t, `{"nilSet":[1,"$x"],"noSet":[1,"$x"],"nilQuota":`+claims+`,"zeroQuota":`+claims+`,"noQuota":`+claims+`}`, dataOf(t, c))
}

func TestACollationDoesNotMakeACallLoop(t *testing.T) {
	t.Parallel()
	coll := plainCollection(t)
	caseless := options.CreateCollection().SetCollation(&options.Collation{Locale: "en", Strength: 2})
	require.NoError(t, coll.Database().CreateCollection(t.Context(), coll.Name(), caseless))
	_, err := coll.InsertOne(t.Context(), item("tags", bson.A{"go"}))
	require.NoError(t, err)
	succeeds(t, didChange)(wrap(t, coll, Config{}).AddToSet(t.Context(), 1, "tags", "Go"))
}

func TestGuardedUpdatesArePartOfATransaction(t *testing.T) {
	t.Parallel()
	c := newCollection(t, item("n", 5, "status", "pending"))
	tx, err := NewTransactor(c.coll.Database().Client(), TxOptions{})
	require.NoError(t, err)
	before, undo := dataOf(t, c), errors.New("undo")
	for _, outcome := range []error{undo, nil} {
		assert.Equal(t, before, dataOf(t, c))
		assert.ErrorIs(t, tx.Run(t.Context(), func(ctx context.Context) error {
			_, err1 := c.Take(ctx, 1, "n", 5, OpID("order"))
			_, err2 := Transition(ctx, c, 1, payment)
			_, _, err3 := Update(ctx, c, 1, func(d *bson.M) error { (*d)["seen"] = (*d)["n"]; return nil })
			if err := errors.Join(err1, err2, err3); err != nil {
				return err
			}
			failsWith(t, ErrInsufficient)(c.Take(ctx, 1, "n", 1))
			assert.Equal(t, before, dataOf(t, c))
			return outcome
		}), outcome)
	}
	assert.Equal(t, `{"n":0,"status":"paid","seen":0}`, dataOf(t, c))
}

func TestWritesAreByMajorityWhateverTheClientSays(t *testing.T) {
	t.Parallel()
	c, proxy := proxied(t, newCollection(t, item("n", 5)), options.Client().SetWriteConcern(writeconcern.W1()))
	asked := proxy.NextRequest("w\x00\x09\x00\x00\x00majority")
	succeeds(t, didChange)(c.Take(t.Context(), 1, "n", 1))
	assertClosed(t, asked)
}

// A standalone server acknowledges a majority before its journal has the write.
func TestWritesToAStandaloneServerWaitForTheJournal(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	var writes atomic.Int64
	monitor := &event.CommandMonitor{Started: func(_ context.Context, e *event.CommandStartedEvent) {
		if slices.Contains([]string{"update", "findAndModify", "delete"}, e.CommandName) {
			writes.Add(1)
			assert.Equal(t, `{"w": {"$numberInt":"1"},"j": true}`, e.Command.Lookup("writeConcern").String(), "%.200s", e.Command)
		}
	}}
	client := connect(t, testserver.Shared(t, testserver.Mongo()).URL, options.Client().SetMonitor(monitor))
	c := wrap(t, client.Database("test").Collection(rand.Text()), Config{})
	must := func(_ any, err error) { t.Helper(); require.NoError(t, err) }
	must(c.coll.InsertMany(ctx, []any{item("n", 1000), doc("_id", 2)}))

	for i := range listLimit(1) + 1 { // the last one moves the ids to the archive
		must(c.Take(ctx, 1, "n", 1, OpID(fmt.Sprint(i))))
	}
	require.NotZero(t, storedInt(t, c, 1, c.book("spill")))
	must(c.Take(ctx, 1, "n", 1, Returning(new(int64))))

	// The write that these two find may not be in the journal yet.
	before := writes.Load()
	must(c.Take(ctx, 1, "n", 1, OpID("0")))
	_, _, err := Update(ctx, c, 1, func(*bson.M) error { return nil })
	require.NoError(t, err)
	assert.Equal(t, before+2, writes.Load())

	counter, err := c.Counter("views", 2)
	require.NoError(t, err)
	must(counter.Add(ctx, 1, OpID("a")))
	draft, err := c.Draft(ctx, "1", "log")
	require.NoError(t, err)
	require.NoError(t, draft.Save(ctx, nil))
	_, version, err := Update(ctx, c, 1, increment)
	require.NoError(t, err)
	require.NoError(t, c.Delete(ctx, 1, version))
	locks, err := c.Locks(ctx, turnlock.Config{})
	require.NoError(t, err)
	defer locks.Close()
	require.NoError(t, locks.WithLock(ctx, 2, func(ctx context.Context, l *Lease) error { return l.Delete(ctx) }))
	assert.Greater(t, writes.Load(), int64(listLimit(1)))
}

func assertClosed(t *testing.T, request <-chan struct{}) {
	t.Helper()
	select {
	case <-request:
	default:
		t.Error("the request was not sent")
	}
}

func TestAnOutageIsNeitherARefusalNorUnknown(t *testing.T) {
	t.Parallel()
	port, err := testserver.FreePort()
	require.NoError(t, err)
	client := connect(t, fmt.Sprintf("mongodb://127.0.0.1:%d/?serverSelectionTimeoutMS=50", port))
	c := wrap(t, client.Database("d").Collection("c"), Config{Timeout: 100 * time.Millisecond})
	_, err1 := c.Take(t.Context(), 1, "n", 1)
	_, _, err2 := Update(t.Context(), c, 1, func(*bson.M) error { return nil })
	for _, err := range []error{err1, err2} {
		assert.ErrorIs(t, err, turnlock.ErrUnavailable)
		assert.NotErrorIs(t, err, turnlock.ErrUnknownOutcome)
	}
}

func TestAFailedWaitForReplicasIsUnknown(t *testing.T) {
	t.Parallel()
	c := wrap(t, plainCollection(t, item("n", 5)), Config{WriteConcern: &writeconcern.WriteConcern{W: 2}})
	failsWith(t, turnlock.ErrUnknownOutcome)(c.Take(t.Context(), 1, "n", 1))
	failsWith(t, turnlock.ErrUnknownOutcome)(c.Take(t.Context(), 1, "n", 1, Returning(new(int64))))
	assert.EqualValues(t, 3, storedInt(t, c, 1, "n"))
}

func TestANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := newCollection(t, item("n", 5, "tags", bson.A{}, "state", "a"))
	carts, err := c.Reservations(ctx, "n", ReservationOptions{})
	require.NoError(t, err)
	_, err = carts.Reserve(ctx, "earlier", Item{1, 1})
	require.NoError(t, err)
	locks, err := c.Locks(ctx, turnlock.Config{})
	require.NoError(t, err)
	defer locks.Close()
	lease, err := locks.Lock(ctx, 1)
	require.NoError(t, err)
	_, err = c.coll.UpdateByID(ctx, 1, doc("$set", doc(c.book("format"), bookFormat+1)))
	require.NoError(t, err)

	only := func(_ any, err error) error { return err }
	_, _, updateErr := Update(ctx, c, 1, increment)
	for name, err := range map[string]error{
		"Update":          updateErr,
		"Take":            only(c.Take(ctx, 1, "n", 1)),
		"Take with an id": only(c.Take(ctx, 1, "n", 1, OpID("a"))),
		"AddToSet":        only(c.AddToSet(ctx, 1, "tags", "x")),
		"Transition":      only(Transition(ctx, c, 1, Move[string]{Field: "state", From: []string{"a"}, To: "b"})),
		"Modify":          c.Modify(ctx, 1, doc("$inc", doc("n", 1))),
		"Reserve":         only(carts.Reserve(ctx, "later", Item{1, 1})),
		"Release":         only(carts.Release(ctx, "earlier")),
		"Lease.Modify":    lease.Modify(ctx, doc("$inc", doc("n", 1))),
		"Lease.Delete":    lease.Delete(ctx),
	} {
		assert.ErrorIs(t, err, turnlock.ErrRefused, name)
		assert.ErrorContains(t, err, "later release", name)
	}
	assert.NoError(t, lease.Unlock(ctx))
	assert.EqualValues(t, 1, storedInt(t, c, 1, c.version))
}

func TestOneInvalidWriteDoesNotFailTheCallsCombinedWithIt(t *testing.T) {
	t.Parallel()
	coll := plainCollection(t)
	validated := options.CreateCollection().SetValidator(doc("tags", doc("$ne", "bad")))
	require.NoError(t, coll.Database().CreateCollection(t.Context(), coll.Name(), validated))
	_, err := coll.InsertOne(t.Context(), item("tags", bson.A{}))
	require.NoError(t, err)
	c := wrap(t, coll, Config{})
	together(40, func(i int) {
		var err error
		tag := fmt.Sprint(i)
		if i%10 < 2 {
			tag = "bad"
		}
		if i%2 == 0 {
			_, err = c.AddToSet(t.Context(), 1, "tags", tag)
		} else {
			_, _, err = Update(t.Context(), c, 1, func(d *struct{ Tags []string }) error { d.Tags = append(d.Tags, tag); return nil })
		}
		if tag == "bad" {
			assert.ErrorIs(t, err, turnlock.ErrRefused)
			assert.ErrorAs(t, err, new(mongo.WriteException))
		} else {
			assert.NoError(t, err)
		}
	})
	assert.Len(t, itemsOf(stored(t, c, 1).Lookup("tags")), 32)
}
