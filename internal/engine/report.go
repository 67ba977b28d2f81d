package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/turnlock/turnlock/internal/turn"
	"github.com/turnlock/turnlock/store"
)

// Trip sums up one call to the store.
type Trip struct {
	Read bool
	Took time.Duration
	Keys int
	// Retried counts the keys of a write whose last write had failed, and Unrenewed those
	// for which this one was a renewal and failed.
	Retried, Unrenewed int
	// Err is the call's error, or the first of a key's.
	Err error
}

// OnTrip has f told of each call that keys make. It must precede the first of them. f runs
// under the engine's lock, and must not block.
func (e *Engine) OnTrip(f func(Trip)) { e.onTrip = f }

func (e *Engine) report(f *flight, results []store.Result, err error, now turn.Time) {
	if e.ctx.Err() != nil {
		return // cut off by Close
	}
	t := Trip{Read: f.queue.class == classRead, Took: now - f.sent, Keys: len(f.slots)}
	for i, s := range f.slots {
		failure := err
		if err == nil && !errors.Is(results[i].Err, store.ErrNoKey) { // which is an answer
			failure = results[i].Err
		}
		if t.Err == nil {
			t.Err = failure
		}
		if t.Read {
			continue
		}
		if _, before := s.Trouble(now); before != nil {
			t.Retried++
		}
		if failure != nil && slices.ContainsFunc(f.changes[i].Updates, renews) {
			t.Unrenewed++
		}
	}
	e.onTrip(t)
}

func renews(u store.Update) bool { return u.TTL > 0 && !u.Freeze }
