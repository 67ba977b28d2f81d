package redisstore

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/turnlock/turnlock/internal/wire"
	"github.com/turnlock/turnlock/store"
)

// The kinds of operation that step.lua reads, in the order in which a change lists them.
const (
	opNothing = iota
	opForget
	opPut
	opFinish // a finished put, followed only by its writer's leave
	opLeave
	opUpdate
	opPlainJoin // one seat, no conditions, and a weight within the capacity
	opJoin
	opClaim // a change that is only a join of one seat, with a mark, unless the value is finished
)

// request is the memory of step.lua's arguments, which calls reuse.
type request struct {
	fields []string
	ops    opWriter
	args   []any
	// For the values that go apart: the arguments of their HSET, and their owner fields.
	apart, owners []any
}

var requests = sync.Pool{New: func() any { return new(request) }}

// encode returns the arguments. Strings go by pointer, which spares an allocation each.
// Finished values go apart from the given size.
func (r *request) encode(changes []store.Change, channels *string, from int) []any {
	r.fields, r.ops.Writer, r.args = slices.Grow(r.fields[:0], len(changes)), r.ops.Writer[:0], r.args[:0]
	r.apart, r.owners = nil, nil
	r.ops.Uint16(len(changes))
	for i := range changes {
		r.fields = append(r.fields, recordField+changes[i].Key)
		r.args = append(r.args, &r.fields[i])
		if goesApart(changes[i].Put, from) {
			c := changes[i]
			c.Put = r.setApart(r.fields[i], *c.Put)
			r.ops.change(&c, !isName(changes[i].Put.Data))
		} else {
			r.ops.change(&changes[i], true)
		}
	}
	r.args = append(append(append(r.args, revisionField), r.owners...), channels, []byte(r.ops.Writer))
	return r.args
}

// opWriter packs changes as lists of operations. An operation is its kind, whether
// the change has more, a duration, a text, and then what its kind needs.
type opWriter struct {
	wire.Writer
	last int // where the change's last operation has its flag, or zero
}

func (w *opWriter) op(kind int, ttl time.Duration) {
	if w.last > 0 {
		w.Writer[w.last] = 1
	}
	w.Uint8(kind)
	w.last = len(w.Writer)
	w.Bool(false)
	w.Double(ttl.Microseconds())
}

// change packs c. With brief, the reply may leave out a finished put, whose data the result
// then takes from the change. Data that would pass for a name must not get there that way.
func (w *opWriter) change(c *store.Change, brief bool) {
	w.last = 0
	for _, id := range c.Forget {
		w.op(opForget, 0)
		w.Text(id)
	}
	if p := c.Put; p != nil {
		kind := opPut
		if brief && p.Done && len(c.Forget)+len(c.Updates)+len(c.Joins) == 0 && len(c.Leave) == 1 && c.Leave[0] == p.ID {
			kind = opFinish
		}
		w.op(kind, p.TTL)
		w.Text(p.ID)
		w.Double(p.Ticket)
		w.Bool(p.Done)
		w.value(&store.Value{Data: p.Data, Done: p.Done, Writer: p.ID})
	}
	for _, id := range c.Leave {
		w.op(opLeave, 0)
		w.Text(id)
	}
	for _, u := range c.Updates {
		w.op(opUpdate, u.TTL)
		w.Text(u.ID)
		w.Double(u.Ticket)
		w.Uint32(u.Weight)
		w.Uint32(int64(u.Seats))
		w.Bool(u.Freeze)
	}
	for i := range c.Joins {
		w.join(&c.Joins[i], w.last == 0 && len(c.Joins) == 1)
	}
	if w.last == 0 {
		w.op(opNothing, 0)
		w.Text("")
	}
}

func (w *opWriter) join(j *store.Join, only bool) {
	kind := opJoin
	if j.Count == 1 && !j.IfFits && !j.IfUnfinished && j.MarkTTL <= 0 && j.Weight <= j.Capacity {
		kind = opPlainJoin
	} else if only && j.Count == 1 && j.IfUnfinished && j.MarkTTL > 0 && j.Weight <= j.Capacity {
		kind = opClaim
	}
	w.op(kind, j.TTL)
	w.Uint16(0)
	start := len(w.Writer)
	w.EntryBody(&store.Entry{ID: j.ID, Seats: j.Seats(), Weight: j.Weight, Capacity: j.Capacity, Owner: j.Owner})
	binary.LittleEndian.PutUint16(w.Writer[start-2:], uint16(len(w.Writer)-start))
	if kind >= opJoin {
		w.Uint8(j.Count)
		w.Bool(j.IfFits)
		w.Bool(j.IfUnfinished)
		w.Double(j.MarkTTL.Microseconds())
		w.value(&store.Value{Data: j.Mark, Writer: j.ID})
	}
}

// value appends a value's body after its length in four bytes.
func (w *opWriter) value(v *store.Value) {
	w.Uint32(0)
	start := len(w.Writer)
	w.ValueBody(v)
	binary.LittleEndian.PutUint32(w.Writer[start-4:], uint32(len(w.Writer)-start))
}

var errReply = errors.New("the script's reply is malformed")

// decodeReply reads step.lua's reply. A key that it leaves out had no record before the
// change or has none after it. Either way its record is the change's step from nothing.
func decodeReply(reply []any, changes []store.Change) ([]store.Result, error) {
	if len(reply) < 2 {
		return nil, errReply
	}
	now, _ := reply[0].(int64)
	base, _ := reply[1].(int64)
	reply = reply[2:]
	results := make([]store.Result, len(changes))
	for i := range results {
		if len(reply) >= 2 && reply[0] == int64(i+1) {
			record, _ := reply[1].(string)
			results[i], reply = wire.Result(record, now), reply[2:]
		} else if p := changes[i].Put; p != nil && len(reply) > 0 && reply[0] == int64(-i-1) {
			value := &store.Value{Data: p.Data, Done: true, Writer: p.ID, Expires: now + p.TTL.Microseconds()}
			results[i].Snapshot, reply = store.Snapshot{Record: store.Record{Revision: base, Value: value}, Time: now}, reply[1:]
		} else {
			results[i].Snapshot = store.Snapshot{Record: store.Step(store.Record{Revision: base - 1}, changes[i], now), Time: now}
		}
	}
	if now == 0 || base == 0 || len(reply) > 0 {
		return nil, errReply
	}
	return results, nil
}
