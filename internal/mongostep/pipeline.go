// Package mongostep is store.Step as a MongoDB aggregation expression, together with the
// BSON form of records and changes. It knows nothing of where in a document a record is kept.
package mongostep

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock/store"
)

// Parts says which parts of a change are used. The server parses an expression on every
// call, so one without the unused parts is much cheaper.
type Parts uint8

// The parts.
const (
	Leaves Parts = 1 << iota
	Updates
	Joins
	Values // forget, put, or a join that looks at the value
	// Many leaves or updates are searched only for the entries whose ids start as theirs do.
	// The server has no hash table, and other clients may have thousands of entries.
	Many
	// AllParts is the highest combination.
	AllParts = Many<<1 - 1
)

// few is how many ids are quicker to search than to rule out.
const few = 2

// PartsOf returns the parts that c uses.
func PartsOf(c *store.Change) (p Parts) {
	if len(c.Leave) > 0 {
		p |= Leaves
	}
	if len(c.Updates) > 0 {
		p |= Updates
	}
	if len(c.Leave)+len(c.Updates) > few {
		p |= Many
	}
	if len(c.Forget) > 0 || c.Put != nil {
		p |= Values
	}
	for i := range c.Joins {
		p |= Joins
		if c.Joins[i].IfUnfinished || c.Joins[i].MarkTTL > 0 {
			p |= Values
		}
	}
	return p
}

// An expression is untyped: a literal, a path, a document or an array.
type expr = any

func op(name string, args ...expr) expr { return bson.D{{Key: name, Value: bson.A(args)}} }

// doc makes a document of names and expressions, given in turn.
func doc(pairs ...expr) bson.D {
	d := make(bson.D, 0, len(pairs)/2)
	for i := 0; i < len(pairs); i += 2 {
		name, _ := pairs[i].(string)
		d = append(d, bson.E{Key: name, Value: pairs[i+1]})
	}
	return d
}

func let(vars bson.D, in expr) expr { return doc("$let", doc("vars", vars, "in", in)) }
func filter(input, cond expr) expr  { return doc("$filter", doc("input", input, "cond", cond)) }
func cond(test, yes, no expr) expr  { return op("$cond", test, yes, no) }
func later(ttl expr) expr           { return op("$add", "$$now", ttl) }

// Now is the server's time in microseconds. It moves in steps of a millisecond.
var Now = op("$multiply", doc("$toLong", "$$NOW"), 1000)

// Expression returns the record that results from a change. record is the path of the
// old record, such as "$lock", which may be missing. change is an expression for a
// document made by [EncodeChange], using no more than parts. A record of a newer format
// stays as it is. Users' text reaches the expression only inside change, which must be a
// $literal or come from one.
func Expression(record string, change expr, parts Parts) expr {
	live := op("$gt", "$$this.x", "$$now")
	old := op("$ifNull", record+".e", bson.A{})
	entries := filter(old, live)
	value := cond(op("$gt", record+".val.x", "$$now"), record+".val", nil)
	if parts&Values != 0 {
		value = put(cond(op("$in", record+".val.w", "$$c.f"), nil, value), op("$first", entries))
	}
	if parts&Leaves != 0 {
		entries = filter(old, op("$and", live, op("$not", ifOurs(parts, op("$in", "$$this.i", "$$c.l"), false))))
	}
	if parts&Updates != 0 {
		entries = update(entries, parts)
	}
	revision := op("$max", op("$add", record+".r", 1), "$$now") // $max ignores a null
	result := func(revision, entries, value expr) expr {
		return doc("v", store.Format, "r", revision, "at", "$$now", "e", entries, "val", value)
	}
	step := result(revision, entries, value)
	if parts&Joins != 0 {
		joined := join(doc("r", revision, "n", 0, "e", bson.A{}, "val", value), parts)
		step = let(doc("old", entries), let(doc("s", joined), result("$$s.r", op("$concatArrays", "$$old", "$$s.e"), "$$s.val")))
	}
	return cond(op("$gt", record+".v", store.Format), record, let(doc("now", Now, "c", change), step))
}

func put(value, head expr) expr {
	return let(doc("val", value, "head", head), cond(
		op("$and", "$$c.p", op("$not", "$$val.done"), op("$eq", "$$head.i", "$$c.p.i"), op("$eq", "$$head.t", "$$c.p.t")),
		doc("d", "$$c.p.d", "done", "$$c.p.done", "w", "$$c.p.i", "x", later("$$c.p.ttl")),
		"$$val"))
}

// ifOurs skips a search for an entry that the change can't be naming.
func ifOurs(parts Parts, search, otherwise expr) expr {
	if parts&Many == 0 {
		return search
	}
	return cond(op("$eq", op("$indexOfBytes", "$$this.i", "$$c.stem"), 0), search, otherwise)
}

func update(entries expr, parts Parts) expr {
	expires := cond(op("$and", "$$u.f", "$$u.ttl"), later("$$u.ttl"), op("$max", "$$this.x", later("$$u.ttl")))
	changed := op("$mergeObjects", "$$this",
		doc("x", expires, "w", op("$min", "$$this.w", "$$u.w"), "m", op("$min", "$$this.m", "$$u.m"), "f", "$$u.f"))
	// An index of -1 picks the last update, whose id then differs.
	mine := op("$arrayElemAt", "$$c.u", op("$indexOfArray", "$$ids", "$$this.i"))
	applies := op("$and", op("$eq", "$$u.i", "$$this.i"), op("$eq", "$$u.t", "$$this.t"), op("$not", "$$this.f"))
	return let(doc("ids", "$$c.u.i"), doc("$map", doc("input", entries, "in", ifOurs(parts, let(doc("u", mine), cond(applies, changed, "$$this")), "$$this"))))
}

// join folds the joins into a state whose e has the entries that go behind $$old, and whose r
// is the last ticket used if n is 1, and the first one free if n is 0. $$old is gone through
// only once, however many join.
func join(start expr, parts Parts) expr {
	ahead := doc("w", doc("$sum", "$$old.w"), "least", doc("$min", "$$old.c"), "present", op("$setIntersection", "$$c.j.i", "$$old.i"))
	fits := op("$lte", op("$add", "$$w", doc("$sum", "$$value.e.w"), "$$this.w"), op("$min", "$$least", doc("$min", "$$value.e.c"), "$$this.c"))
	refusals := []expr{
		op("$and", "$$this.try", op("$not", "$$fits")),
		op("$in", "$$this.i", "$$present"), op("$in", "$$this.i", "$$value.e.i"),
		op("$gte", op("$add", doc("$size", "$$old"), doc("$size", "$$value.e")), store.MaxEntries),
	}
	var value expr = "$$value.val"
	if parts&Values != 0 {
		refusals = append(refusals, op("$and", "$$this.open", "$$value.val.done"))
		value = cond(op("$and", "$$fits", "$$this.mttl", op("$not", value)),
			doc("d", "$$this.d", "done", false, "w", "$$this.i", "x", later("$$this.mttl")), value)
	}
	entry := doc("i", "$$this.i", "t", op("$add", "$$value.r", "$$value.n"), "m", "$$this.m", "w", "$$this.w", "c", "$$this.c",
		"x", later(cond("$$fits", "$$this.ttl", "$$this.wait")), "o", "$$this.o", "s", "$$now")
	next := doc("r", op("$add", "$$value.r", "$$value.n", "$$this.more"), "n", 1,
		"e", op("$concatArrays", "$$value.e", bson.A{entry}), "val", value)
	return let(ahead, doc("$reduce", doc("input", "$$c.j", "initialValue", start,
		"in", let(doc("fits", fits), cond(op("$or", refusals...), "$$value", next)))))
}
