package mongodoc

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"strings"

	"github.com/cespare/xxhash/v2"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/combine"
)

// revision is one state of a document. It is never modified.
type revision struct {
	// data is the document without its bookkeeping.
	data bson.Raw
	// number is the version, and stored that field as it was read.
	number int64
	stored bson.RawValue
	// writes are the latest optimistic writes, oldest first.
	writes []combine.WriteID
	// committed says that no failover can undo it.
	committed bool
}

// revisionOf takes a whole stored document apart.
func (c *Collection) revisionOf(raw bson.Raw) (*revision, error) {
	rev := &revision{stored: lookup(raw, c.version)}
	var ok bool
	if rev.number, ok = wholeNumber(rev.stored); !ok || rev.number > math.MaxInt64-combine.MaxBatch {
		return nil, fmt.Errorf("%w: the version %s is %s, not a whole number that can be raised", turnlock.ErrInvalid, c.version, rev.stored)
	}
	rev.data = withField(raw, c.field, bson.RawValue{})
	_, ids, _ := raw.Lookup(c.field, "writes").BinaryOK()
	for ; len(ids) >= 8; ids = ids[8:] {
		rev.writes = append(rev.writes, combine.WriteID(binary.BigEndian.Uint64(ids)))
	}
	return rev, nil
}

// withField returns a document in which a top-level field has this value, or is gone.
func withField(raw bson.Raw, name string, value bson.RawValue) bson.Raw {
	out := make([]byte, 0, len(raw))
	for key, old := range elementsOf(asValue(raw)) {
		if key != name {
			out = appendElement(out, key, old)
		}
	}
	if !value.IsZero() {
		out = appendElement(out, name, value)
	}
	return sealed(bson.TypeEmbeddedDocument, out).Value
}

// versionOf ignores the order of top-level fields, which the server chooses.
func (c *Collection) versionOf(rev *revision) Version {
	var digest uint64
	var element []byte
	for name, value := range elementsOf(asValue(rev.data)) {
		if name != c.version {
			element = appendElement(element[:0], name, value)
			digest += xxhash.Sum64(element)
		}
	}
	return newVersion(rev.number, digest)
}

// edit runs fn on a private copy of a revision, and returns the revision that follows.
func edit[T any](c *Collection, rev *revision, fn func(*T) error) (next *revision, changed bool, err error) {
	var value T
	if err := c.codec.unmarshal(rev.data, &value); err != nil {
		return nil, false, err
	}
	before, err := c.codec.marshal(&value)
	if err != nil {
		return nil, false, err
	}
	if err := fn(&value); err != nil {
		return nil, false, err
	}
	after, err := c.codec.marshal(&value)
	if err != nil {
		return nil, false, err
	}
	if id := after.Lookup("_id"); !id.IsZero() && !id.Equal(before.Lookup("_id")) && keyOf(id) != keyOf(rev.data.Lookup("_id")) {
		// A replacement may leave its id at the zero value.
		if blank, _ := c.codec.marshal(new(T)); !id.Equal(blank.Lookup("_id")) {
			return nil, false, invalid("the _id can't change from %s to %s", rev.data.Lookup("_id"), id)
		}
	}
	merged, err := mergeFields("", asValue(rev.data), fieldsOf(asValue(before)), asValue(after), []string{"_id", c.field, c.version})
	if err != nil || bytes.Equal(merged.Value, rev.data) {
		return rev, false, err
	}
	// Each change has a version of its own, even in a shared write. Otherwise its caller
	// could replace the document at that version, and erase the changes that came after.
	next = &revision{data: merged.Value, number: rev.number + 1}
	if topLevel(c.version) {
		next.data = withField(next.data, c.version, numberLike(rev.data.Lookup(c.version), next.number))
	}
	return next, true, nil
}

// unchanged matches the document while it is as read. It compares the data too, since
// other programs may write without raising the version.
func (c *Collection) unchanged(id docID, rev *revision) bson.D {
	data := doc("$unsetField", bson.D{{Key: "field", Value: c.field}, {Key: "input", Value: "$$ROOT"}})
	return append(id.filter(), still(c.version, rev.stored),
		bson.E{Key: "$expr", Value: doc("$eq", bson.A{data, doc("$literal", rev.data)})})
}

// manyFields is how many changed fields make an update a pipeline. For each field of a $set or
// an $unset operator, the server searches the document from its start.
const manyFields = 500

// diff returns the update, a bson.D or a pipeline, that turns one revision into another. It
// also sets a field of the bookkeeping.
func (c *Collection) diff(read, next *revision, extra bson.E) (any, error) {
	var set bson.D
	old := fieldsOf(asValue(read.data))
	for name, value := range elementsOf(asValue(next.data)) {
		if name != c.version && !value.Equal(old[name]) {
			set = append(set, bson.E{Key: name, Value: value})
		}
		delete(old, name)
	}
	var gone bson.D
	for name := range old {
		gone = append(gone, bson.E{Key: name, Value: true})
	}
	for _, changed := range []bson.D{set, gone} {
		for _, e := range changed {
			if strings.Contains(e.Key, ".") || strings.HasPrefix(e.Key, "$") {
				return nil, fmt.Errorf("%w: the top-level field %q can't be changed: the server would take its name for a path or an operator", turnlock.ErrInvalid, e.Key)
			}
		}
	}
	version := bson.E{Key: c.version, Value: numberLike(read.stored, next.number)}
	if len(set)+len(gone) < manyFields {
		return withOperator(doc("$set", append(bson.D{version, extra}, set...)), "$unset", gone...), nil
	}
	extra.Value = doc("$literal", extra.Value)
	stages := mongo.Pipeline{doc("$set", bson.D{version, extra})}
	if len(set) > 0 {
		stages = append(stages, doc("$replaceWith", doc("$mergeObjects", bson.A{"$$ROOT", doc("$literal", set)})))
	}
	if len(gone) > 0 {
		names := make([]string, len(gone))
		for i, e := range gone {
			names[i] = e.Key
		}
		stages = append(stages, doc("$unset", names))
	}
	return stages, nil
}
