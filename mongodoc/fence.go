package mongodoc

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/fencing"
)

// Fenced makes a call under a write lease from any store. The call stamps the lease's
// token on the document, and fails with [turnlock.ErrLost] if the lease has ended or a
// later holder of the same lock has stamped it. A holder that was paused thus can't
// overwrite its successor.
//
// Fence your reads too. Otherwise a stale holder's write can land between your read and
// your write. Calls that aren't fenced, or are fenced by another lock, are not held off.
func Fenced(lease *turnlock.Lease) Option {
	return func(r *request) { r.fence.lease, r.given = lease, r.given|withFence }
}

// FencedError is a [turnlock.ErrLost] that the document proved: a later holder has been there.
type FencedError = fencing.Error

// fence is a lease and the path of its lock's stamp. The zero value fences nothing.
type fence struct {
	lease *turnlock.Lease
	path  string
}

func (f *fence) open(c *Collection) error {
	if err := fencing.Usable(f.lease); err != nil {
		return fmt.Errorf("mongodoc: %w", err)
	}
	// Tokens compare only within one lock, so each has a stamp of its own.
	sum := sha256.Sum256([]byte(f.lease.Key()))
	f.path = c.book("fence." + hex.EncodeToString(sum[:8]))
	return nil
}

// ended returns the reason why the lease is over, if it is known to be.
func (f *fence) ended() error {
	if f.lease == nil {
		return nil
	}
	return fencing.Usable(f.lease)
}

// check refuses a document that a later holder has stamped.
func (f *fence) check(raw bson.Raw) error {
	if f.lease == nil {
		return nil
	}
	stamped, _ := lookup(raw, f.path).AsInt64OK()
	return fencing.Check(f.lease, stamped)
}

// stamp adds the token to an update.
func (f *fence) stamp(update bson.D) bson.D {
	if f.lease == nil {
		return update
	}
	return withOperator(update, "$max", bson.E{Key: f.path, Value: f.lease.Token()})
}

// read returns a committed state of a document, or of the given fields and bookkeeping.
// A fenced read leaves its stamp in the same step.
func (c *Collection) read(ctx context.Context, r *request, fields bson.D) (raw bson.Raw, err error) {
	if r.fence.lease == nil {
		raw, err = c.find(ctx, c.coll, r.id, fields)
	} else {
		raw, err = c.findAndUpdate(ctx, r.id.filter(), r.fence.stamp(nil), fields, options.After, readError)
	}
	if err != nil {
		return nil, err
	}
	return raw, c.admit(r, raw)
}
