package mongodoc

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
)

type employee struct {
	ID     bson.ObjectID `bson:"_id,omitempty"`
	Org    string        `bson:"org"`
	Number int           `bson:"number"`
	Copy   int           `bson:"copy"`
}

func addIndex(t *testing.T, c *Collection, opts *options.IndexOptionsBuilder, fields ...string) {
	var keys bson.D
	for _, field := range fields {
		keys = append(keys, bson.E{Key: field, Value: 1})
	}
	_, err := c.coll.Indexes().CreateOne(t.Context(), mongo.IndexModel{Keys: keys, Options: opts})
	require.NoError(t, err)
}

func uniqueOn(t *testing.T, opts *options.IndexOptionsBuilder, fields ...string) *Unique {
	c := newCollection(t)
	addIndex(t, c, opts.SetUnique(true), fields...)
	u, err := c.Unique(t.Context(), fields...)
	require.NoError(t, err)
	return u
}

func documentsIn(t *testing.T, coll *mongo.Collection) int {
	n, err := coll.CountDocuments(t.Context(), bson.D{})
	require.NoError(t, err)
	return int(n)
}

func TestInsertOnceGivesAllCopiesOneDocument(t *testing.T) {
	t.Parallel()
	u := uniqueOn(t, options.Index(), "org", "number")
	tx, err := NewTransactor(u.c.coll.Database().Client(), TxOptions{})
	require.NoError(t, err)
	for number := range 5 {
		var inserts atomic.Int64
		got := make([]employee, 30)
		together(len(got), func(i int) {
			var inserted bool
			insert := func(ctx context.Context) (err error) {
				got[i], inserted, err = InsertOnce(ctx, u, employee{Org: "$org", Number: number, Copy: i})
				return err
			}
			if i%3 == 0 {
				assert.NoError(t, tx.Run(t.Context(), insert))
			} else {
				assert.NoError(t, insert(t.Context()))
			}
			if inserted {
				inserts.Add(1)
			}
			assert.Equal(t, inserted, got[i].Copy == i)
		})
		require.EqualValues(t, 1, inserts.Load())
		for _, e := range got {
			require.Equal(t, got[0], e)
		}
		require.EqualValues(t, got[0].Copy, storedInt(t, u.c, got[0].ID, "copy"))
	}
	require.Equal(t, 5, documentsIn(t, u.c.coll))
}

func TestOnAStandaloneServerInsertOnceWorksAndKeysAreRefused(t *testing.T) {
	t.Parallel()
	coll := connect(t, testserver.Shared(t, testserver.Mongo()).URL).Database(testserver.MongoDatabase).Collection(rand.Text())
	_, err := NewKeys(t.Context(), coll, KeysOptions{})
	require.ErrorContains(t, err, "standalone")

	c := wrap(t, coll, Config{})
	addIndex(t, c, options.Index().SetUnique(true), "number")
	u, err := c.Unique(t.Context(), "number")
	require.NoError(t, err)
	together(20, func(i int) {
		stored, inserted, err := InsertOnce(t.Context(), u, employee{Copy: i})
		assert.NoError(t, err)
		assert.Equal(t, inserted, stored.Copy == i)
	})
	require.Equal(t, 1, documentsIn(t, coll))
}

func TestInsertOnceNeedsItsIndex(t *testing.T) {
	t.Parallel()
	c := newCollection(t)
	addIndex(t, c, options.Index(), "plain")
	addIndex(t, c, options.Index().SetUnique(true).SetPartialFilterExpression(doc("active", true)), "partial")
	addIndex(t, c, options.Index().SetUnique(true).SetHidden(true), "hidden")
	addIndex(t, c, options.Index().SetUnique(true), "org", "number")
	for field, cause := range map[string]string{"plain": "not unique", "partial": "is partial", "hidden": "is hidden", "org": "there is none"} {
		_, err := c.Unique(t.Context(), field)
		require.ErrorIs(t, err, turnlock.ErrRefused)
		require.ErrorContains(t, err, cause)
	}
	u, err := c.Unique(t.Context(), "number", "org")
	require.NoError(t, err)
	for _, drop := range []func() error{
		func() error { return c.coll.Indexes().DropAll(t.Context()) },
		func() error { return c.coll.Drop(t.Context()) },
	} {
		require.NoError(t, drop())
		_, _, err = InsertOnce(t.Context(), u, employee{})
		require.ErrorIs(t, err, turnlock.ErrRefused)
		require.Zero(t, documentsIn(t, c.coll))
	}
	_, err = newCollection(t).Unique(t.Context(), "org")
	require.ErrorContains(t, err, "there is none")
}

func TestInsertOnceComparesAsTheIndexDoes(t *testing.T) {
	t.Parallel()
	u := uniqueOn(t, options.Index().SetCollation(&options.Collation{Locale: "en", Strength: 2, NumericOrdering: true}), "user.email")
	insert := func(email any) bool {
		_, inserted, err := InsertOnce(t.Context(), u, bson.M{"user": bson.M{"email": email, "name": "Ann"}})
		require.NoError(t, err)
		return inserted
	}
	require.True(t, insert("ann1@shop.test"))
	require.False(t, insert("ANN01@shop.test"))
	require.True(t, insert(bson.Regex{Pattern: ".*"}))
	require.True(t, insert(doc("$ne", "")))
	for _, bad := range []bson.M{{}, {"user": bson.M{"email": nil}}, {"user": bson.M{"email": bson.A{"a"}}}, {"user": bson.M{"email": "a"}, "a.b": 1}} {
		_, _, err := InsertOnce(t.Context(), u, bad)
		require.ErrorIs(t, err, turnlock.ErrInvalid)
	}
}

func TestInsertOnceTellsAnotherIndexApart(t *testing.T) {
	t.Parallel()
	u := uniqueOn(t, options.Index(), "number")
	first, _, err := InsertOnce(t.Context(), u, &employee{Number: 1})
	require.NoError(t, err)
	_, inserted, err := InsertOnce(t.Context(), u, employee{ID: first.ID, Number: 2})
	require.False(t, inserted)
	require.ErrorIs(t, err, turnlock.ErrRefused)
	require.True(t, mongo.IsDuplicateKeyError(err))

	byID, err := u.c.Unique(t.Context(), "_id")
	require.NoError(t, err)
	existing, inserted, err := InsertOnce(t.Context(), byID, &employee{ID: first.ID, Number: 2})
	require.NoError(t, err)
	require.False(t, inserted)
	require.Equal(t, first, existing)
}

func TestInsertOnceKnowsItsOwnInsertAfterALostReply(t *testing.T) {
	t.Parallel()
	c, proxy := proxied(t, uniqueOn(t, options.Index(), "number").c)
	u, err := c.Unique(t.Context(), "number")
	require.NoError(t, err)
	lost := proxy.CloseOnNextReply("findAndModify")
	_, inserted, err := InsertOnce(t.Context(), u, employee{})
	<-lost
	require.NoError(t, err)
	require.True(t, inserted)
}

func TestInsertOnceComparesByTheIndexAndNotByTheCollection(t *testing.T) {
	t.Parallel()
	c := newCollection(t)
	require.NoError(t, c.coll.Drop(t.Context()))
	caseless := options.CreateCollection().SetCollation(&options.Collation{Locale: "en", Strength: 2})
	require.NoError(t, c.coll.Database().CreateCollection(t.Context(), c.coll.Name(), caseless))
	addIndex(t, c, options.Index().SetUnique(true).SetCollation(&options.Collation{Locale: "simple"}), "org")
	u, err := c.Unique(t.Context(), "org")
	require.NoError(t, err)
	for _, org := range []string{"acme", "ACME"} {
		stored, _, err := InsertOnce(t.Context(), u, employee{Org: org})
		require.NoError(t, err)
		require.Equal(t, org, stored.Org)
	}
}
