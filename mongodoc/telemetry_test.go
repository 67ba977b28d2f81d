package mongodoc

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/observetest"
)

func watchedCollection(t *testing.T) (*Collection, *observetest.Recorder) {
	t.Parallel()
	rec := observetest.New(t)
	return wrap(t, plainCollection(t, bson.M{"_id": "kettle", "stock": 2}), Config{Telemetry: rec.Telemetry}), rec
}

func TestTelemetryCountsAConflictAndItsRetry(t *testing.T) {
	c, rec := watchedCollection(t)
	ctx, other, runs := t.Context(), another(t, c), 0
	_, _, err := Update(ctx, c, "kettle", func(d *struct{ Stock int }) (err error) {
		if d.Stock, runs = 10, runs+1; runs == 1 {
			_, err = other.Add(ctx, "kettle", "stock", 1)
		}
		return err
	})
	require.NoError(t, err)
	_, _, err = Update(ctx, c, "kettle", func(*struct{}) error { return errors.New("the password is hunter2") })
	require.Error(t, err)

	assert.Equal(t, 1.0, rec.Sum("document.writes", "db.system.name=mongodb", "db.collection.name="+c.coll.Name(), "outcome=conflict"))
	assert.Equal(t, 1.0, rec.Sum("document.writes", "outcome=ok"))
	assert.Equal(t, 1.0, rec.Sum("document.retries"))
	assert.Equal(t, 2.0, rec.Sum("document.batch.size"))
	assert.Len(t, rec.Spans("turnlock.document update", `id="kettle"`, "outcome=ok"), 1)
	assert.Len(t, rec.Spans("turnlock.document update", "outcome=declined"), 1)
	assert.NotContains(t, rec.Labels(), "kettle")
	assert.NotContains(t, rec.Everything(), "hunter2")
}

func TestTelemetryDoesNotTakeSoldOutForAConflict(t *testing.T) {
	c, rec := watchedCollection(t)
	for range 2 {
		_, err := c.Take(t.Context(), "kettle", "stock", 2, OpID("order-1"))
		require.NoError(t, err)
	}
	_, err := c.Take(t.Context(), "kettle", "stock", 1)
	require.ErrorIs(t, err, ErrInsufficient)

	for _, outcome := range []string{"ok", "replayed", "declined"} {
		assert.Equal(t, 1, rec.Count("document.duration", "operation=take", "outcome="+outcome), outcome)
	}
	assert.Positive(t, rec.Sum("document.writes", "outcome=missed"))
	assert.Zero(t, rec.Sum("document.writes", "outcome=conflict"))
}

func TestTelemetryCountsRollbacksByCause(t *testing.T) {
	c, rec := watchedCollection(t)
	tx, err := NewTransactor(c.coll.Database().Client(), TxOptions{Telemetry: rec.Telemetry})
	require.NoError(t, err)
	other, runs := another(t, c), 0
	require.NoError(t, tx.Run(t.Context(), func(ctx context.Context) error {
		_, _, err := Get[bson.M](ctx, c, "kettle") // fixes the snapshot
		if runs++; err == nil && runs == 1 {
			_, err = other.Add(t.Context(), "kettle", "stock", 1)
		}
		if err == nil {
			_, err = c.Add(ctx, "kettle", "stock", 1)
		}
		return err
	}))
	require.Error(t, tx.Run(t.Context(), func(context.Context) error { return errors.New("no") }))

	assert.Positive(t, rec.Sum("transaction.rollbacks", "outcome=conflict"))
	assert.Equal(t, 1.0, rec.Sum("transaction.rollbacks", "outcome=failed"))
	assert.Equal(t, float64(runs), rec.Sum("transaction.rollbacks"))
	assert.Equal(t, float64(runs-1), rec.Sum("transaction.retries"))
	committed, adds := rec.Spans("turnlock.transaction", "outcome=ok"), rec.Spans("turnlock.document add", "outcome=ok")
	require.Len(t, committed, 1)
	require.Len(t, adds, 1)
	assert.Equal(t, committed[0].SpanContext(), adds[0].Parent())
}

func TestWhatIsMadeFromACollectionSharesItsTelemetry(t *testing.T) {
	c, rec := watchedCollection(t)
	ctx := t.Context()
	locks, err := c.Locks(ctx, turnlock.Config{})
	require.NoError(t, err)
	defer locks.Close()
	require.NoError(t, locks.WithLock(ctx, "kettle", func(context.Context, *Lease) error { return nil }))
	assert.Equal(t, 1, rec.Count("lock.hold.duration"))

	carts, err := c.Reservations(ctx, "stock", ReservationOptions{})
	require.NoError(t, err)
	keys, err := NewKeys(ctx, plainCollection(t), KeysOptions{Telemetry: rec.Telemetry})
	require.NoError(t, err)
	for range 2 {
		_, err = carts.Reserve(ctx, "order-1", Item{ID: "kettle", Quantity: 1})
		require.NoError(t, err)
		_, err = Once(ctx, keys, "pay", "order-1", nil, func(context.Context) (int, error) { return 1, nil })
		require.NoError(t, err)
	}
	for _, outcome := range []string{"outcome=ok", "outcome=replayed"} {
		assert.Equal(t, 1, rec.Count("document.duration", "operation=reserve", outcome), outcome)
		assert.Equal(t, 1, rec.Count("once.duration", "db.system.name=mongodb", outcome), outcome)
	}
	assert.Equal(t, 2, rec.Count("transaction.duration", "db.collection.name="+c.coll.Name(), "outcome=ok"))
}
