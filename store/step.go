package store

import (
	"slices"
	"time"
)

// Change is one atomic write to a key. Every part of it is safe to send again or
// to deliver late. The zero Change only drops what has expired.
type Change struct {
	// Key names the record.
	Key string
	// Forget removes the value if one of these entries wrote it.
	Forget []string
	// Put writes the value, unless it is nil.
	Put *Put
	// Leave removes the entries with these ids.
	Leave []string
	// Updates name each entry at most once.
	Updates []Update
	// Joins are added last, in this order.
	Joins []Join
}

// Put writes the value. It is honoured only while the entry (ID, Ticket) is at the
// head of the queue and no finished value exists.
type Put struct {
	// ID and Ticket name the entry that writes.
	ID     string
	Ticket int64
	// Data and Done are those of the new [Value].
	Data []byte
	Done bool
	// TTL is how long the value is kept.
	TTL time.Duration
}

// Update renews, shrinks or freezes the entry (ID, Ticket). It does nothing if that
// entry is absent or frozen.
type Update struct {
	// ID and Ticket name the entry.
	ID     string
	Ticket int64
	// TTL moves the expiry to now+TTL if that is later. With Freeze, a TTL above zero
	// sets the expiry even if that is earlier.
	TTL time.Duration
	// Weight and Seats replace the entry's if they are smaller.
	Weight int64
	Seats  uint32
	// Freeze makes the entry [Entry.Frozen].
	Freeze bool
	// Owner is set for a quorum store, which may have to restore the entry.
	Owner string
}

// Join adds an entry at the tail, unless its id is present or the queue is full.
type Join struct {
	// ID is that of the new [Entry].
	ID string
	// Count is the number of seats and tickets, from 1 to MaxSeats.
	Count int
	// Weight and Capacity are those of the new [Entry].
	Weight   int64
	Capacity int64
	// TTL is capped at WaiterTTL if the entry doesn't fit at once.
	TTL time.Duration
	// Owner is a label of up to [MaxOwner] bytes.
	Owner string
	// IfFits joins only if the entry would be granted at once.
	IfFits bool
	// IfUnfinished joins only if there is no finished value.
	IfUnfinished bool
	// Mark, if MarkTTL is above zero, becomes an unfinished value when the entry fits
	// at once and there is no value, so that a crash of its holder leaves a trace.
	Mark    []byte
	MarkTTL time.Duration
	// Since keeps the place of a join that a quorum store has turned away. It is the revision
	// of the first such answer, plus the join's position in that change. Otherwise it is zero.
	Since int64
}

// Step returns the record that results from applying c to r at the store's time
// now. It defines [Store.Apply]: scripts that run on a server translate it.
func Step(r Record, c Change, now int64) Record {
	next := Record{
		Revision: max(r.Revision+1, now),
		Entries:  make([]Entry, 0, len(r.Entries)+len(c.Joins)),
		Value:    r.Value,
	}
	for _, e := range r.Entries {
		if e.Expires > now {
			next.Entries = append(next.Entries, e)
		}
	}
	if v := next.Value; v != nil && (v.Expires <= now || slices.Contains(c.Forget, v.Writer)) {
		next.Value = nil
	}
	if p := c.Put; p != nil && !next.Finished() && len(next.Entries) > 0 &&
		next.Entries[0].ID == p.ID && next.Entries[0].Ticket == p.Ticket {
		next.Value = &Value{Data: p.Data, Done: p.Done, Writer: p.ID, Expires: now + p.TTL.Microseconds()}
	}
	next.leave(c.Leave)
	next.update(c.Updates, now)
	next.join(c.Joins, now)
	return next
}

func (r *Record) leave(ids []string) {
	if len(ids) == 0 || len(r.Entries) == 0 {
		return
	}
	gone := make(map[string]bool, len(ids))
	for _, id := range ids {
		gone[id] = true
	}
	r.Entries = slices.DeleteFunc(r.Entries, func(e Entry) bool { return gone[e.ID] })
}

func (r *Record) update(updates []Update, now int64) {
	if len(updates) == 0 {
		return
	}
	byID := make(map[string]*Update, len(updates))
	for i := range updates {
		byID[updates[i].ID] = &updates[i]
	}
	for i := range r.Entries {
		e := &r.Entries[i]
		u := byID[e.ID]
		if u == nil || u.Ticket != e.Ticket || e.Frozen {
			continue
		}
		ttl := u.TTL.Microseconds()
		if now+ttl > e.Expires || u.Freeze && ttl > 0 {
			e.Expires = now + ttl
		}
		e.Weight, e.Seats, e.Frozen = min(e.Weight, u.Weight), min(e.Seats, u.Seats), u.Freeze
	}
}

// join hands out tickets from r.Revision on, and leaves it at the last one used.
func (r *Record) join(joins []Join, now int64) {
	var load Load
	for _, e := range r.Entries {
		load.Add(e.Weight, e.Capacity)
	}
	ticket := r.Revision
	for i := range joins {
		j := &joins[i]
		with := load
		fits := with.Add(j.Weight, j.Capacity)
		if j.IfFits && !fits || j.IfUnfinished && r.Finished() || len(r.Entries) >= MaxEntries ||
			slices.ContainsFunc(r.Entries, func(e Entry) bool { return e.ID == j.ID }) {
			continue
		}
		ttl := j.TTL
		if !fits {
			ttl = min(ttl, WaiterTTL)
		} else if j.MarkTTL > 0 && r.Value == nil {
			r.Value = &Value{Data: j.Mark, Writer: j.ID, Expires: now + j.MarkTTL.Microseconds()}
		}
		r.Entries = append(r.Entries, Entry{
			ID: j.ID, Ticket: ticket, Seats: j.Seats(), Weight: j.Weight, Capacity: j.Capacity,
			Expires: now + ttl.Microseconds(), Owner: j.Owner, Since: now,
		})
		load = with
		ticket += int64(j.Count)
		r.Revision = ticket - 1
	}
}

// Seats returns the mask that the new entry starts with.
func (j Join) Seats() uint32 { return ^uint32(0) >> (MaxSeats - j.Count) }

// Woken returns the clients that a [Watcher] should notify of a step from before to
// after: those whose entry it granted or froze, and all of them if it finished the
// value. A store may leave out the client that made the change.
func Woken(before, after Record) map[string]bool {
	type state struct{ granted, frozen bool }
	was := make(map[string]state, len(before.Entries))
	granted := before.Granted()
	for i, e := range before.Entries {
		was[e.ID] = state{i < granted, e.Frozen}
	}
	woken := map[string]bool{}
	granted = after.Granted()
	for i, e := range after.Entries {
		if old, ok := was[e.ID]; ok && (old != state{i < granted, e.Frozen} || after.Finished() && !before.Finished()) {
			woken[e.Client()] = true
		}
	}
	return woken
}
