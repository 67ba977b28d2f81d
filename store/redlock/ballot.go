package redlock

import (
	"errors"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/turnlock/turnlock/internal/wire"
	"github.com/turnlock/turnlock/store"
)

// The kinds of operation that vote.lua reads.
const (
	opLeave = iota + 1
	opUndo  // takes back the vote for one attempt at a join
	opUpdate
	opJoin
)

// counters is how many ticket counters the keys share. A counter must outlive its key's
// record, so one for each key would fill the server. With a single one, unrelated
// clients would keep overtaking each other's tickets.
const counters = 4096

// ballot is one batch as every node gets it. It is not modified once it has been sent.
type ballot struct {
	ops    wire.Writer
	fields []string
	// leaves are kept for a node that misses the ballot.
	leaves []leave
	// answers gets one answer from each node, unless it is nil.
	answers chan answer
}

type leave struct{ key, id string }

// newBallot starts a ballot. If voting is set, the nodes say who they are and how old.
func newBallot(maxTTL time.Duration, voting bool, keys int) *ballot {
	b := &ballot{ops: make(wire.Writer, 0, 16+keys*96), fields: make([]string, 0, keys)}
	b.ops.Double(maxTTL.Microseconds())
	b.ops.Bool(voting)
	return b
}

// key starts the next key, which must be followed by that many operations.
func (b *ballot) key(key string, ops int) {
	b.fields = append(b.fields, "k"+key)
	b.ops.Uint16(ops)
	var name [8]byte
	b.ops.Text(string(strconv.AppendUint(append(name[:0], 't'), xxhash.Sum64String(key)%counters, 16)))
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
}

func (b *ballot) leave(key, id string) {
	b.op(op{kind: opLeave, id: id})
	b.leaves = append(b.leaves, leave{key, id})
}

// change adds a change whose joins propose the tickets from ticket on.
func (b *ballot) change(c *store.Change, ticket int64) {
	b.key(c.Key, len(c.Leave)+len(c.Updates)+len(c.Joins))
	for _, id := range c.Leave {
		b.leave(c.Key, id)
	}
	for _, u := range c.Updates {
		b.op(op{kind: opUpdate, flag: u.Freeze, id: u.ID, owner: u.Owner, ticket: u.Ticket, since: u.Ticket, weight: u.Weight, seats: u.Seats, ttl: u.TTL})
	}
	for i := range c.Joins {
		j := &c.Joins[i]
		since := j.Since
		if since == 0 {
			since = ticket
		}
		// The first lease is short, so a vote that is left behind soon lapses.
		b.op(op{
			kind: opJoin, flag: j.IfFits, id: j.ID, owner: j.Owner, ticket: ticket, tickets: j.Count,
			since: since, weight: j.Weight, seats: j.Seats(), ttl: min(j.TTL, store.WaiterTTL),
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
