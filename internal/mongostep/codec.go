package mongostep

import (
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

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
	var r Record
	if err := bson.Unmarshal(raw, &r); err != nil {
		return store.Result{Err: fmt.Errorf("%w: a record is damaged: %w", store.ErrRefused, err)}
	}
	s := store.Snapshot{Time: r.At, Record: store.Record{Revision: r.Revision, Value: (*store.Value)(r.Value)}}
	s.Entries = make([]store.Entry, len(r.Entries))
	for i, e := range r.Entries {
		s.Entries[i] = store.Entry(e)
	}
	return store.Result{Snapshot: s}
}

// Change is a store.Change as [Expression] reads it. Durations are in microseconds.
type Change struct {
	Forget  []string   `bson:"f"`
	Put     *putOp     `bson:"p,omitempty"`
	Leave   []string   `bson:"l"`
	Updates []updateOp `bson:"u"`
	Joins   []joinOp   `bson:"j"`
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
		Updates: make([]updateOp, len(c.Updates)), Joins: make([]joinOp, len(c.Joins)),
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
