package esstore

import (
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/store"
)

const (
	// A reading of the cluster's clock is carried forward by ours for clockLife. It lags by
	// the time that its answer took, at most clockTrip, and by a little rounding and drift.
	clockLife = time.Second
	clockTrip = 20 * time.Millisecond
	clockStep = 25 * time.Millisecond
	// clockRetry is the pause after an answer that took too long.
	clockRetry = 250 * time.Millisecond

	// The shortcut keeps this many records, if they are small.
	keptRecords = 1 << 13
	keptEntries = 4
	keptData    = 1 << 10
)

// clock is a recent reading of a node's clock.
type clock struct{ last atomic.Pointer[reading] }

type reading struct {
	micros   int64
	received time.Time
}

func (c *clock) set(micros int64) { c.last.Store(&reading{micros, time.Now()}) }

// now returns the node's time, erring early, and false if a new reading is due. After a
// reading of zero it returns zero.
func (c *clock) now() (micros int64, ok bool) {
	last, now := c.last.Load(), time.Now()
	if last == nil {
		return 0, false
	}
	age, ok := last.ageAt(now, now.UnixNano())
	if !ok || last.micros == 0 {
		return 0, ok && age < clockRetry
	}
	return last.micros + age.Microseconds(), true
}

// ageAt asks the wall clock too, since the monotonic one stands still during a suspend.
func (r *reading) ageAt(now time.Time, wall int64) (age time.Duration, fresh bool) {
	age = now.Sub(r.received)
	return age, age < clockLife && (time.Duration(wall-r.received.UnixNano())-age).Abs() < time.Millisecond
}

// shortcut spares the server the script, which costs it far more than a plain write.
// For a key that nobody else seems to use, the step runs here, on the record that our last
// write left, and the result is stored on condition that the document is still that one. A
// wrong guess costs a round trip and nothing else.
type shortcut struct {
	clock   clock
	records [keptRecords]atomic.Pointer[kept]
	// newKeys says that the last key we didn't know had no document.
	newKeys atomic.Bool
	off     bool
}

type kept struct {
	key string
	store.Snapshot
	esrest.Position
	// ours says that no other client wrote between our last two writes.
	ours bool
}

var seed = maphash.MakeSeed()

func (s *shortcut) slot(key string) *atomic.Pointer[kept] {
	return &s.records[maphash.String(seed, key)%keptRecords]
}

func (s *shortcut) find(key string) *kept {
	if k := s.slot(key).Load(); k != nil && k.key == key {
		return k
	}
	return nil
}

// setClock takes the time of a script that left at sent, or zero if it failed.
func (s *shortcut) setClock(micros int64, sent time.Time) {
	r := &reading{micros, time.Now()}
	if s.off || max(r.received.Sub(sent), r.received.Round(0).Sub(sent)) > clockTrip {
		r.micros = 0
	}
	s.clock.last.Store(r)
}

// try returns a conditional write for c, and the state that it stores. now is zero if the
// time is unknown.
func (s *shortcut) try(c *store.Change, now int64) (action esrest.Action, after store.Snapshot, ok bool) {
	// The end of a minimum hold has no margin for a time that lags.
	if now == 0 || slices.ContainsFunc(c.Updates, func(u store.Update) bool { return u.Freeze }) {
		return action, after, false
	}
	action = esrest.Action{Op: "create", Ref: esrest.Hashed(c.Key)}
	var before store.Record
	switch k := s.find(c.Key); {
	case k == nil && s.newKeys.Load() && len(c.Joins) > 0 && len(c.Leave)+len(c.Updates) == 0:
	case k != nil && k.ours && !expiresBy(k.Record, max(now, k.Time)+clockStep.Microseconds()):
		action.Op, before, now = "index", k.Record, max(now, k.Time)
		action = action.At(k.Position)
	default:
		return action, after, false
	}
	after = store.Snapshot{Record: store.Step(before, *c, now), Time: now}
	action.Body = source(c.Key, after)
	return action, after, true
}

// expiresBy reports whether any part of r does. Only the true time may decide on such a part.
func expiresBy(r store.Record, t int64) bool {
	return r.Value != nil && r.Value.Expires <= t || slices.ContainsFunc(r.Entries, func(e store.Entry) bool { return e.Expires <= t })
}

// learn takes the result of a write.
func (s *shortcut) learn(key string, r store.Result, at esrest.Position) {
	last := s.find(key)
	if last == nil {
		s.newKeys.Store(at.Version == 1)
	}
	k := &kept{key: key, Position: at}
	if r.Err == nil && at.Term != 0 && len(r.Entries) <= keptEntries && (r.Value == nil || len(r.Value.Data) <= keptData) {
		k.Snapshot, k.ours = r.Snapshot, at.Version == 1 || last != nil && at.Version == last.Version+1
	}
	// Where others hold or wait, they will soon write.
	k.ours = k.ours && !slices.ContainsFunc(k.Entries, func(e store.Entry) bool { return e.Client() != k.Entries[0].Client() })
	s.slot(key).Store(k)
}
