package mongostep

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/turnlock/turnlock/store"
)

// Record is the stored form of a store.Record. docs/formats.md describes it.
type Record struct {
	Format   int     `bson:"v"`
	Revision int64   `bson:"r"`
	At       int64   `bson:"at"` // the time of the last step
	Entries  []entry `bson:"e"`
	Value    *value  `bson:"val"`
}

// entry and value have the fields of their namesakes in store, so they convert.
type entry struct {
	ID       string `bson:"i"`
	Ticket   int64  `bson:"t"`
	Seats    uint32 `bson:"m"`
	Weight   int64  `bson:"w"`
	Capacity int64  `bson:"c"`
	Expires  int64  `bson:"x"`
	Frozen   bool   `bson:"f,omitempty"`
	Owner    string `bson:"o"`
	Since    int64  `bson:"s"`
}

type value struct {
	Data    []byte `bson:"d"`
	Done    bool   `bson:"done"`
	Writer  string `bson:"w"`
	Expires int64  `bson:"x"`
}

// EncodeRecord returns the stored form of a snapshot.
func EncodeRecord(s store.Snapshot) Record {
	r := Record{Format: store.Format, Revision: s.Revision, At: s.Time, Entries: make([]entry, len(s.Entries)), Value: (*value)(s.Value)}
	for i, e := range s.Entries {
		r.Entries[i] = entry(e)
	}
	return r
}

// Decode reads a stored record. The snapshot's time is that of the last step.
func Decode(raw bson.Raw) store.Result {
	if version, _ := raw.Lookup("v").AsInt64OK(); version > store.Format {
		return store.Result{Err: store.NewerFormat(int(version))}
	}
	var d decoder
	var s store.Snapshot
	for name, v := range d.fields(raw) {
		switch string(name) {
		case "r":
			s.Revision = d.number(v)
		case "at":
			s.Time = d.number(v)
		case "e":
			for _, e := range d.fields(v.Data) {
				s.Entries = append(s.Entries, d.entry(e.Data))
			}
		case "val":
			if v.Type != bsoncore.TypeNull {
				s.Value = new(store.Value)
				d.check(bson.Unmarshal(v.Data, (*value)(s.Value)) == nil)
			}
		}
	}
	if d.damaged {
		return store.Result{Err: fmt.Errorf("%w: a record is damaged", store.ErrRefused)}
	}
	return store.Result{Snapshot: s}
}

// decoder reads entries without reflection, which would cost a polling waiter more than
// all else that it does.
type decoder struct{ damaged bool }

func (d *decoder) check(ok bool) { d.damaged = d.damaged || !ok }

// fields yields the elements of a document or an array.
func (d *decoder) fields(doc []byte) iter.Seq2[[]byte, bsoncore.Value] {
	return func(yield func([]byte, bsoncore.Value) bool) {
		size, rest, ok := bsoncore.ReadLength(doc)
		ok = ok && int(size) == len(doc)
		for ok && len(rest) > 1 {
			var field bsoncore.Element
			if field, rest, ok = bsoncore.ReadElement(rest); ok && !yield(field.KeyBytes(), field.Value()) {
				return
			}
		}
		d.check(ok)
	}
}

func (d *decoder) number(v bsoncore.Value) int64 {
	n, ok := v.AsInt64OK()
	d.check(ok)
	return n
}

func (d *decoder) text(v bsoncore.Value) string {
	s, ok := v.StringValueOK()
	d.check(ok)
	return s
}

func (d *decoder) entry(doc []byte) (e store.Entry) {
	for name, v := range d.fields(doc) {
		switch string(name) {
		case "i":
			e.ID = d.text(v)
		case "t":
			e.Ticket = d.number(v)
		case "m":
			e.Seats = uint32(d.number(v))
		case "w":
			e.Weight = d.number(v)
		case "c":
			e.Capacity = d.number(v)
		case "x":
			e.Expires = d.number(v)
		case "f":
			e.Frozen, _ = v.BooleanOK()
		case "o":
			e.Owner = d.text(v)
		case "s":
			e.Since = d.number(v)
		}
	}
	return e
}

// Change is a store.Change as [Expression] reads it. Durations are in microseconds.
type Change struct {
	Forget  []string   `bson:"f"`
	Put     *putOp     `bson:"p,omitempty"`
	Leave   []string   `bson:"l"`
	Updates []updateOp `bson:"u"`
	Joins   []joinOp   `bson:"j"`
	// Stem starts every id in Leave and Updates.
	Stem string `bson:"stem"`
}

type putOp struct {
	ID     string `bson:"i"`
	Ticket int64  `bson:"t"`
	Data   []byte `bson:"d"`
	Done   bool   `bson:"done"`
	TTL    int64  `bson:"ttl"`
}

type updateOp struct {
	ID     string `bson:"i"`
	Ticket int64  `bson:"t"`
	TTL    int64  `bson:"ttl"`
	Weight int64  `bson:"w"`
	Seats  uint32 `bson:"m"`
	Freeze bool   `bson:"f"`
}

type joinOp struct {
	ID           string `bson:"i"`
	More         int    `bson:"more"` // tickets after the first
	Seats        uint32 `bson:"m"`
	Weight       int64  `bson:"w"`
	Capacity     int64  `bson:"c"`
	TTL          int64  `bson:"ttl"`
	WaiterTTL    int64  `bson:"wait"`
	Owner        string `bson:"o"`
	IfFits       bool   `bson:"try,omitempty"`
	IfUnfinished bool   `bson:"open,omitempty"`
	Mark         []byte `bson:"d,omitempty"`
	MarkTTL      int64  `bson:"mttl,omitempty"`
}

// EncodeChange returns the form of c that [Expression] reads. Its lists are never null.
func EncodeChange(c *store.Change) Change {
	out := Change{
		Forget: append([]string{}, c.Forget...), Leave: append([]string{}, c.Leave...),
		Updates: make([]updateOp, len(c.Updates)), Joins: make([]joinOp, len(c.Joins)), Stem: stem(c),
	}
	if p := c.Put; p != nil {
		out.Put = &putOp{p.ID, p.Ticket, p.Data, p.Done, p.TTL.Microseconds()}
	}
	for i, u := range c.Updates {
		out.Updates[i] = updateOp{u.ID, u.Ticket, u.TTL.Microseconds(), u.Weight, u.Seats, u.Freeze}
	}
	for i, j := range c.Joins {
		out.Joins[i] = joinOp{
			j.ID, j.Count - 1, j.Seats(), j.Weight, j.Capacity, j.TTL.Microseconds(), min(j.TTL, store.WaiterTTL).Microseconds(),
			j.Owner, j.IfFits, j.IfUnfinished, j.Mark, j.MarkTTL.Microseconds(),
		}
	}
	return out
}

// stem returns the client whose entries c leaves and updates, if they are all one client's.
func stem(c *store.Change) string {
	var client string
	ids := slices.Clone(c.Leave)
	for _, u := range c.Updates {
		ids = append(ids, u.ID)
	}
	for _, id := range ids {
		if client = cmp.Or(client, id[:min(len(id), store.ClientIDLen)]); !strings.HasPrefix(id, client) {
			return ""
		}
	}
	return client
}
