package redlock

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/turnlock/turnlock/internal/wire"
	"github.com/turnlock/turnlock/store"
)

// The kinds of operation that vote.lua reads.
const (
	opRead = iota // a key's only operation, if it has no other
	opLeave
	opUndo // takes back the vote for one attempt at a join
	opUpdate
	opJoin
)

// counters is how many ticket counters the keys share. A counter must outlive its key's
// record, so one for each key would fill the server. With a single one, unrelated
// clients would keep overtaking each other's tickets.
const counters = 4096

var counterFields = sync.OnceValue(func() *[counters]string {
	fields := new([counters]string)
	for i := range fields {
		fields[i] = "t" + strconv.FormatInt(int64(i), 16)
	}
	return fields
})

// ballot is one batch as every node gets it. It is not modified once it has been sealed.
type ballot struct {
	ops      wire.Writer
	fields   []string
	counters []uint64
	keyAt    int   // where the operations of the last key start
	args     []any // of the script, once sealed
	// leaves are kept for a node that misses the ballot.
	leaves []leave
	// answers gets one answer from each node, unless it is nil.
	answers chan answer
}

type leave struct{ key, id string }

// The offsets of the number of keys in a ballot, and of a key's head before its operations.
const keysAt, keyHead = 9, 8

// newBallot starts a ballot. If voting is set, the nodes say who they are and how old.
func newBallot(maxTTL time.Duration, voting bool, keys int) *ballot {
	b := &ballot{ops: make(wire.Writer, 0, 16+keys*96), fields: make([]string, 0, keys)}
	b.ops.Double(maxTTL.Microseconds())
	b.ops.Bool(voting)
	b.ops.Uint16(0)
	return b
}

// key starts the next key. If counted is set, its operations may take tickets.
func (b *ballot) key(key string, counted bool) {
	b.fields = append(b.fields, "k"+key)
	binary.LittleEndian.PutUint16(b.ops[keysAt:], uint16(len(b.fields)))
	position := 0
	if counted {
		counter := xxhash.Sum64String(key) % counters
		if position = slices.Index(b.counters, counter) + 1; position == 0 {
			b.counters = append(b.counters, counter)
			position = len(b.counters)
		}
	}
	b.ops.Uint16(0) // the number of operations
	b.ops.Uint32(0) // their size
	b.ops.Uint16(position)
	b.keyAt = len(b.ops)
}

// seal makes the script's arguments. Strings go by pointer, which spares an allocation each.
func (b *ballot) seal(prefix string) *ballot {
	b.args = make([]any, 0, len(b.fields)+len(b.counters)+3)
	for i := range b.fields {
		b.args = append(b.args, &b.fields[i])
	}
	for _, counter := range b.counters {
		b.args = append(b.args, &counterFields()[counter])
	}
	b.args = append(b.args, "longest", prefix+"wake:", []byte(b.ops))
	return b
}

// op is an operation on one entry. See vote.lua for flag.
type op struct {
	kind, tickets         int
	flag                  bool
	id, owner             string
	ticket, since, weight int64
	seats                 uint32
	ttl                   time.Duration
}

func (b *ballot) op(o op) {
	b.ops.Uint8(o.kind)
	b.ops.Bool(o.flag)
	b.ops.Double(o.ticket)
	b.ops.Double(o.ttl.Microseconds())
	b.ops.Double(o.since)
	b.ops.Uint32(o.weight)
	b.ops.Uint32(int64(o.seats))
	b.ops.Uint8(o.tickets)
	b.ops.Text(o.id)
	b.ops.Text(o.owner)
	head := b.ops[b.keyAt-keyHead:]
	binary.LittleEndian.PutUint16(head, binary.LittleEndian.Uint16(head)+1)
	binary.LittleEndian.PutUint32(head[2:], uint32(len(b.ops)-b.keyAt))
}

func (b *ballot) leave(key, id string) {
	b.op(op{kind: opLeave, id: id})
	b.leaves = append(b.leaves, leave{key, id})
}

func isRead(c *store.Change) bool { return len(c.Leave)+len(c.Updates)+len(c.Joins) == 0 }

// change adds a change whose joins propose the tickets from ticket on.
func (b *ballot) change(c *store.Change, ticket int64) {
	b.key(c.Key, len(c.Updates)+len(c.Joins) > 0)
	if isRead(c) {
		b.op(op{kind: opRead})
	}
	for _, id := range c.Leave {
		b.leave(c.Key, id)
	}
	for _, u := range c.Updates {
		b.op(op{kind: opUpdate, flag: u.Freeze, id: u.ID, owner: u.Owner, ticket: u.Ticket, since: u.Ticket, weight: u.Weight, seats: u.Seats, ttl: u.TTL})
	}
	first := ticket
	for i := range c.Joins {
		j := &c.Joins[i]
		// The first lease is short, so a vote that is left behind soon lapses.
		b.op(op{
			kind: opJoin, flag: j.IfFits, id: j.ID, owner: j.Owner, ticket: ticket, tickets: j.Count,
			since: cmp.Or(j.Since, first+int64(i)), weight: j.Weight, seats: j.Seats(), ttl: min(j.TTL, store.WaiterTTL),
		})
		ticket += int64(j.Count)
	}
}

// answer is a node's reply to a ballot, or its failure.
type answer struct {
	node    *node
	err     error
	time    int64  // the node's
	server  string // changes at each start
	uptime  time.Duration
	longest time.Duration // the highest MaxTTL among the node's recent clients
	counter int64         // the highest that refused a ticket, or zero
	records []any
}

var errReply = errors.New("the script's reply is malformed")

func decodeAnswer(reply []any, keys int) answer {
	const head = 5
	if len(reply) != head+keys {
		return answer{err: errReply}
	}
	number := func(i int) int64 { n, _ := reply[i].(int64); return n }
	server, _ := reply[1].(string)
	return answer{
		time: number(0), server: server, longest: time.Duration(number(3)) * time.Microsecond, counter: number(4), records: reply[head:],
		uptime: time.Duration(number(2)-1) * time.Second, // Redis subtracts two times in whole seconds
	}
}

func (a *answer) record(i int) (store.Record, error) {
	text, _ := a.records[i].(string)
	return wire.Decode(text)
}
