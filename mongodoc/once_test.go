package mongodoc

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/once"
)

// ledger is a collection of payments, and its keys.
type ledger struct {
	payments *mongo.Collection
	keys     *Keys
	runs     atomic.Int64
}

func ledgerOn(t *testing.T, payments *mongo.Collection) *ledger {
	db, name := payments.Database(), payments.Name()
	require.NoError(t, db.CreateCollection(t.Context(), name))
	// Keys must stay apart whatever the collation.
	require.NoError(t, db.CreateCollection(t.Context(), name+"keys", options.CreateCollection().SetCollation(&options.Collation{Locale: "en", Strength: 1})))
	keys, err := NewKeys(t.Context(), db.Collection(name+"keys"), KeysOptions{})
	require.NoError(t, err)
	return &ledger{payments: payments, keys: keys}
}

// pay inserts a payment and then calls after, which may be nil.
func (l *ledger) pay(ctx context.Context, key, payload string, after func() error) (once.Result[bson.ObjectID], error) {
	return Once(ctx, l.keys, "pay", key, []byte(payload), func(ctx context.Context) (bson.ObjectID, error) {
		l.runs.Add(1)
		id := bson.NewObjectID()
		_, err := l.payments.InsertOne(ctx, doc("_id", id))
		if err == nil && after != nil {
			err = after()
		}
		return id, err
	})
}

func TestOnceCommitsOneOfManyCopies(t *testing.T) {
	t.Parallel()
	l := ledgerOn(t, plainCollection(t))
	results := make([]once.Result[bson.ObjectID], 50)
	together(len(results), func(i int) {
		var err error
		results[i], err = l.pay(t.Context(), "$k", "5", nil)
		assert.NoError(t, err)
	})
	fresh := 0
	for _, r := range results {
		require.Equal(t, results[0].Value, r.Value)
		if !r.Replayed {
			fresh++
		}
	}
	require.Equal(t, []int{1, 1, 1}, []int{fresh, int(l.runs.Load()), documentsIn(t, l.payments)})

	_, err := l.pay(t.Context(), "$k", "6", nil)
	require.ErrorIs(t, err, once.ErrMismatch)
	other, err := l.pay(t.Context(), "$K", "5", nil)
	require.NoError(t, err)
	require.False(t, other.Replayed)

	raw, err := l.keys.c.coll.FindOne(t.Context(), keyFilter("pay/$k")).Raw()
	require.NoError(t, err)
	require.WithinDuration(t, time.Now().Add(once.DefaultRetention), raw.Lookup(keyExpiryField).Time(), 10*time.Minute)
	require.NoError(t, l.keys.Forget(t.Context(), "pay", "$k"))
	require.ErrorIs(t, l.keys.Forget(t.Context(), "pay", "$k"), turnlock.ErrNotFound)
}

func TestOnceLeavesNothingAfterAFailure(t *testing.T) {
	t.Parallel()
	l := ledgerOn(t, plainCollection(t))
	declined := errors.New("declined")
	_, err := l.pay(t.Context(), "k", "", func() error { return declined })
	require.ErrorIs(t, err, declined)
	require.Panics(t, func() { _, _ = l.pay(t.Context(), "k", "", func() error { panic("crash") }) })
	err = l.keys.tx.Run(t.Context(), func(ctx context.Context) error {
		_, err := l.pay(ctx, "k", "", nil)
		return errors.Join(err, declined)
	})
	require.ErrorIs(t, err, declined)
	require.Zero(t, documentsIn(t, l.payments)+documentsIn(t, l.keys.c.coll))

	for _, replayed := range []bool{false, true} {
		result, err := l.pay(t.Context(), "k", "", func() error { return once.Final(declined) })
		require.ErrorIs(t, err, declined)
		require.Equal(t, once.Result[bson.ObjectID]{Replayed: replayed}, result)
	}
	require.EqualValues(t, 4, l.runs.Load())
	require.Zero(t, documentsIn(t, l.payments))
}

func TestOnceAfterACommitOfUnknownFate(t *testing.T) {
	t.Parallel()
	c, proxy := proxied(t, newCollection(t))
	l := ledgerOn(t, c.coll)
	ctx, cancel := context.WithCancel(t.Context())
	committed := proxy.DropNextReply("commitTransaction")
	go func() {
		select {
		case <-committed:
		case <-ctx.Done():
		}
		cancel()
	}()
	_, err := l.pay(ctx, "k", "", nil)
	require.ErrorIs(t, err, turnlock.ErrUnknownOutcome)
	again, err := l.pay(t.Context(), "k", "", nil)
	require.NoError(t, err)
	require.True(t, again.Replayed)
	require.Equal(t, 1, documentsIn(t, l.payments))
}

func TestOnceWithATooLargeResult(t *testing.T) {
	t.Parallel()
	l := ledgerOn(t, plainCollection(t))
	large := func(context.Context) (string, error) { return strings.Repeat("x", 17<<20), nil }
	first, err := Once(t.Context(), l.keys, "s", "k", nil, large)
	require.NoError(t, err)
	require.False(t, first.Stored)
	_, err = Once(t.Context(), l.keys, "s", "k", nil, large)
	require.ErrorIs(t, err, once.ErrNoResult)
}
