package storetest

import (
	"cmp"
	"flag"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/turnlock/turnlock/store"
)

// The same cases run every time, unless -rapid.seed gives another seed, or 0 for a random one.
func init() { _ = flag.Set("rapid.seed", "1") }

// awkward is text that means something to a query language, a pattern or a script.
var awkward = []string{
	"a", "A", "a ", "$x", "$$NOW", "$lock.e", "a\x00", "a\x00b", "\x00", "{a}", "{a}b", "}{", "*", "a*", "?", "[a]", `\`, `a\`,
	"%", "_", "%61", ".", "a.b", ".*", "a:b", "a=b", "a/b", "..", `'";--`, "\r\n", "\u00e9", "e\u0301", "\U0010ffff", "1", "1.0",
}

// clientIDs are each store.ClientIDLen bytes long.
var clientIDs = []string{"AAAAAAAAAAAA", "$$NOW.$x-_09", "{c}*?[c]-_cc"}

// entryIDs are few, so that changes often meet the entries that they name.
func entryIDs(clients ...string) *rapid.Generator[string] {
	var ids []string
	for _, client := range clients {
		ids = append(ids, client+"1", client+"\x00$2")
	}
	return rapid.SampledFrom(ids)
}

var (
	anyID = entryIDs(clientIDs...)
	// The short ones run out within a run, some of them exactly at a later step's time.
	anyTTL = rapid.SampledFrom([]time.Duration{
		time.Hour, time.Minute, 10 * 365 * 24 * time.Hour, store.WaiterTTL + time.Microsecond, store.WaiterTTL, time.Second,
		time.Microsecond, 200 * time.Microsecond, time.Millisecond, 2 * time.Millisecond, 5 * time.Millisecond, 20 * time.Millisecond,
	})
	ttlOrZero = rapid.OneOf(rapid.Just(time.Duration(0)), anyTTL)
	anyText   = rapid.SampledFrom(append([]string{"", strings.Repeat("é", store.MaxOwner/2)}, awkward...))
	anyData   = rapid.OneOf(rapid.SliceOfN(rapid.Byte(), 0, 8), rapid.Map(anyText, func(s string) []byte { return []byte(s) }))
	seldom    = rapid.SampledFrom([]bool{false, false, false, true})
	// A drawn ticket is an offset from the entry's real one, which only the store knows.
	ticketOffset = rapid.SampledFrom([]int64{0, 0, 0, 0, 0, 1, -1})
)

func joins(ids *rapid.Generator[string]) *rapid.Generator[store.Join] {
	return rapid.Custom(func(t *rapid.T) store.Join {
		shape := rapid.SampledFrom([][2]int64{
			{store.MaxCapacity, store.MaxCapacity}, {1, store.MaxCapacity}, {1, 3}, {2, 3}, {1, 2}, {1, 1}, {3, 5},
			{store.MaxCapacity - 2, store.MaxCapacity - 1},
		}).Draw(t, "shape")
		return store.Join{
			ID: ids.Draw(t, "id"), Count: rapid.SampledFrom([]int{1, 2, 31, store.MaxSeats}).Draw(t, "count"),
			Weight: shape[0], Capacity: shape[1], TTL: anyTTL.Draw(t, "ttl"), Owner: anyText.Draw(t, "owner"),
			IfFits: seldom.Draw(t, "ifFits"), IfUnfinished: seldom.Draw(t, "ifUnfinished"),
			Mark: anyData.Draw(t, "mark"), MarkTTL: ttlOrZero.Draw(t, "markTTL"),
		}
	})
}

var anyUpdate = rapid.Custom(func(t *rapid.T) store.Update {
	return store.Update{
		ID: anyID.Draw(t, "id"), Ticket: ticketOffset.Draw(t, "ticket"), TTL: ttlOrZero.Draw(t, "ttl"),
		Weight: rapid.SampledFrom([]int64{store.MaxCapacity, 1, 2}).Draw(t, "weight"),
		Seats:  rapid.SampledFrom([]uint32{1<<32 - 1, 1 << 31, 2, 1, 0}).Draw(t, "seats"),
		Freeze: seldom.Draw(t, "freeze"),
	}
})

// drawChange draws a change whose joins and leaves name the given ids. A put without an
// id stands for one by the entry at the head.
func drawChange(t *rapid.T, ids *rapid.Generator[string], onlyJoins bool) store.Change {
	// A store may take other paths for the two writes of an idempotency key.
	switch rapid.IntRange(0, 7).Draw(t, "shape") {
	case 3:
		j := joins(ids).Draw(t, "claim")
		j.Count, j.IfUnfinished, j.MarkTTL = 1, true, anyTTL.Draw(t, "markTTL")
		return store.Change{Joins: []store.Join{j}}
	case 4:
		if !onlyJoins && ids == anyID {
			id := rapid.SampledFrom([]string{"", "", "", clientIDs[0] + "1"}).Draw(t, "id")
			return store.Change{Leave: []string{id}, Put: &store.Put{
				ID: id, Ticket: ticketOffset.Draw(t, "ticket"), Data: anyData.Draw(t, "data"), Done: true, TTL: anyTTL.Draw(t, "ttl"),
			}}
		}
	}
	if onlyJoins {
		return store.Change{Joins: rapid.SliceOfN(joins(ids), 1, 4).Draw(t, "joins")}
	}
	var c store.Change
	if seldom.Draw(t, "forgets") {
		c.Forget = rapid.SliceOfN(anyID, 1, 3).Draw(t, "forget")
	}
	if rapid.Bool().Draw(t, "puts") {
		c.Put = &store.Put{
			ID: rapid.OneOf(rapid.Just(""), anyID).Draw(t, "id"), Ticket: ticketOffset.Draw(t, "ticket"),
			Data: anyData.Draw(t, "data"), Done: rapid.Bool().Draw(t, "done"), TTL: anyTTL.Draw(t, "ttl"),
		}
	}
	if rapid.Bool().Draw(t, "leaves") {
		c.Leave = rapid.SliceOfN(ids, 1, 2).Draw(t, "leave")
	}
	if rapid.Bool().Draw(t, "updates") {
		c.Updates = rapid.SliceOfNDistinct(anyUpdate, 1, 3, func(u store.Update) string { return u.ID }).Draw(t, "update")
	}
	if rapid.Bool().Draw(t, "joins") {
		c.Joins = rapid.SliceOfN(joins(ids), 1, 3).Draw(t, "join")
	}
	return c
}

// aim fills in what a drawn change could not know of the record. Draws never depend on
// the store's answers, so a seed gives the same run on any clock.
func aim(c store.Change, key string, r store.Record) store.Change {
	ticket := func(id string) int64 {
		if i := slices.IndexFunc(r.Entries, func(e store.Entry) bool { return e.ID == id }); i >= 0 {
			return r.Entries[i].Ticket
		}
		return r.Revision + 1
	}
	c.Key = key
	if p := c.Put; p != nil {
		if p.ID == "" && len(r.Entries) > 0 {
			p.ID = r.Entries[0].ID
		}
		p.Ticket += ticket(p.ID)
		if slices.Equal(c.Leave, []string{""}) {
			p.ID = cmp.Or(p.ID, clientIDs[0])
			c.Leave = []string{p.ID}
		}
	}
	for i := range c.Updates {
		c.Updates[i].Ticket += ticket(c.Updates[i].ID)
	}
	return c
}
