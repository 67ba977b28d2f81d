package mongodoc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
)

type numbered struct {
	ID int `bson:"_id"`
	N  int `bson:"n"`
}

func increment(d *numbered) error { d.N++; return nil }

func versionNow(t *testing.T, c *Collection) Version {
	t.Helper()
	_, version, err := Get[bson.Raw](t.Context(), c, 1)
	require.NoError(t, err)
	return version
}

func TestAnyWriteBetweenAReadAndASaveIsAConflict(t *testing.T) {
	t.Parallel()
	c, ctx := newCollection(t, item("n", 5, "status", "pending")), t.Context()
	quota := Quota{Field: "q", Total: 1}
	errOf := func(_ any, err error) error { return err }
	for i, write := range []func() error{
		func() error { return errOf(c.coll.UpdateOne(ctx, item(), doc("$set", doc("foreign", 1)))) },
		func() error { return errOf(c.Take(ctx, 1, "n", 1)) },
		func() error { return errors.Join(errOf(c.Take(ctx, 1, "n", 1)), errOf(c.Add(ctx, 1, "n", 1))) },
		func() error { return errOf(Transition(ctx, c, 1, payment)) },
		func() error { return errOf(c.AddToSet(ctx, 1, "tags", 1)) },
		func() error { return errOf(c.Claim(ctx, 1, quota, "ann")) },
		func() error { return errOf(c.Unclaim(ctx, 1, quota, "ann")) },
		func() error { return c.Modify(ctx, 1, doc("$inc", doc("n", 0))) },
		func() error { _, _, err := Update(ctx, c, 1, increment); return err },
		func() error { return errOf(Replace(ctx, c, 1, versionNow(t, c), numbered{N: 50})) },
		func() error { return errOf(c.coll.ReplaceOne(ctx, item(), doc("n", 7))) },
		func() error {
			return errors.Join(c.Delete(ctx, 1, versionNow(t, c)), errOf(c.coll.InsertOne(ctx, item("n", 8))))
		},
	} {
		stale := versionNow(t, c)
		require.NoError(t, write(), i)
		_, err := Replace(ctx, c, 1, stale, numbered{N: -1})
		conflict, _ := errors.AsType[*ConflictError](err)
		assert.Equal(t, &ConflictError{stale, versionNow(t, c)}, conflict, i)
		assert.ErrorIs(t, c.Delete(ctx, 1, stale), turnlock.ErrConflict, i)
	}
}

func TestUpdateSeesAWriteThatDidNotRaiseTheVersion(t *testing.T) {
	t.Parallel()
	c, runs := newCollection(t, item("n", 1)), 0
	got, _, err := Update(t.Context(), c, 1, func(d *numbered) (err error) {
		if runs++; runs == 1 {
			_, err = c.coll.UpdateOne(t.Context(), item(), doc("$inc", doc("n", 10)))
		}
		d.N++
		return err
	})
	require.NoError(t, err)
	assert.Equal(t, numbered{1, 12}, got)
}

func TestDeleteSeesAWriteAfterItsOwnRead(t *testing.T) {
	t.Parallel()
	direct := newCollection(t, item("n", 1))
	c, proxy := proxied(t, direct)
	held, done, version := proxy.HoldNext("deletes"), make(chan error), versionNow(t, direct)
	go func() { done <- c.Delete(t.Context(), 1, version) }()
	<-held.Caught
	succeeds(t, didChange)(direct.Add(t.Context(), 1, "n", 1))
	held.Release()
	assert.ErrorIs(t, <-done, turnlock.ErrConflict)
}

func TestBookkeepingTrafficIsNoConflictAndSurvives(t *testing.T) {
	t.Parallel()
	c, runs := newCollection(t, item("n", 1)), 0
	_, version, err := Update(t.Context(), c, 1, func(d *bson.M) error {
		runs++
		assert.NotContains(t, *d, c.field)
		*d = bson.M{"m": 1, c.field: "mine"}
		_, err := c.coll.UpdateOne(t.Context(), item(), doc("$inc", doc(c.book("lock.r"), 1)))
		return err
	})
	require.NoError(t, err)
	assert.Equal(t, 1, runs)
	assert.EqualValues(t, 1, storedInt(t, c, 1, c.book("lock.r")))
	assert.Equal(t, `{"m":1}`, dataOf(t, c))
	assert.Equal(t, versionNow(t, c), version)
}

func TestADeletedDocumentIsNotFoundAndNotRecreated(t *testing.T) {
	t.Parallel()
	c, ctx := newCollection(t, item("n", 1)), t.Context()
	version := versionNow(t, c)
	_, _, err1 := Update(ctx, c, 1, func(d *numbered) error { d.N++; return c.Delete(ctx, 1, version) })
	_, err2 := Replace(ctx, c, 1, version, numbered{N: 2})
	_, _, err3 := Get[numbered](ctx, c, 1)
	for _, err := range []error{err1, err2, c.Delete(ctx, 1, version), c.Modify(ctx, 1, doc("$set", doc("n", 1))), err3} {
		assert.ErrorIs(t, err, turnlock.ErrNotFound)
	}
}

func TestAVersionIsAcceptedAsItComesInAHeader(t *testing.T) {
	t.Parallel()
	c := newCollection(t, item("n", 0))
	version := versionNow(t, c)
	for i, form := range []string{`%s`, `"%s"`, ` W/"%s" `} {
		var err error
		version, err = Replace(t.Context(), c, 1, Version(strings.ToUpper(fmt.Sprintf(form, version))), numbered{N: i + 1})
		require.NoError(t, err)
	}
	for _, bad := range []Version{"", "*", "3", "-", "3-xyz"} {
		assert.ErrorIs(t, c.Delete(t.Context(), 1, bad), turnlock.ErrInvalid)
	}
	assert.NoError(t, c.Delete(t.Context(), 1, Version(version.ETag())))
}

func TestOnlyTheLastCallerOfASharedWriteHoldsTheCurrentVersion(t *testing.T) {
	t.Parallel()
	type withVersion struct {
		N       int
		Version int `bson:"__v"`
	}
	c := wrap(t, plainCollection(t, item("n", 0, "__v", 0.0)), Config{VersionField: "__v", Field: "meta"})
	versions := make([]Version, 31)
	together(30, func(int) {
		got, version, err := Update(t.Context(), c, 1, func(d *withVersion) error { d.N++; d.Version = -5; return nil })
		assert.NoError(t, err)
		assert.Equal(t, got.N, got.Version)
		versions[got.N] = version
	})
	assert.Equal(t, 30, slices.Index(versions, versionNow(t, c)))
	assert.Equal(t, `{"n":30,"__v":30.0}`, dataOf(t, c))
}

func TestUpdateWritesNothingAfterAnErrorOrWithoutAChange(t *testing.T) {
	t.Parallel()
	c, own := newCollection(t, item("n", 1, "a.b", 1)), fmt.Errorf("mine: %w", turnlock.ErrConflict)
	before := stored(t, c, 1)
	_, _, err := Update(t.Context(), c, 1, func(d *numbered) error { d.N++; return own })
	assert.Same(t, own, err)
	_, _, err = Update(t.Context(), c, 1, func(*numbered) error { return nil })
	assert.NoError(t, err)
	_, _, err1 := Update(t.Context(), c, 1, func(d *numbered) error { d.ID++; return nil })
	_, _, err2 := Update(t.Context(), c, 1, func(d *bson.M) error { (*d)["a.b"] = 2; return nil })
	_, _, err3 := Update(t.Context(), c, 1, func(*struct{ N string }) error { return nil })
	_, _, err4 := Update(t.Context(), c, 1, func(*int) error { return nil })
	for _, err := range []error{err1, err2, err3, err4} {
		assert.ErrorIs(t, err, turnlock.ErrInvalid)
	}
	assert.Equal(t, before, stored(t, c, 1))
}

func TestUpdateCancelledDuringConflictsGivesTheContextsError(t *testing.T) {
	t.Parallel()
	c, runs := newCollection(t, item("n", 0)), 0
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, _, err := Update(ctx, c, 1, func(d *numbered) error {
		if runs++; runs == 3 {
			cancel()
		}
		d.N++
		_, err := c.Add(t.Context(), 1, "other", 1)
		return err
	})
	assert.ErrorIs(t, err, context.Canceled)
	assert.NotErrorIs(t, err, turnlock.ErrUnknownOutcome)
	assert.Zero(t, storedInt(t, c, 1, "n"))
}

func TestADroppedReplyToAnUpdateRaisesTheValueByOne(t *testing.T) {
	t.Parallel()
	direct := newCollection(t, item("n", 0))
	c, proxy := proxied(t, direct, options.Client().SetRetryWrites(false))
	proxy.CloseOnNextReply("$unsetField")
	got, _, err := Update(t.Context(), c, 1, increment)
	require.NoError(t, err)
	assert.Equal(t, 1, got.N)
	assert.EqualValues(t, 1, storedInt(t, direct, 1, "n"))
}

func TestAnUpdateThatArrivesAfterItsResendIsNotAppliedAgain(t *testing.T) {
	t.Parallel()
	direct := newCollection(t, item("n", 0))
	c, proxy := proxied(t, direct, options.Client().SetRetryWrites(false))
	held, done := proxy.HoldNext("$unsetField"), make(chan error)
	go func() { _, _, err := Update(t.Context(), c, 1, increment); done <- err }()
	<-held.Caught
	_, _, err := Update(t.Context(), direct, 1, increment)
	require.NoError(t, err)
	proxy.CloseConns("$unsetField")
	require.NoError(t, <-done)
	held.Release()
	<-held.Answered
	assert.EqualValues(t, 2, storedInt(t, direct, 1, "n"))
}

func TestASilentServerDoesNotHoldADocumentUpForEver(t *testing.T) {
	t.Parallel()
	c, proxy := proxied(t, newCollection(t, item("n", 5)))
	c.timeout = time.Second
	dropped, done := proxy.DropNextReply("$inc"), make(chan error)
	go func() { _, err := c.Take(t.Context(), 1, "n", 1); done <- err }()
	<-dropped
	assert.ErrorIs(t, <-done, turnlock.ErrUnknownOutcome)
}

func TestTheCollectionsOwnEncodingIsUsed(t *testing.T) {
	t.Parallel()
	type tagged struct {
		Count int `json:"n"`
	}
	coll := plainCollection(t, item("n", 1)).Clone(options.Collection().SetBSONOptions(&options.BSONOptions{UseJSONStructTags: true}))
	c := wrap(t, coll, Config{})
	_, _, err := Update(t.Context(), c, 1, func(d *tagged) error { d.Count++; return nil })
	require.NoError(t, err)
	assert.Equal(t, `{"n":2}`, dataOf(t, c))
}

func TestALargeDocumentIsUpdatedAndATooLargeOneRefused(t *testing.T) {
	t.Parallel()
	type large struct{ Text, More string }
	c := newCollection(t, item("n", 0, "text", strings.Repeat("x", 9<<20)))
	_, _, err := Update(t.Context(), c, 1, increment)
	require.NoError(t, err)
	_, _, err = Update(t.Context(), c, 1, func(d *large) error { d.More = d.Text; return nil })
	assert.ErrorIs(t, err, turnlock.ErrRefused)
}

func TestFieldsThatTheTypeLacksSurvive(t *testing.T) {
	t.Parallel()
	type line struct {
		ID  string `bson:"_id,omitempty"`
		SKU string
		Qty int64
	}
	type order struct {
		Note    string `bson:",omitempty"`
		Absent  []string
		Address struct{ City string }
		Labels  map[string]int64
		Lines   []line
		Named   []line
	}
	const (
		start = `{"_id":1,"x":1,"note":"n","address":{"city":"A","x":2},"labels":{"a":1,"b":2,"c":3},` +
			`"lines":[{"sku":"a","qty":1,"x":3},{"sku":"b","qty":1,"x":4}],"named":[{"_id":"p","qty":1,"x":5},{"_id":"q","qty":1,"x":6}]}`
		lineA, lineB, lineC = `{"sku":"a","qty":1,"x":3}`, `{"sku":"b","qty":1,"x":4}`, `{"sku":"c","qty":0}`
	)
	c := newCollection(t)
	for _, tc := range []struct {
		change   func(*order)
		from, to string
	}{
		{func(o *order) { o.Note = "" }, `"note":"n",`, ``},
		{func(o *order) { o.Address.City = "$B" }, `"A"`, `"$B"`},
		{func(o *order) { delete(o.Labels, "b") }, `"b":2,`, ``},
		{func(o *order) { o.Lines[1].Qty++ }, `1,"x":4`, `2,"x":4`},
		{func(o *order) { o.Lines = o.Lines[1:] }, lineA + ",", ``},
		{func(o *order) { slices.Reverse(o.Lines) }, lineA + "," + lineB, lineB + "," + lineA},
		{func(o *order) { o.Lines = slices.Insert(o.Lines, 0, line{SKU: "c"}) }, lineA, lineC + "," + lineA},
		{func(o *order) { o.Named = o.Named[1:]; o.Named[0].Qty++ }, `"p","qty":1,"x":5},{"_id":"q","qty":1`, `"q","qty":2`},
		{func(o *order) { o.Named[0] = line{ID: "r"} }, `"p","qty":1,"x":5`, `"r","sku":"","qty":0`},
		{change: func(o *order) { o.Lines = o.Lines[1:]; o.Lines[0].Qty++ }}, // which of the two is this?
	} {
		var d bson.D
		require.NoError(t, bson.UnmarshalExtJSON([]byte(start), false, &d))
		_, err := c.coll.ReplaceOne(t.Context(), item(), d, options.Replace().SetUpsert(true))
		require.NoError(t, err)
		_, version, err := Update(t.Context(), c, 1, func(o *order) error { tc.change(o); return nil })
		if tc.from == "" {
			assert.ErrorIs(t, err, turnlock.ErrInvalid)
		} else {
			require.NoError(t, err)
			assert.Equal(t, versionNow(t, c), version)
		}
		assert.Equal(t, strings.NewReplacer(`"_id":1,`, "", tc.from, tc.to).Replace(start), dataOf(t, c))
	}
}

func TestAChangeToVeryManyFieldsIsStoredLikeAnyOther(t *testing.T) {
	t.Parallel()
	for _, cfg := range []Config{{}, {VersionField: "__v"}} {
		stored := item("kept", "as is", "nested", doc("b", 2))
		want := bson.M{"_id": int32(1), "kept": "as is", "nested": doc("a", "$kept"), "null": nil}
		for i := range manyFields {
			stored = append(stored, bson.E{Key: fmt.Sprint("changed", i), Value: i}, bson.E{Key: fmt.Sprint("gone", i), Value: i})
			want[fmt.Sprint("changed", i)], want[fmt.Sprint("added", i)] = "$kept", bson.A{"$$ROOT"}
		}
		c := wrap(t, plainCollection(t, stored), cfg)
		key, _ := c.Key(1)
		draft, err := c.Draft(t.Context(), key, "consumer")
		require.NoError(t, err)
		require.NoError(t, draft.Save(t.Context(), []byte("earlier")))

		_, version, err := Update(t.Context(), c, 1, func(m *bson.M) error { *m = want; return nil })
		require.NoError(t, err)
		got, now, err := Get[bson.M](t.Context(), c, 1)
		require.NoError(t, err)
		delete(got, "__v")
		assert.Equal(t, want, got)
		assert.Equal(t, version, now)

		draft, err = c.Draft(t.Context(), key, "consumer")
		require.NoError(t, err)
		assert.Equal(t, "earlier", string(draft.Checkpoint()))
		require.NoError(t, Edit(draft, func(m *bson.M) error { *m = bson.M{"_id": 1}; return nil }))
		require.NoError(t, draft.Save(t.Context(), []byte("later")))
		draft, err = c.Draft(t.Context(), key, "consumer")
		require.NoError(t, err)
		assert.Equal(t, "later", string(draft.Checkpoint()))
		assert.Zero(t, draft.read.data.Lookup("kept"))
	}
}
