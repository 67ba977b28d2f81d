package mongodoc

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock"
)

// raisedDraft returns a draft whose n is one higher.
func raisedDraft(t *testing.T, c *Collection, id any, consumer string) *Draft {
	key, err := c.Key(id)
	require.NoError(t, err)
	d, err := c.Draft(t.Context(), key, consumer)
	require.NoError(t, err)
	require.NoError(t, Edit(d, func(v *struct{ N int }) error { v.N++; return nil }))
	return d
}

func TestEachDraftOfASharedWriteLearnsItsOwnFate(t *testing.T) {
	t.Parallel()
	const documents, changed, refused, deleted = 40, 7, 13, 21
	c := newCollection(t)
	drafts := make([]*Draft, documents)
	together(documents, func(id int) {
		_, err := c.coll.InsertOne(t.Context(), doc("_id", id))
		assert.NoError(t, err)
		drafts[id] = raisedDraft(t, c, id, "log")
	})
	rule := doc("$or", bson.A{doc("_id", doc("$ne", refused)), doc("n", nil)})
	require.NoError(t, c.coll.Database().RunCommand(t.Context(), append(doc("collMod", c.coll.Name()), doc("validator", rule)...)).Err())
	_, err1 := c.coll.UpdateByID(t.Context(), changed, doc("$set", doc("other", 1)))
	_, err2 := c.coll.DeleteOne(t.Context(), doc("_id", deleted))
	require.NoError(t, errors.Join(err1, err2))

	together(documents, func(id int) {
		switch err := drafts[id].Save(t.Context(), []byte{byte(id)}); id {
		case deleted:
			assert.Error(t, err)
		case changed, refused:
			assert.Error(t, err)
			assert.Equal(t, id == refused, errors.Is(err, turnlock.ErrRefused))
			assert.Zero(t, storedInt(t, c, id, "n"))
		default:
			assert.NoError(t, err)
			assert.EqualValues(t, 1, storedInt(t, c, id, "n"))
			assert.Equal(t, []byte{byte(id)}, raisedDraft(t, c, id, "log").Checkpoint())
		}
	})
}

func TestConsumersHaveCheckpointsOfTheirOwn(t *testing.T) {
	t.Parallel()
	c := newCollection(t, doc("_id", 1))
	first, stale := raisedDraft(t, c, 1, "a"), raisedDraft(t, c, 1, "b")
	require.NoError(t, first.Save(t.Context(), []byte("a")))
	assert.ErrorIs(t, stale.Save(t.Context(), []byte("b")), turnlock.ErrConflict)
	assert.Nil(t, raisedDraft(t, c, 1, "b").Checkpoint())
	for _, consumer := range []string{"", "a.b", "$a"} {
		_, err := c.Draft(t.Context(), "1", consumer)
		assert.ErrorIs(t, err, turnlock.ErrInvalid)
	}
}

func TestADraftBehindATransactionHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	direct := newCollection(t, doc("_id", "held"), doc("_id", "free"))
	c, proxy := proxied(t, direct)
	held, free, saved := raisedDraft(t, c, "held", "log"), raisedDraft(t, c, "free", "log"), make(chan error, 1)
	require.NoError(t, transactor(t, direct, TxOptions{}).Run(t.Context(), func(ctx context.Context) error {
		require.NoError(t, raiseN(ctx, direct, "held"))
		sent := proxy.NextRequest("stamp")
		go func() { saved <- held.Save(t.Context(), nil) }()
		<-sent
		return free.Save(t.Context(), nil)
	}))
	assert.Error(t, <-saved)
	assert.EqualValues(t, 1, storedInt(t, c, "held", "n"))
}
