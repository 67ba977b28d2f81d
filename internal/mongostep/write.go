package mongostep

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/turnlock/turnlock/store"
)

// Writer steps one document at a time.
//
// It sends a plain command, because the driver would make it a retryable write. For each of
// those the server also stores the session's progress and a copy of the document, only to
// recognize a resend, which does a change no harm.
type Writer struct {
	db      *mongo.Database
	command findAndModify
	refused func(error) bool
}

type findAndModify struct {
	Collection string     `bson:"findAndModify"`
	Filter     bson.D     `bson:"query"`
	Pipeline   []bson.Raw `bson:"update"`
	Fields     bson.D     `bson:"fields,omitempty"`
	New        bool       `bson:"new"`
	Upsert     bool       `bson:"upsert"`
	Let        struct {
		Change struct {
			Literal Change `bson:"$literal"`
		} `bson:"change"`
	} `bson:"let"`
	Concern bson.D `bson:"writeConcern"`
}

// WriterOptions says how a [Writer] treats documents.
type WriterOptions struct {
	// Concern comes from [Durable].
	Concern *writeconcern.WriteConcern
	// Create makes a missing document.
	Create bool
	// Fields, if set, is the projection of the result.
	Fields bson.D
	// Refused, if set, reports the errors that the caller takes for refusals, in place of [Classify].
	Refused func(error) bool
}

// NewWriter returns a writer to coll, of which it uses only the name and the client.
func NewWriter(coll *mongo.Collection, opts WriterOptions) *Writer {
	if opts.Refused == nil {
		opts.Refused = func(err error) bool { return errors.Is(Classify(err), store.ErrRefused) }
	}
	return &Writer{coll.Database(), findAndModify{
		Collection: coll.Name(), New: true, Upsert: opts.Create, Fields: opts.Fields,
		Concern: doc("w", opts.Concern.W, "j", opts.Concern.Journal),
	}, opts.Refused}
}

// Step runs a pipeline that reads c as $$change. It returns the new document, or
// mongo.ErrNoDocuments. It tries again once, as the driver would: after a failover, on a
// connection that had died in the pool, or when two clients raced to create the document.
func (w *Writer) Step(ctx context.Context, filter bson.D, pipeline []bson.Raw, c *store.Change) (bson.Raw, error) {
	command := w.command
	command.Filter, command.Pipeline, command.Let.Change.Literal = filter, pipeline, EncodeChange(c)
	raw, err := bson.Marshal(&command) // without the caller's codecs
	if err != nil {
		return nil, err
	}
	reply, err := w.db.RunCommand(ctx, bson.Raw(raw)).Raw()
	if first := err; err != nil && !w.refused(err) && ctx.Err() == nil {
		if reply, err = w.db.RunCommand(ctx, bson.Raw(raw)).Raw(); err != nil && w.refused(err) {
			err = first // which may have been applied
		}
	}
	if err != nil {
		return nil, err
	}
	if stepped, ok := reply.Lookup("value").DocumentOK(); ok {
		return stepped, nil
	}
	return nil, mongo.ErrNoDocuments
}
