package turn

import (
	"slices"
	"time"

	"github.com/turnlock/turnlock/store"
)

// entry is our side of a store.Entry: who is in it, and what the store last said.
// An entry with no members is on its way out.
type entry struct {
	spec    Spec
	id      string
	count   int      // seats at joining
	members []*Claim // in seat order
	asks    []*Ask

	ticket  int64 // zero until the first acknowledgement pins it
	weight  int64 // as stored
	expires Time  // as stored, on our clock; at the latest, while unpinned
	trust   Time
	seats   uint32
	frozen  bool
	fits    bool
	missing bool // from the latest snapshot

	heldSince Time       // zero until its first grant
	keepUntil Time       // a released entry stays frozen until then
	put       *store.Put // the value we want the key to have
	lateEnd   Time       // until when a copy of its join may still write its mark

	position int64 // among the joins of the last change
	since    int64 // as in store.Join
	splits   uint8 // how many votes on it in a row were split

	forget             bool // remove its value as it leaves
	sentJoin, sentExit bool // in the call now in flight

	first struct {
		member [1]*Claim
		ask    [1]*Ask
	}
}

func (e *entry) pinned() bool { return e.ticket != 0 }

func (e *entry) wanted() bool { return len(e.members) > 0 }

// held reports whether a caller may be inside. Holders come before waiters.
func (e *entry) held() bool { return e.wanted() && !e.members[0].waiting() }

// skippable reports whether the grant rule may pass over the entry before the store
// has removed it. A value must be in the store before the next holder looks at it.
func (e *entry) skippable() bool {
	return !e.wanted() && !e.frozen && e.keepUntil == 0 && e.spec.Mark == nil
}

// shape returns the weight and seats that the members need.
func (e *entry) shape() (weight int64, seats uint32) {
	for _, c := range e.members {
		seats |= 1 << c.seat
		if e.spec.exclusive() {
			weight = max(weight, c.Weight)
		} else {
			weight += c.Weight
		}
	}
	return weight, seats
}

// lease returns the lifetime that a renewal asks for.
func (e *entry) lease() time.Duration {
	if e.held() {
		return e.spec.TTL
	}
	return min(e.spec.TTL, store.WaiterTTL)
}

func (e *entry) holdEnd() Time {
	if e.spec.MaxHold == 0 || e.heldSince == 0 {
		return Never
	}
	return e.heldSince + e.spec.MaxHold
}

// renewAt returns when a third of the lease has passed. It is rounded down to a
// grid so that many leases renew in few batches.
func (e *entry) renewAt() Time {
	if !e.wanted() || !e.pinned() || e.frozen || e.members[0].phase == ousted || e.trust >= e.holdEnd() {
		return Never
	}
	lease := e.lease()
	at := e.expires - lease*2/3
	at -= at % (lease / 32)
	// A waiter's short lease is raised a moment after the grant, which spares the
	// briefest holds a round trip.
	return max(at, e.heldSince+settle)
}

func (e *entry) remove(c *Claim) {
	if e.members[0] == c {
		e.members[0] = nil
		e.members = e.members[1:]
	} else {
		e.members = slices.DeleteFunc(e.members, func(m *Claim) bool { return m == c })
	}
	c.entry = nil
}

func (e *entry) ask(put *store.Put) *Ask {
	a := &Ask{Done: make(chan struct{}), put: put}
	e.asks = append(e.asks, a)
	return a
}

// answer settles each request for which decide returns true.
func (e *entry) answer(decide func(*Ask) (Outcome, bool)) {
	e.asks = slices.DeleteFunc(e.asks, func(a *Ask) bool {
		o, ok := decide(a)
		if ok {
			a.answer(o)
		}
		a.sent = false
		return ok
	})
}

func (e *entry) answerAll(o Outcome) {
	e.answer(func(*Ask) (Outcome, bool) { return o, true })
}
