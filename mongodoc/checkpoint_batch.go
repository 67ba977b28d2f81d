package mongodoc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/combine"
)

// sharedTimeout bounds a request that drafts share, since it waits whole for one document that
// a transaction holds. Whatever it leaves open, each draft settles by itself.
const sharedTimeout = time.Second

// draftCall is a draft's part in a shared read or write.
type draftCall struct {
	id  docID
	raw bson.Raw // what was read, if anything

	write *mongo.UpdateOneModel
	// saved says that every write of the batch matched, and answered that the server said so or not.
	saved, answered bool
}

func (c *Collection) readDraft(ctx context.Context, id docID) (bson.Raw, error) {
	if call := (&draftCall{id: id}); combinable(ctx) && c.drafts.Do(ctx, "read", call, c.readDrafts) == nil && call.raw != nil {
		return call.raw, nil
	}
	return c.find(ctx, c.latest, id, nil)
}

func (c *Collection) readDrafts(ctx context.Context, b *combine.Batch[*draftCall]) (err error) {
	ctx, cancel := context.WithTimeout(ctx, sharedTimeout)
	defer cancel()
	if call := b.Calls[0]; len(b.Calls) == 1 {
		call.raw, err = c.find(ctx, c.latest, call.id, nil)
		return err
	}
	ids := make([]bson.RawValue, len(b.Calls))
	for i, call := range b.Calls {
		ids[i] = call.id.value
	}
	found, err := c.findByID(ctx, c.latest, ids, nil, "")
	for _, call := range b.Calls {
		call.raw = found[call.id.key]
	}
	return err
}

func (c *Collection) writeDrafts(ctx context.Context, b *combine.Batch[*draftCall]) error {
	writes := make([]mongo.WriteModel, len(b.Calls))
	for i, call := range b.Calls {
		writes[i] = call.write
	}
	ctx, cancel := context.WithTimeout(ctx, sharedTimeout)
	defer cancel()
	coll, err := c.writer(ctx)
	if err != nil {
		return err
	}
	if !b.Send() {
		return combine.ErrAgain
	}
	result, err := coll.BulkWrite(ctx, writes, options.BulkWrite().SetOrdered(false))
	for _, call := range b.Calls {
		call.saved, call.answered = err == nil && result.MatchedCount == int64(len(writes)), err == nil
	}
	return nil
}

// write makes a draft's conditional write, which is safe to send twice.
func (d *Draft) write(ctx context.Context, filter bson.D, update any, stamp int64) error {
	c, shared := d.c, combinable(ctx)
	call := &draftCall{write: mongo.NewUpdateOneModel().SetFilter(filter).SetUpdate(update)}
	if shared {
		if err := c.drafts.Do(ctx, "write", call, c.writeDrafts); err != nil || call.saved {
			return err
		}
	}
	// A bulk write reports only totals, so this one may or may not have been among those made.
	matched, err := c.updateOne(ctx, filter, update)
	switch {
	case matched, errors.Is(err, turnlock.ErrRefused), err != nil && !shared:
		return err
	case !shared:
		return turnlock.ErrConflict
	case err == nil:
		var now bson.Raw
		now, err = c.find(ctx, c.coll, d.r.id, doc(d.path+".stamp", 1))
		stored := lookup(now, d.path+".stamp")
		if stored.Equal(int64Value(stamp)) {
			return nil
		}
		if err == nil && call.answered && stored.Equal(d.stored.Lookup("stamp")) {
			return turnlock.ErrConflict
		}
	}
	return fmt.Errorf("%w: %v", turnlock.ErrUnknownOutcome, cmp.Or(err, errDraftUntraced)) //nolint:errorlint // it must not match a definite failure
}

var errDraftUntraced = errors.New("the document has changed, and doesn't show the write")
