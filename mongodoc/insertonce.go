package mongodoc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/observe"
)

// insertAttempts bounds the tries of an insert that meets a duplicate key. The second finds
// the winner's document, unless that was deleted at once or the key is of another index.
const insertAttempts = 3

// Unique is a unique index that [InsertOnce] can rely on.
type Unique struct {
	c         *Collection
	name      string
	fields    []string
	collation *options.Collation
}

// indexSpec is an item of listIndexes.
type indexSpec struct {
	Name      string             `bson:"name"`
	Key       bson.D             `bson:"key"`
	Unique    bool               `bson:"unique"`
	Hidden    bool               `bson:"hidden"`
	Partial   bson.Raw           `bson:"partialFilterExpression"`
	Collation *options.Collation `bson:"collation"`
}

// Unique finds the unique index on exactly these fields, in any order. It returns
// [turnlock.ErrRefused] if there is none, or it is partial or hidden. Call it at start-up,
// outside any transaction. It never builds an index, which can take hours.
func (c *Collection) Unique(ctx context.Context, fields ...string) (*Unique, error) {
	if len(fields) == 0 || slices.Contains(fields, "") {
		return nil, invalid("Unique needs the names of the index's fields")
	}
	ctx, cancel := c.bounded(ctx)
	defer cancel()
	var specs []bson.Raw
	cursor, err := c.latest.Indexes().List(ctx)
	if err == nil {
		err = cursor.All(ctx, &specs)
	}
	if err != nil {
		return nil, fmt.Errorf("mongodoc: %s: listing indexes: %w", c.coll.Name(), readError(ctx, err))
	}
	u := &Unique{c: c, fields: slices.Clone(fields)}
	why := "there is none"
	for _, raw := range specs {
		var spec indexSpec
		if err := bson.Unmarshal(raw, &spec); err != nil {
			return nil, u.named(fmt.Errorf("%w: reading an index: %w", turnlock.ErrRefused, err))
		}
		switch {
		case !spec.covers(fields):
		case !spec.Unique && spec.Name != "_id_":
			why = fmt.Sprintf("%q is not unique", spec.Name)
		case spec.Partial != nil:
			why = fmt.Sprintf("%q is partial, and lets other documents repeat", spec.Name)
		case spec.Hidden:
			why = fmt.Sprintf("%q is hidden", spec.Name)
		default:
			// Without one of its own, a query would go by the collection's collation.
			u.name, u.collation = spec.Name, cmp.Or(spec.Collation, &options.Collation{Locale: "simple"})
			return u, nil
		}
	}
	return nil, u.named(fmt.Errorf("%w: only a unique index on these fields stops duplicates, and %s", turnlock.ErrRefused, why))
}

func (s *indexSpec) covers(fields []string) bool {
	return len(s.Key) == len(fields) && !slices.ContainsFunc(s.Key, func(e bson.E) bool { return !slices.Contains(fields, e.Key) })
}

// InsertOnce inserts document, unless one with the same values in the index's fields exists.
// It returns the document that the collection then has, with its _id, and whether this call
// inserted it. Values compare by the index's collation, and none may be missing, null or an
// array. If the index has been dropped, or the document breaks another unique index, the error
// is [turnlock.ErrRefused]. After [turnlock.ErrUnknownOutcome] it is safe to call again.
func InsertOnce[T any](ctx context.Context, u *Unique, document T) (stored T, inserted bool, err error) {
	ctx, report := u.c.watch.Start(ctx, observe.Document, "insert_once", "")
	defer report.End()
	raw, err := u.c.codec.marshal(document)
	if err == nil {
		raw, inserted, err = u.insert(ctx, raw)
	}
	if err == nil {
		err = u.c.codec.unmarshal(raw, &stored)
	}
	if report.Result(err) == nil && !inserted {
		report.Set(observe.Replayed)
	}
	return stored, inserted, u.named(err)
}

func (u *Unique) insert(ctx context.Context, document bson.Raw) (stored bson.Raw, inserted bool, err error) {
	filter, err := u.filter(document)
	if err == nil {
		document, err = insertable(document)
	}
	if err != nil {
		return nil, false, err
	}
	ctx, cancel := u.c.bounded(ctx)
	defer cancel()
	coll, err := u.c.writer(ctx)
	if err != nil {
		return nil, false, err
	}
	// An upsert, since a duplicate key would abort a transaction. With the hint, the server
	// itself refuses once the index is gone.
	opts := options.FindOneAndUpdate().SetUpsert(true).SetHint(u.name).SetCollation(u.collation)
	for attempt := 1; ; attempt++ {
		stored, err = coll.FindOneAndUpdate(ctx, filter, doc("$setOnInsert", document), opts).Raw()
		if errors.Is(err, mongo.ErrNoDocuments) {
			return document, true, nil
		}
		if !mongo.IsDuplicateKeyError(err) || inTransaction(ctx) || attempt == insertAttempts {
			return stored, false, writeError(ctx, err)
		}
	}
}

func (u *Unique) filter(document bson.Raw) (filter bson.D, _ error) {
	for _, field := range u.fields {
		value := lookup(document, field)
		if value.IsZero() || value.Type == bson.TypeNull || value.Type == bson.TypeArray {
			return nil, fmt.Errorf("%w: the document's %q is missing, null or an array", turnlock.ErrInvalid, field)
		}
		filter = append(filter, bson.E{Key: field, Value: doc("$eq", value)})
	}
	return filter, nil
}

// insertable gives a document an _id, and refuses names that an update would read as paths.
func insertable(document bson.Raw) (bson.Raw, error) {
	elements, err := document.Elements()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", turnlock.ErrInvalid, err)
	}
	var fields bson.D
	if document.Lookup("_id").IsZero() {
		fields = doc("_id", bson.NewObjectID())
	}
	for _, e := range elements {
		if name := e.Key(); name == "" || name[0] == '$' || strings.Contains(name, ".") {
			return nil, fmt.Errorf("%w: the field name %q is empty, starts with $ or has a dot", turnlock.ErrInvalid, name)
		}
		fields = append(fields, bson.E{Key: e.Key(), Value: e.Value()})
	}
	return bson.Marshal(fields)
}

func (u *Unique) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("mongodoc: %s by %s: %w", u.c.coll.Name(), strings.Join(u.fields, ", "), err)
}
