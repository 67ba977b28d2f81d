package mongodoc

import (
	"context"
	"fmt"
	"math"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
)

// MaxOpID is the longest operation id, in bytes.
const MaxOpID = 1024

// bookFormat is the layout of the bookkeeping that this release writes. A later one names
// itself in the subfield "format".
const bookFormat = 1

// Option adjusts one call. A call refuses an option that doesn't apply to it.
type Option func(*request)

// optionSet has a bit for each kind of option.
type optionSet uint8

const (
	withOpID optionSet = 1 << iota
	withFloor
	withCeiling
	withFence
	withReturning
)

var optionNames = map[optionSet]string{withOpID: "OpID", withFloor: "Floor", withCeiling: "Ceiling", withFence: "Fenced", withReturning: "Returning"}

// request is a document and the options of a call on it.
type request struct {
	id             docID
	given          optionSet
	opID           string
	floor, ceiling int64
	fence          fence
	returning      *int64
}

// OpID names a guarded update, so that repeating it changes nothing and reports a replay.
// That makes a retry after [turnlock.ErrUnknownOutcome] safe. The id is checked before the
// guard, and is remembered for at least [Config.Remember] if the call changed something.
//
// An id counts for one document, field and kind of call, so an order's id can name both
// its take and the add that undoes it. Repeating it with another amount is
// [turnlock.ErrInvalid].
func OpID(id string) Option { return func(r *request) { r.opID, r.given = id, r.given|withOpID } }

// Floor is the least that a take may leave. The default is 0.
func Floor(n int64) Option { return func(r *request) { r.floor, r.given = n, r.given|withFloor } }

// Ceiling is the most that an add may reach. The default is the largest int64.
func Ceiling(n int64) Option { return func(r *request) { r.ceiling, r.given = n, r.given|withCeiling } }

// Returning has a take or an add that succeeds leave the number just after it in *value.
// For a replay that is the present number. It makes the write dearer for the server.
func Returning(value *int64) Option {
	return func(r *request) { r.returning, r.given = value, r.given|withReturning }
}

func parseOptions(allowed optionSet, opts []Option) (*request, error) {
	r := &request{ceiling: math.MaxInt64}
	for _, opt := range opts {
		if opt != nil {
			opt(r)
		}
	}
	if extra := r.given &^ allowed; extra != 0 {
		return nil, invalid("the option %s doesn't apply to this call", optionNames[extra&-extra])
	}
	if r.given&withOpID != 0 && (r.opID == "" || len(r.opID) > MaxOpID) {
		return nil, invalid("the operation id has %d bytes, and must have 1 to %d", len(r.opID), MaxOpID)
	}
	return r, nil
}

// request checks a call's document and options. Every call may be fenced.
func (c *Collection) request(id any, allowed optionSet, opts []Option) (*request, error) {
	r, err := parseOptions(allowed|withFence, opts)
	if err != nil {
		return nil, err
	}
	if r.id, err = c.id(id); err != nil {
		return nil, err
	}
	if r.given&withFence != 0 {
		if err := r.fence.open(c); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// lane is equal for the requests that may share a write.
func (r *request) lane() string {
	if r.fence.lease == nil {
		return r.id.key
	}
	return r.id.key + "\x00" + r.fence.path + strconv.FormatInt(r.fence.lease.Token(), 10)
}

// combinable is false for a call in a session, whose write must be made in that session.
func combinable(ctx context.Context) bool { return mongo.SessionFromContext(ctx) == nil }

// admitted adds to a filter what [Collection.admit] checks.
func (c *Collection) admitted(r *request, filter bson.D) bson.D {
	filter = append(filter, bson.E{Key: c.book("format"), Value: notAbove(bookFormat)})
	if r.fence.lease != nil {
		filter = append(filter, bson.E{Key: r.fence.path, Value: notAbove(r.fence.lease.Token())})
	}
	return filter
}

func notAbove(n int64) bson.D { return doc("$not", doc("$gt", n)) }

// admit says why a request may not touch a document, or returns nil.
func (c *Collection) admit(r *request, raw bson.Raw) error {
	if format, _ := raw.Lookup(c.field, "format").AsInt64OK(); format > bookFormat {
		return fmt.Errorf("%w: its bookkeeping has format %d, from a later release", turnlock.ErrRefused, format)
	}
	return r.fence.check(raw)
}

// find reads a document, or the given fields of it.
func (c *Collection) find(ctx context.Context, from *mongo.Collection, id docID, fields bson.D) (bson.Raw, error) {
	ctx, cancel := c.bounded(ctx)
	defer cancel()
	opts := options.FindOne()
	if fields != nil {
		opts.SetProjection(fields)
	}
	raw, err := from.FindOne(ctx, id.filter(), opts).Raw()
	return raw, readError(ctx, err)
}

// updateOne reports whether the filter matched, and so whether the update was made.
func (c *Collection) updateOne(ctx context.Context, filter bson.D, update any) (bool, error) {
	ctx, cancel := c.bounded(ctx)
	defer cancel()
	coll, err := c.writer(ctx)
	if err != nil {
		return false, err
	}
	result, err := coll.UpdateOne(ctx, filter, update)
	return err == nil && result.MatchedCount == 1, writeError(ctx, err)
}

// deleteOne is [Collection.updateOne] for a delete.
func (c *Collection) deleteOne(ctx context.Context, filter bson.D) (bool, error) {
	ctx, cancel := c.bounded(ctx)
	defer cancel()
	coll, err := c.writer(ctx)
	if err != nil {
		return false, err
	}
	result, err := coll.DeleteOne(ctx, filter)
	return err == nil && result.DeletedCount == 1, writeError(ctx, err)
}

// flush comes before a success that rests on a read alone, such as a replay. A standalone
// server shows a write before its journal has it, and an empty write waits for the journal.
func (c *Collection) flush(ctx context.Context) error {
	ctx, cancel := c.bounded(ctx)
	defer cancel()
	to, err := c.writers(ctx)
	if err != nil || !to.standalone {
		return err
	}
	_, err = to.docs.UpdateOne(ctx, doc("_id", doc("$in", bson.A{})), doc("$inc", bson.D{c.bump()}))
	return readError(ctx, err)
}

// findAndUpdate returns the document that the filter matched, or the given fields of it.
func (c *Collection) findAndUpdate(ctx context.Context, filter, update, fields bson.D, state options.ReturnDocument, classify func(context.Context, error) error) (bson.Raw, error) {
	ctx, cancel := c.bounded(ctx)
	defer cancel()
	coll, err := c.writer(ctx)
	if err != nil {
		return nil, err
	}
	opts := options.FindOneAndUpdate().SetReturnDocument(state)
	if fields != nil {
		opts.SetProjection(fields)
	}
	raw, err := coll.FindOneAndUpdate(ctx, filter, update, opts).Raw()
	return raw, classify(ctx, err)
}

// withOperator adds elements to one operator of an update, whose values are all bson.D.
func withOperator(update bson.D, operator string, elements ...bson.E) bson.D {
	if len(elements) == 0 {
		return update
	}
	for i, e := range update {
		if present, ok := e.Value.(bson.D); ok && e.Key == operator {
			present = append(present, elements...)
			update[i].Value = present
			return update
		}
	}
	return append(update, bson.E{Key: operator, Value: bson.D(elements)})
}
