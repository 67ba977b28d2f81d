// Package store is the contract between a Turnlock client and a database.
//
// A store keeps one [Record] for each key and offers one write, [Store.Apply],
// whose meaning is defined by [Step]. It knows nothing of lock modes. Only the
// authors of stores need this package; package storetest checks their work.
package store

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Format is the version of the records that this release writes. A store must
// refuse a record of a higher version, with [NewerFormat], and leave it as it is.
const Format = 1

// Store is a database that can run [Step] atomically on its own clock.
// Its methods are called concurrently.
type Store interface {
	// Apply runs each change on its key and returns the results in the same
	// order. No key appears twice. A result's snapshot is committed, and holds the
	// change's effect or is later. An error, for the call or for one key, leaves
	// open whether the change was applied, unless it wraps [ErrRefused]. The slices in
	// changes, other than a value's data, may be reused once Apply has returned.
	// A step that changes nothing in a record with only a finished value need not
	// raise its revision.
	Apply(ctx context.Context, changes []Change) ([]Result, error)

	// Read returns the records of keys, in the same order, expired entries
	// included. An absent record is an empty one.
	Read(ctx context.Context, keys []string) ([]Result, error)

	// List returns a page of the records whose keys start with prefix, in no
	// promised order. The first cursor is empty. A key may appear on several pages.
	List(ctx context.Context, prefix, cursor string) (Page, error)

	// Traits describes the store. It never changes.
	Traits() Traits
}

// Traits are the facts about a store that a client adapts to.
type Traits struct {
	// ClockStep is how far the time in a snapshot may lag the store's real clock.
	ClockStep time.Duration
	// Parallel is how many batches are worth having in flight on one lane.
	Parallel int
	// Punctual says that Apply returns by its context's deadline, whatever the server
	// does. A lone caller may then make the call itself, which spares two goroutine switches.
	Punctual bool
	// Guarded says that the server checks holders' own writes against the record. A
	// writer is then granted only once the stored record says so, and never by a
	// hand-over inside the client. Readers may still share an entry.
	Guarded bool
	// Quorum says that the store is a vote among independent nodes, which can't keep one
	// queue. It departs from [Step]. A join is in the result only if it is granted, and is
	// otherwise sent again; a tentative result says that the vote was split. An update with
	// a TTL restores an entry that a node has lost, so it counts only while the lease lasts.
	// Reads and notifications are hints. There are no semaphores and no values.
	Quorum bool
	// MaxLease, if above zero, is the longest lease or minimum hold that the store takes.
	MaxLease time.Duration
	// Lane groups the keys that may share a batch because they fail together:
	// a node, a shard or a group of documents. There must be few lanes, since a client
	// keeps each for good. Nil puts all keys in one.
	Lane func(key string) string
}

// Watcher is a [Store] that can push changes. Clients of other stores poll.
type Watcher interface {
	// Watch calls ready once it is listening, and then notify with the state of
	// each key whose change concerns the client (see [Woken]). It may miss some. It
	// returns when ctx ends or the connection fails.
	Watch(ctx context.Context, client string, ready func(), notify func(key string, s Snapshot)) error
}

// Sweeper is a [Store] that relies on its clients to remove dead records.
type Sweeper interface {
	// Sweep removes a bounded number of records in which everything has expired,
	// and reports whether another call would be worthwhile now. Repeated calls, from
	// any clients, reach every record. Revisions must keep rising afterwards.
	Sweep(ctx context.Context) (more bool, err error)
}

// Snapshot is a record together with the store's time.
type Snapshot struct {
	Record
	// Time is the store's clock in Unix microseconds, read after the call was sent.
	Time int64
	// Tentative marks a read or a notification that may show an uncommitted state.
	Tentative bool
}

// Result is the outcome for one key of a batch.
type Result struct {
	Snapshot
	// Err is the failure of this key alone.
	Err error
}

// Page is a part of a listing.
type Page struct {
	// Items may be empty in a page that is not the last.
	Items []Item
	// Next is the cursor of the next page, or empty after the last.
	Next string
}

// Item is a listed record.
type Item struct {
	// Key names the record.
	Key string
	Snapshot
}

var (
	// ErrRefused marks a failure that changed nothing and that a retry won't mend,
	// such as a missing permission.
	ErrRefused = errors.New("the store refused")
	// ErrNoKey says that a key is gone for good, along with any entries it had.
	ErrNoKey = errors.New("not found")
	// ErrInvalid marks a bad argument, option or URL.
	ErrInvalid = errors.New("invalid argument")
	// ErrUnavailable says that the store did not answer.
	ErrUnavailable = errors.New("store unavailable")
	// ErrUnsafe says that the server is set up in a way that would break locks.
	ErrUnsafe = errors.New("store is unsafe for locks")
)

// NewerFormat is the error for a record written by a later release.
func NewerFormat(version int) error {
	return fmt.Errorf("%w: a record has format version %d and this release reads up to %d; upgrade Turnlock",
		ErrRefused, version, Format)
}
