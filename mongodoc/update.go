package mongodoc

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/combine"
	"github.com/turnlock/turnlock/internal/observe"
)

// keptWrites is how many optimistic writes a document remembers, so that a writer whose
// reply was lost can look for its own.
const keptWrites = 32

// Get returns a document and its version, or [turnlock.ErrNotFound].
func Get[T any](ctx context.Context, c *Collection, id any, opts ...Option) (value T, version Version, err error) {
	r, err := c.request(id, 0, opts)
	if err != nil {
		return value, "", err
	}
	rev, err := c.readRevision(ctx, r)
	if err != nil {
		return value, "", c.named(r.id, err)
	}
	return decoded[T](c, rev)
}

// Update reads a document, lets fn change it, and writes it back if nobody has changed it
// meanwhile. Otherwise it backs off and starts again, until ctx ends. It returns the
// document as fn left it. An error from fn is returned as it is, and nothing is written.
//
// fn runs on the calling goroutine, on a private copy, and may run more than once. Keep it
// short and free of side effects: the concurrent calls on a document take turns, and share
// one write. Stored fields that T doesn't have are kept.
func Update[T any](ctx context.Context, c *Collection, id any, fn func(*T) error, opts ...Option) (value T, version Version, err error) {
	if fn == nil {
		return value, "", invalid("the function is nil")
	}
	rev, err := c.change(ctx, "update", id, opts, func(rev *revision) (*revision, bool, error) { return edit(c, rev, fn) })
	if err != nil {
		return value, "", err
	}
	return decoded[T](c, rev)
}

// Replace stores value if the document is still at the given version, and returns the new
// version. Otherwise it fails with a [*ConflictError], or with [turnlock.ErrNotFound]: it
// never creates a document. Stored fields that T doesn't have are kept.
func Replace[T any](ctx context.Context, c *Collection, id any, at Version, value T, opts ...Option) (Version, error) {
	at, err := at.parse()
	if err != nil {
		return "", err
	}
	rev, err := c.change(ctx, "replace", id, opts, func(rev *revision) (*revision, bool, error) {
		if current := c.versionOf(rev); current != at {
			return nil, false, &ConflictError{Given: at, Current: current}
		}
		return edit(c, rev, func(old *T) error { *old = value; return nil })
	})
	if err != nil {
		return "", err
	}
	return c.versionOf(rev), nil
}

// Delete removes a document if it is still at the given version. It fails as [Replace] does.
func (c *Collection) Delete(ctx context.Context, id any, at Version, opts ...Option) error {
	r, err := c.request(id, 0, opts)
	if err != nil {
		return err
	}
	if at, err = at.parse(); err != nil {
		return err
	}
	ctx, report := c.watch.Start(ctx, observe.Document, "delete", r.id.key)
	defer report.End()
	err = combine.Alone(ctx, r, func(ctx context.Context, _ *combine.Batch[*request]) error {
		rev, err := c.readRevision(ctx, r)
		if err != nil {
			return err
		}
		if current := c.versionOf(rev); current != at {
			return &ConflictError{Given: at, Current: current}
		}
		deleted, err := c.deleteOne(ctx, c.admitted(r, c.unchanged(r.id, rev)))
		c.wrote(ctx, "delete", 1, deleted, observe.Conflict, err)
		if err == nil && !deleted {
			return combine.ErrLater // the next read says why
		}
		return err
	})
	return c.named(r.id, report.Result(err))
}

func decoded[T any](c *Collection, rev *revision) (value T, version Version, err error) {
	if err := c.codec.unmarshal(rev.data, &value); err != nil {
		return value, "", fmt.Errorf("mongodoc: %w", err)
	}
	return value, c.versionOf(rev), nil
}

func (c *Collection) readRevision(ctx context.Context, r *request) (*revision, error) {
	raw, err := c.read(ctx, r, nil)
	if err != nil {
		return nil, err
	}
	rev, err := c.revisionOf(raw)
	if err == nil {
		rev.committed = true
	}
	return rev, err
}

// callerError carries an error of the caller's own through the engine.
type callerError struct{ error }

// change runs an optimistic update.
func (c *Collection) change(ctx context.Context, operation string, id any, opts []Option, step combine.Change[*revision]) (*revision, error) {
	r, err := c.request(id, 0, opts)
	if err != nil {
		return nil, err
	}
	ctx, report := c.watch.Start(ctx, observe.Document, operation, r.id.key)
	defer report.End()
	change := func(rev *revision) (*revision, bool, error) {
		next, changed, err := step(rev)
		if err == nil {
			err = r.fence.ended()
		}
		if err != nil {
			return nil, false, callerError{err}
		}
		return next, changed, nil
	}
	var outcome combine.Outcome[*revision]
	if target := (&optimistic{c: c, r: r}); combinable(ctx) {
		outcome, err = c.updates.Update(ctx, r.lane(), target, change)
	} else {
		outcome, err = combine.UpdateAlone(ctx, target, change)
	}
	if own, ok := errors.AsType[callerError](err); ok {
		return nil, report.Refusal(own.error)
	}
	return outcome.State, c.named(r.id, report.Result(err))
}

// optimistic is a [combine.Document].
type optimistic struct {
	c *Collection
	r *request
	// unconfirmed says that the last read could not be confirmed, as on a busy document.
	unconfirmed atomic.Bool
}

// Read prefers the primary's latest state: while a write awaits its majority, the
// committed state is sure to conflict.
func (o *optimistic) Read(ctx context.Context) (*revision, error) {
	if o.unconfirmed.Swap(false) || o.r.fence.lease != nil || inTransaction(ctx) {
		return o.c.readRevision(ctx, o.r)
	}
	if rev := o.c.last.take(o.r.id.key); rev != nil {
		return rev, nil
	}
	raw, err := o.c.find(ctx, o.c.latest, o.r.id, nil)
	if err == nil {
		err = o.c.admit(o.r, raw)
	}
	if err != nil {
		return nil, err
	}
	return o.c.revisionOf(raw)
}

func (o *optimistic) Confirm(ctx context.Context, read *revision) error {
	if !read.committed {
		now, err := o.c.readRevision(ctx, o.r)
		if err != nil {
			return err
		}
		if o.c.versionOf(now) != o.c.versionOf(read) {
			o.unconfirmed.Store(true)
			return turnlock.ErrConflict
		}
	}
	return o.c.flush(ctx)
}

func (o *optimistic) Write(ctx context.Context, read, next *revision, id combine.WriteID) error {
	var writes []byte
	recent := combine.Remember(read.writes, id, keptWrites)
	for _, id := range recent {
		writes = binary.BigEndian.AppendUint64(writes, uint64(id))
	}
	update, err := o.c.diff(read, next, bson.E{Key: o.c.book("writes"), Value: bson.Binary{Data: writes}})
	if err != nil {
		return err
	}
	matched, err := o.c.updateOne(ctx, o.c.admitted(o.r, o.c.unchanged(o.r.id, read)), update)
	if err != nil {
		return err
	}
	if !matched {
		return turnlock.ErrConflict
	}
	if !inTransaction(ctx) {
		o.c.last.keep(o.r.id.key, read, &revision{data: next.data, number: next.number, stored: numberLike(read.stored, next.number), writes: recent})
	}
	return nil
}

func (o *optimistic) Trace(ctx context.Context, read *revision, id combine.WriteID) error {
	now, err := o.c.readRevision(ctx, &request{id: o.r.id})
	if err != nil {
		return err
	}
	// Another program could put the old values back for a copy that is still on its way,
	// or may have replaced the document together with the proof.
	if now.number <= read.number || len(now.writes) == 0 {
		return fmt.Errorf("%w: the reply was lost, and the document has changed without a trace of the write", turnlock.ErrUnknownOutcome)
	}
	return combine.Trace(read.writes, now.writes, id, keptWrites)
}
