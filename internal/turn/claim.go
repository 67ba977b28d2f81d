// Package turn is a client's state machine for one key.
//
// It has no clock, goroutine or I/O. Its driver reports what callers want, what the
// store answered and what time it is; [Key.Plan] says what to send and when to look
// again. Changes are derived from the state that is wanted, not from a log of
// events, so whatever is lost on the way is simply sent again.
package turn

import (
	"encoding/base64"
	"encoding/binary"
	"math"
	"time"

	"github.com/turnlock/turnlock/store"
)

// Time is a point on the client's own clock, counted from any start above zero.
type Time = time.Duration

// Never is later than every other Time.
const Never = Time(math.MaxInt64)

// Env is what the keys of one client share.
type Env struct {
	// Client starts the id of each entry. It is store.ClientIDLen bytes long.
	Client string
	// ClockStep, Guarded and Quorum are the store's traits.
	ClockStep       time.Duration
	Guarded, Quorum bool
	// Pushing is true while the store's notifications are arriving.
	Pushing bool
	// Keys is the number of keys in use, which spaces out holders' polls.
	Keys int

	serial   uint64
	disowned int           // on all keys
	quickest time.Duration // about the shortest round trip of recent writes
}

func (env *Env) sawWrite(rtt time.Duration) {
	if env.quickest += env.quickest / 16; env.quickest == 0 || rtt < env.quickest {
		env.quickest = rtt
	}
}

func (env *Env) next() uint64 {
	env.serial++
	return env.serial
}

func (env *Env) newID() string {
	var serial [8]byte
	var id [store.ClientIDLen + 8]byte
	binary.BigEndian.PutUint64(serial[:], env.next())
	base64.RawURLEncoding.Encode(id[copy(id[:], env.Client):], serial[2:])
	return string(id[:])
}

// margin is how long before a lease of the given length runs out we stop trusting
// it. It covers clocks that run 5% apart, a coarse store clock and a late timer.
func (env *Env) margin(lease time.Duration) time.Duration {
	return lease/20 + env.ClockStep + 2*time.Millisecond
}

// Spec is what a caller asks for. Callers with equal specs can share an entry.
type Spec struct {
	Weight, Capacity      int64
	TTL, MinHold, MaxHold time.Duration
	Owner                 string
	// Try ends the claim as Busy instead of waiting.
	Try bool
	// Alone gives the claim an entry of its own, so the store shows its exact token.
	Alone bool
	// Report asks for calls to Caller.Waiting.
	Report bool
	// Mark is set on all the claims of a key that takes a value, and on no others.
	Mark *Mark
}

// Mark is the unfinished value that a claim leaves if it is granted on joining.
type Mark struct {
	Data []byte
	// Tag is the length of the start of Data that identifies the request. A value
	// that starts otherwise settles the claim, as a finished one does.
	Tag int
	// Retain is how long the mark outlives the entry.
	Retain time.Duration
}

func (s Spec) exclusive() bool { return s.Weight == s.Capacity }

// shareable reports whether like claims can ride in one entry: writers use it one
// after another and readers together. Permits of a semaphore can do neither.
func (s Spec) shareable(env *Env) bool {
	return (s.exclusive() && !env.Guarded || s.Capacity == store.MaxCapacity && s.Weight == 1) &&
		!s.Try && !s.Alone && s.MinHold == 0 && s.MaxHold == 0 && s.Mark == nil
}

// Caller hears what becomes of a claim. Its methods must not call back into the key.
type Caller interface {
	// Waiting gives the queue and the claim's place among its waiters, from 1.
	Waiting(s store.Snapshot, place int)
	// Granted is called at most once, after Trusted.
	Granted(Grant)
	// Trusted gives the time before which nobody else can be granted.
	Trusted(until Time)
	// Ended is called at most once, when the wait or the hold ends without the
	// caller having asked for it.
	Ended(Outcome)
}

// Grant is what a caller gets with its turn.
type Grant struct {
	Token int64
	// ID is the entry's id.
	ID string
	// Snapshot is what the grant rests on. It is set only for a claim with a Mark.
	Snapshot *store.Snapshot
}

// Reason classifies an Outcome.
type Reason uint8

// The reasons.
const (
	OK          Reason = iota
	Busy               // a try would have had to wait
	Full               // the queue is at its limit
	Settled            // the key's value makes a turn pointless
	Unavailable        // the store kept failing; a write's outcome is unknown
	Refused            // the store refused for good
	Expired            // trust ran out
	Vanished           // the store no longer has the entry
	Revoked            // someone froze the entry
	Overheld           // the maximum hold is over
	Closed             // the client was closed
)

// Outcome is how a claim or a request ended.
type Outcome struct {
	Reason Reason
	// Err is the store's last error, if that is relevant.
	Err error
	// Snapshot is set for Busy and Settled.
	Snapshot *store.Snapshot
}

type phase uint8

const (
	queued  phase = iota // in the client only
	seated               // in an entry, waiting
	holding              // granted
	ousted               // told to stop, but keeps its seat until released or trust ends
	over
)

// Claim is one caller's wait for a key and then its hold on it.
type Claim struct {
	Spec
	Caller Caller

	phase    phase
	seat     uint8
	failures uint8  // failed calls since it arrived
	serial   uint64 // order of arrival
	entry    *entry
	since    Time // when it arrived, and later when it was granted
}

func (c *Claim) waiting() bool { return c.phase <= seated }

// Ask is a holder's request that needs the store's acknowledgement.
type Ask struct {
	// Done is closed once Outcome is set.
	Done    chan struct{}
	Outcome Outcome

	put      *store.Put
	sent     bool // in the call now in flight
	failures uint8
}

func (a *Ask) answer(o Outcome) {
	a.Outcome = o
	close(a.Done)
}
