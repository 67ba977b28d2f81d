package esdoc

import (
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// The log keeps other processes' writes for this long, and at most this many.
const (
	keepWritesFor = 10 * time.Minute
	keepWrites    = 256
)

// book is the bookkeeping in a document. It has a fixed set of fields, all of them numbers, so
// that a dynamic mapping stays small and no text search matches. Its slices are never modified.
type book struct {
	Format int `json:"format"`
	// Born is drawn when this package creates the document.
	Born int64 `json:"born,omitempty"`
	// Event is the version of the last event.
	Event *int64 `json:"event,omitempty"`
	// Fences has pairs of a lock's hash and its highest token.
	Fences [][2]int64 `json:"fences,omitempty"`
	// Writes is the log by which a process learns whether a write of its own was applied. It
	// has every such write, not yet accounted for, that was based on _version Floor or later.
	Writes []logged `json:"writes,omitempty"`
	Floor  int64    `json:"floor,omitempty"`
}

// logged is a write: its process, its id, the _version that it replaced, and its Unix time.
type logged [4]int64

func (w logged) process() int64  { return w[0] }
func (w logged) id() int64       { return w[1] }
func (w logged) base() int64     { return w[2] }
func (w logged) time() time.Time { return time.Unix(w[3], 0) }

// randomID stays below 2^53, so that it survives a program that reads numbers as doubles.
func randomID() int64 { return 1 + rand.Int64N(1<<53-1) }

var (
	thisProcess = randomID()
	// unsettled has the ids of this process's writes whose fate it may yet ask about. It drops
	// its other writes from the log at once, so a busy process can't crowd out the rest.
	unsettled sync.Map
)

// at returns the book as it holds for a document at the given _version. Without a book, or
// with one that was copied from another index, all that is known is that the last write isn't ours.
func (b book) at(version int64) book {
	if b.Format == 0 || b.Floor >= version || slices.ContainsFunc(b.Writes, func(w logged) bool { return w.base() >= version }) {
		b.Writes, b.Floor = nil, version-1
	}
	return b
}

// log adds a write that replaces the given _version. Clocks only decide how long the log is.
func (b book) log(id, base int64, now time.Time) book {
	kept := make([]logged, 0, len(b.Writes)+1)
	for i, w := range b.Writes {
		_, open := unsettled.Load(w.id())
		switch {
		case w.process() == thisProcess && !open:
		case len(b.Writes)-i >= keepWrites || now.Sub(w.time()) > keepWritesFor:
			b.Floor = max(b.Floor, w.base()+1)
		default:
			kept = append(kept, w)
		}
	}
	kept = append(kept, logged{thisProcess, id, base, now.Unix()})
	b.Writes = kept
	return b
}

func (b book) has(id int64) bool {
	return slices.ContainsFunc(b.Writes, func(w logged) bool { return w.id() == id })
}

func hash(text string) int64 {
	sum := sha256.Sum256([]byte(text))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 11)
}

// stamped returns a lock's highest token. Tokens compare only within one lock.
func (b book) stamped(lock string) int64 {
	want := hash(lock)
	for _, f := range b.Fences {
		if f[0] == want {
			return f[1]
		}
	}
	return 0
}

func (b book) stamp(lock string, token int64) book {
	fence := [2]int64{hash(lock), token}
	b.Fences = append(slices.DeleteFunc(slices.Clone(b.Fences), func(f [2]int64) bool { return f[0] == fence[0] }), fence)
	return b
}
