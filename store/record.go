package store

import "time"

// Limits on a record.
const (
	// MaxCapacity is the capacity of a read/write lock: a writer weighs all of it
	// and a reader weighs 1.
	MaxCapacity = 1 << 30
	// MaxEntries is the longest queue. A join past it adds nothing.
	MaxEntries = 10_000
	// MaxSeats is the number of callers that one entry can stand for.
	MaxSeats = 32
	// MaxOwner is the longest owner label, in bytes.
	MaxOwner = 256
	// MaxValue is the most data that a value holds, in bytes.
	MaxValue = 1 << 20
	// ClientIDLen is the length of the start of an entry's id that names its client.
	ClientIDLen = 12
	// WaiterTTL caps the lease of an entry that has to wait, so that dead waiters
	// stall a queue no longer than this, however many there are.
	WaiterTTL = 5 * time.Second
)

// Record is the state of one key. All times are the store's, in Unix microseconds.
// A record that has been handed out is never modified.
type Record struct {
	// Revision rises with every change, and is at least the time of that change.
	Revision int64
	// Entries are in order of arrival. They join at the tail and then only leave or
	// shrink, so a grant is never taken back.
	Entries []Entry
	// Value is nil if there is none.
	Value *Value
}

// Entry is a place in a key's queue.
type Entry struct {
	// ID starts with the client's id, and is never reused.
	ID string
	// Ticket is the fencing token of the entry's first seat; seat n has Ticket+n.
	Ticket int64
	// Seats has a bit for each caller who is still in the entry. Bits are only ever
	// cleared, so the smaller of two masks is the later. It is zero in an entry that
	// stays only for its minimum hold.
	Seats uint32
	// Weight and Capacity are the terms of the grant rule, [Load.Add].
	Weight   int64
	Capacity int64
	// Expires is the end of the lease, in the store's Unix microseconds.
	Expires int64
	// Frozen entries can't be renewed or changed. They leave or expire.
	Frozen bool
	// Owner is a label for people.
	Owner string
	// Since is when it joined, in the store's Unix microseconds.
	Since int64
}

// Client returns the id of the client that made the entry.
func (e Entry) Client() string { return e.ID[:min(len(e.ID), ClientIDLen)] }

// Value is data kept under a key, with a lifetime of its own.
type Value struct {
	// Data is opaque to the store, and has up to [MaxValue] bytes.
	Data []byte
	// Done marks a finished value, which no put replaces.
	Done bool
	// Writer is the id of the entry that wrote it.
	Writer string
	// Expires is in the store's Unix microseconds.
	Expires int64
}

// Load adds up a run of entries. Its Add method is the grant rule.
type Load struct{ weight, capacity int64 }

// Add counts in the next entry and reports whether it is granted: whether all the
// weight so far fits in the smallest capacity so far. Once false, it stays false.
func (l *Load) Add(weight, capacity int64) bool {
	if l.capacity == 0 || capacity < l.capacity {
		l.capacity = capacity
	}
	l.weight += weight
	return l.weight <= l.capacity
}

// Granted returns how many entries, counted from the head, are granted.
func (r Record) Granted() int {
	var load Load
	for i, e := range r.Entries {
		if !load.Add(e.Weight, e.Capacity) {
			return i
		}
	}
	return len(r.Entries)
}

// Finished reports whether the record has a finished value.
func (r Record) Finished() bool { return r.Value != nil && r.Value.Done }

// Empty reports whether the record has neither entries nor a value.
func (r Record) Empty() bool { return len(r.Entries) == 0 && r.Value == nil }

// Expires returns the time from which nothing in the record is alive.
func (r Record) Expires() int64 {
	var last int64
	for _, e := range r.Entries {
		last = max(last, e.Expires)
	}
	if r.Value != nil {
		last = max(last, r.Value.Expires)
	}
	return last
}
