package mongodoc

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
)

func transactor(t testing.TB, c *Collection, opts TxOptions) *Transactor {
	t.Helper()
	tx, err := NewTransactor(c.coll.Database().Client(), opts)
	require.NoError(t, err)
	return tx
}

// raiseN adds one to the field n of a document, with the plain driver.
func raiseN(ctx context.Context, c *Collection, id any) error {
	_, err := c.coll.UpdateByID(ctx, id, doc("$inc", doc("n", 1)))
	return err
}

func TestTransactionsLoseNoCountAndRunEachHookOnce(t *testing.T) {
	t.Parallel()
	c := newCollection(t, doc("_id", "a"), doc("_id", "b"))
	tx := transactor(t, c, TxOptions{})
	hooks := make([]int, 12)
	together(len(hooks), func(i int) {
		assert.NoError(t, tx.Run(t.Context(), func(ctx context.Context) error {
			assert.NoError(t, AfterCommit(ctx, func(ctx context.Context) {
				assert.False(t, inTransaction(ctx))
				assert.Positive(t, storedInt(t, c, "b", "n"))
				hooks[i]++
			}))
			var a struct{ N int }
			if err := c.coll.FindOne(ctx, doc("_id", "a")).Decode(&a); err != nil {
				return err
			}
			_, err := c.coll.UpdateMany(ctx, bson.D{}, doc("$set", doc("n", a.N+1)))
			return err
		}))
		assert.Equal(t, 1, hooks[i])
	})
	assert.EqualValues(t, len(hooks), storedInt(t, c, "a", "n"))
	assert.EqualValues(t, len(hooks), storedInt(t, c, "b", "n"))
}

func TestAFailedTransactionLeavesNothingAndBlocksNobody(t *testing.T) {
	t.Parallel()
	boom := errors.New("boom")
	for name, end := range map[string]func(ctx context.Context, tx *Transactor, cancel func()) error{
		"error":  func(context.Context, *Transactor, func()) error { return boom },
		"panic":  func(context.Context, *Transactor, func()) error { panic(boom) },
		"cancel": func(_ context.Context, _ *Transactor, cancel func()) error { cancel(); return nil },
		"ignored error of a nested call": func(ctx context.Context, tx *Transactor, _ func()) error {
			_ = tx.Run(ctx, func(context.Context) error { return boom })
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCollection(t, doc("_id", "a"))
			tx := transactor(t, c, TxOptions{})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			err := func() (err error) {
				defer func() {
					if r := recover(); r != nil {
						err = r.(error)
					}
				}()
				return tx.Run(ctx, func(ctx context.Context) error {
					require.NoError(t, raiseN(ctx, c, "a"))
					require.NoError(t, AfterCommit(ctx, func(context.Context) { t.Error("the hook ran") }))
					return end(ctx, tx, cancel)
				})
			}()
			assert.True(t, errors.Is(err, boom) || errors.Is(err, context.Canceled), "%v", err)
			assert.NotErrorIs(t, err, turnlock.ErrUnknownOutcome)

			soon, stop := context.WithTimeout(t.Context(), 20*time.Second) // an open one blocks for 60
			defer stop()
			require.NoError(t, raiseN(soon, c, "a"))
			assert.EqualValues(t, 1, storedInt(t, c, "a", "n"))
		})
	}
}

func TestASwallowedDuplicateKeyIsNamed(t *testing.T) {
	t.Parallel()
	c := newCollection(t, doc("_id", "a"))
	runs := 0
	err := transactor(t, c, TxOptions{}).Run(t.Context(), func(ctx context.Context) error {
		runs++
		_, _ = c.coll.InsertOne(ctx, doc("_id", "a"))
		return nil
	})
	assert.ErrorIs(t, err, turnlock.ErrRefused)
	assert.ErrorContains(t, err, "ignores an error such as a duplicate key")
	assert.Equal(t, maxSilentAborts, runs)
}

func TestTransactionsStopAtTheirAttemptsAndTheirTime(t *testing.T) {
	t.Parallel()
	c := newCollection(t, doc("_id", "a"))
	require.NoError(t, transactor(t, c, TxOptions{}).Run(t.Context(), func(ctx context.Context) error {
		require.NoError(t, raiseN(ctx, c, "a")) // in the way of the others
		runs := 0
		rival := func(ctx context.Context) error { runs++; return raiseN(ctx, c, "a") }

		assert.ErrorIs(t, transactor(t, c, TxOptions{Attempts: 4}).Run(t.Context(), rival), turnlock.ErrConflict)
		assert.Equal(t, 4, runs)

		err := transactor(t, c, TxOptions{Attempts: 1e9, Timeout: 300 * time.Millisecond}).Run(t.Context(), rival)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NotErrorIs(t, err, turnlock.ErrUnknownOutcome)
		return nil
	}))
	assert.EqualValues(t, 1, storedInt(t, c, "a", "n"))
}

func TestALostCommitReplyIsAskedForAgain(t *testing.T) {
	t.Parallel()
	direct := newCollection(t, doc("_id", "a"))
	c, proxy := proxied(t, direct, options.Client().SetRetryWrites(false))
	proxy.DropNextReply("commitTransaction")
	runs, hooks := 0, 0
	require.NoError(t, transactor(t, c, TxOptions{}).Run(t.Context(), func(ctx context.Context) error {
		runs++
		return errors.Join(AfterCommit(ctx, func(context.Context) { hooks++ }), raiseN(ctx, c, "a"))
	}))
	assert.Equal(t, []int{1, 1}, []int{runs, hooks})
	assert.EqualValues(t, 1, storedInt(t, direct, "a", "n"))
}

func TestAnUnansweredCommitIsUnknownAndNeverRunsAgain(t *testing.T) {
	t.Parallel()
	direct := newCollection(t, doc("_id", "a"))
	c, proxy := proxied(t, direct)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	answered := proxy.DropNextReply("commitTransaction")
	go func() {
		<-answered
		proxy.Cut()
		time.AfterFunc(200*time.Millisecond, cancel)
	}()
	runs := 0
	err := transactor(t, c, TxOptions{}).Run(ctx, func(ctx context.Context) error {
		runs++
		return errors.Join(AfterCommit(ctx, func(context.Context) { t.Error("the hook ran") }), raiseN(ctx, c, "a"))
	})
	require.NoError(t, proxy.Heal())
	assert.ErrorIs(t, err, turnlock.ErrUnknownOutcome)
	assert.Equal(t, 1, runs)
	assert.EqualValues(t, 1, storedInt(t, direct, "a", "n"))
}

func TestOnlyTheServerCanSayThatACommitWasAborted(t *testing.T) {
	t.Parallel()
	assert.True(t, aborted(mongo.CommandError{Code: codeNoSuchTransaction, Labels: []string{labelTransient}}))
	assert.False(t, aborted(mongo.CommandError{Message: "connection pool was cleared", Labels: []string{labelTransient}}))
	assert.False(t, aborted(mongo.CommandError{Code: codeNoSuchTransaction}))
}

func TestAStandaloneServerIsRefusedBeforeTheCallbackRuns(t *testing.T) {
	t.Parallel()
	tx, err := NewTransactor(connect(t, testserver.Shared(t, testserver.Mongo()).URL), TxOptions{})
	require.NoError(t, err)
	err = tx.Run(t.Context(), func(context.Context) error { t.Error("it ran"); return nil })
	assert.ErrorIs(t, err, turnlock.ErrRefused)
	assert.ErrorContains(t, err, "replica set")
}

func TestMisusedTransactionsAreRefused(t *testing.T) {
	t.Parallel()
	c := newCollection(t, doc("_id", "a"))
	for _, opts := range []TxOptions{{Attempts: -1}, {Timeout: 30}, {Timeout: -time.Second}} {
		_, err := NewTransactor(c.coll.Database().Client(), opts)
		assert.ErrorIs(t, err, turnlock.ErrInvalid)
	}
	hook := func(context.Context) { t.Error("the hook ran") }
	assert.ErrorIs(t, AfterCommit(t.Context(), hook), turnlock.ErrInvalid)

	var late context.Context
	tx, foreign := transactor(t, c, TxOptions{}), transactor(t, newCollection(t), TxOptions{})
	require.NoError(t, tx.Run(t.Context(), func(ctx context.Context) error { late = ctx; return nil }))
	assert.ErrorIs(t, AfterCommit(late, hook), turnlock.ErrInvalid)
	assert.Error(t, raiseN(late, c, "a"))

	assert.ErrorIs(t, tx.Run(t.Context(), func(ctx context.Context) error {
		return foreign.Run(ctx, func(context.Context) error { t.Error("it ran"); return nil })
	}), turnlock.ErrInvalid)
}
