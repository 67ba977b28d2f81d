package mongodoc

import (
	"context"
	"math/rand/v2"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Key is an _id as printable text. It is the same for the ids that MongoDB holds equal, such
// as 1 and 1.0.
type Key string

// Key returns the key of an _id.
func (c *Collection) Key(id any) (Key, error) {
	docID, err := c.id(id)
	return Key(docID.key), err
}

// Draft is a document as it was read, with changes that are not stored yet. It is for the
// consumer of a queue or a log, which must store how far it has come by the same write as the
// changes. Package serial is such a consumer. A Draft is for one goroutine and one Save.
// Concurrent drafts of different documents share their reads and their writes.
type Draft struct {
	c          *Collection
	r          *request
	path       string
	read, next *revision
	stored     bson.Raw // the consumer's field, or nil
}

// Draft reads a document for the named consumer, or returns [turnlock.ErrNotFound]. What it
// shows may yet be rolled back, so act on it only once [Draft.Save] has succeeded.
func (c *Collection) Draft(ctx context.Context, key Key, consumer string) (*Draft, error) {
	if consumer == "" || !topLevel(consumer) {
		return nil, invalid("%q can't name a consumer, since it can't name a field", consumer)
	}
	id, err := parseID(string(key))
	if err != nil {
		return nil, err
	}
	r := &request{id: id}
	raw, err := c.readDraft(ctx, id)
	if err == nil {
		err = c.admit(r, raw)
	}
	if err != nil {
		return nil, c.named(id, err)
	}
	if stored := keyOf(raw.Lookup("_id")); stored != id.key {
		return nil, c.named(id, misspelt(stored))
	}
	d := &Draft{c: c, r: r, path: c.book("queue." + consumer)}
	d.stored, _ = lookup(raw, d.path).DocumentOK()
	if d.read, err = c.revisionOf(raw); err != nil {
		return nil, c.named(id, err)
	}
	d.next = d.read
	return d, nil
}

// Checkpoint returns what the consumer last saved in this document, or nil.
func (d *Draft) Checkpoint() []byte {
	_, data, _ := d.stored.Lookup("at").BinaryOK()
	return data
}

// Edit calls fn with a private copy of the draft, and keeps its changes unless it returns an
// error or panics. Fields that T doesn't know survive.
func Edit[T any](d *Draft, fn func(*T) error) error {
	next, _, err := edit(d.c, d.next, fn)
	if err == nil {
		d.next = next
	}
	return err
}

// Save stores the changes and the checkpoint in one write. It returns [turnlock.ErrConflict]
// if the document's data or this consumer's checkpoint has been written since the read, or
// [turnlock.ErrUnknownOutcome] if it can't tell. After either, start again with a new Draft.
func (d *Draft) Save(ctx context.Context, checkpoint []byte) error {
	// The stamp makes each Save a real write, and tells equal checkpoints apart.
	stamp := rand.Int64()
	mine := bson.D{{Key: "stamp", Value: stamp}, {Key: "at", Value: bson.Binary{Data: checkpoint}}}
	update, err := d.c.diff(d.read, d.next, bson.E{Key: d.path, Value: mine})
	if err != nil {
		return d.c.named(d.r.id, err)
	}
	filter := append(d.c.unchanged(d.r.id, d.read), still(d.path+".stamp", d.stored.Lookup("stamp")))
	err = d.write(ctx, d.c.admitted(d.r, filter), update, stamp)
	d.c.watch.Wrote(ctx, "save", 1, err)
	return d.c.named(d.r.id, err)
}
