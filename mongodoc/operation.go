package mongodoc

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
)

// An operation id is stored in the document, in the same write as its effect. A busy
// document can't keep a day of them, so when its list is full they are spilled: copied to
// an archive, and only then cut from the list, which also changes the subfield "spill". A
// write demands the spill that preceded its look in the archive, so no id can slip from one
// place to the other unseen.

// ArchiveSuffix follows a collection's name in the name of the collection that keeps its
// older operation ids. That is created, with its indexes, when it is first needed.
const ArchiveSuffix = "_turnlock_ops"

// opKey is a digest of an operation id and of what it counts for.
type opKey [16]byte

// operation is a call's id, if it has one, and the amount that a repeat must match.
type operation struct {
	key    opKey
	amount int64
}

// operation returns the request's operation within a scope.
func (r *request) operation(amount int64, scope ...string) operation {
	if r.opID == "" {
		return operation{}
	}
	text := make([]byte, 0, 128)
	for _, part := range append(scope, r.id.key, r.opID) {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(text)
	return operation{opKey(sum[:]), amount}
}

func (o operation) named() bool { return o.key != opKey{} }

func (o operation) sameAs(amount int64) error {
	if amount != o.amount {
		return fmt.Errorf("%w: the operation id was used with the amount %d, and now comes with %d", turnlock.ErrInvalid, amount, o.amount)
	}
	return nil
}

func keysOf(ops []operation) bson.RawValue {
	var out []byte
	for i, op := range ops {
		out = appendElement(out, strconv.Itoa(i), bson.RawValue{Type: bson.TypeBinary})
		out = append(append(out, byte(len(op.key)), 0, 0, 0, 0), op.key[:]...)
	}
	return sealed(bson.TypeArray, out)
}

// memory has the operations of a batch that are known to be done, as of a spill.
type memory struct {
	amounts map[opKey]int64
	spill   int64
}

func subfield(book bson.RawValue, name string) bson.RawValue {
	fields, _ := book.DocumentOK()
	return fields.Lookup(name)
}

func spillOf(book bson.RawValue) int64 {
	spill, _ := subfield(book, "spill").AsInt64OK()
	return spill
}

// recall looks for operations in a document's bookkeeping and, if it has ever spilled, in
// the archive.
func (c *Collection) recall(ctx context.Context, ops []operation, book bson.RawValue, spill int64) (memory, error) {
	known := memory{spill: spill}
	if len(ops) == 0 {
		return known, nil
	}
	lists := []bson.RawValue{book}
	if spill != 0 {
		ctx, cancel := c.bounded(ctx)
		defer cancel()
		var chunks []bson.Raw
		if err := findAll(ctx, c.archive, doc("ops", doc("$in", keysOf(ops))), options.Find(), &chunks); err != nil {
			return known, err
		}
		for _, chunk := range chunks {
			lists = append(lists, asValue(chunk))
		}
	}
	known.amounts = map[opKey]int64{}
	for _, list := range lists {
		amounts := itemsOf(subfield(list, "amounts"))
		for i, item := range itemsOf(subfield(list, "ops")) {
			_, key, _ := item.BinaryOK()
			if len(key) != len(opKey{}) || i >= len(amounts) {
				return known, fmt.Errorf("%w: the list of operation ids is damaged", turnlock.ErrRefused)
			}
			known.amounts[opKey(key)], _ = amounts[i].AsInt64OK()
		}
	}
	return known, nil
}

// record makes a write check that its operations are new, and remember those that it does.
func (c *Collection) record(filter, update bson.D, p played, spill int64) (bson.D, bson.D) {
	if len(p.assumed) == 0 {
		return filter, update
	}
	filter = append(filter, bson.E{Key: c.book("ops"), Value: doc("$nin", keysOf(p.assumed))}, c.spillIs(spill))
	if len(p.done) == 0 {
		return filter, update
	}
	var amounts []byte
	for i, op := range p.done {
		amounts = appendElement(amounts, strconv.Itoa(i), smallest(op.amount))
	}
	return filter, withOperator(update, "$push",
		bson.E{Key: c.book("ops"), Value: doc("$each", keysOf(p.done))},
		bson.E{Key: c.book("amounts"), Value: doc("$each", sealed(bson.TypeArray, amounts))})
}

func (c *Collection) spillIs(spill int64) bson.E {
	if spill == 0 {
		return bson.E{Key: c.book("spill"), Value: nil}
	}
	return bson.E{Key: c.book("spill"), Value: spill}
}

// listLimit is the length at which a batch of this size finds the list full. Quiet
// documents stay small, and busy ones spill seldom.
func listLimit(batch int) int { return min(max(128, 32*batch), 2048) }

func (c *Collection) hasRoom(batch int) bson.E {
	return bson.E{Key: c.book("ops." + strconv.Itoa(listLimit(batch)-1)), Value: doc("$exists", false)}
}

// spillIfFull moves a document's operations to the archive. It can be repeated, raced or
// broken off at any point: at worst an id is in both places.
func (c *Collection) spillIfFull(ctx context.Context, id docID, book bson.RawValue, batch int) (bool, error) {
	list := subfield(book, "ops")
	items := itemsOf(list)
	// Batches vary in size, and one that met a full list shouldn't leave it nearly full.
	if len(items) < max(listLimit(1), listLimit(batch)/2) {
		return false, nil
	}
	ctx, cancel := c.bounded(ctx)
	defer cancel()
	to, err := c.writers(ctx)
	if err == nil {
		err = c.indexArchive(ctx)
	}
	if err != nil {
		return false, err
	}
	name := sha256.Sum256(list.Value)
	chunk := doc("$set", bson.D{
		{Key: "ops", Value: doc("$literal", list)},
		{Key: "amounts", Value: doc("$literal", subfield(book, "amounts"))},
		{Key: "expires", Value: doc("$add", bson.A{"$$NOW", c.remember.Milliseconds()})},
	})
	_, err = to.archive.UpdateOne(ctx, doc("_id", name[:16]), bson.A{chunk}, options.UpdateOne().SetUpsert(true))
	if err == nil {
		cut := doc(c.book("spill"), 1+rand.Int64N(math.MaxInt64))
		for _, path := range []string{c.book("ops"), c.book("amounts")} {
			cut = append(cut, bson.E{Key: path, Value: doc("$slice", bson.A{"$" + path, len(items), math.MaxInt32})})
		}
		filter := append(id.filter(), c.spillIs(spillOf(book)), bson.E{Key: c.book("ops.0"), Value: items[0]})
		_, err = to.docs.UpdateOne(ctx, filter, bson.A{doc("$set", cut)})
	}
	if err != nil {
		return false, fmt.Errorf("moving operation ids to %s: %w", c.archive.Name(), readError(ctx, err))
	}
	return true, nil
}

func (c *Collection) indexArchive(ctx context.Context) error {
	if c.archiveIndexed.Load() {
		return nil
	}
	ctx = mongo.NewSessionContext(ctx, nil) // a transaction can't build an index
	_, err := c.archive.Indexes().CreateMany(ctx, []mongo.IndexModel{
		{Keys: doc("ops", 1)},
		{Keys: doc("expires", 1), Options: options.Index().SetExpireAfterSeconds(0)},
	})
	if err != nil {
		return fmt.Errorf("indexing %s: %w", c.archive.Name(), readError(ctx, err))
	}
	c.archiveIndexed.Store(true)
	return nil
}
