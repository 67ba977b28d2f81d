package turn

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/turnlock/turnlock/store"
)

// Applied takes the store's answer to the Apply in flight.
func (k *Key) Applied(s store.Snapshot, now Time) {
	// An answer that comes after trust has ended must not revive a lease.
	k.Expire(now)
	sent := k.sent
	k.sent, k.rtt = 0, now-sent
	k.env.sawWrite(k.rtt)
	k.offset = time.Duration(s.Time)*time.Microsecond - now
	failures, failingSince := k.failures, k.failingSince
	k.failures, k.retryAt, k.lastErr = 0, 0, nil

	k.pin(s, sent, now)
	slow := false
	k.dropEntries(func(e *entry) bool {
		e.answer(func(a *Ask) (Outcome, bool) { return a.result(s), a.sent })
		slow = slow || e.wanted() && !e.held() && k.rtt > e.lease()/2
		refused := e.sentJoin && !e.pinned() && !k.joinAgain(e, s, now)
		if refused {
			k.turnAway(e, s, now)
		}
		if e.sentJoin = false; e.sentExit || refused {
			k.remember(e, now)
		}
		return e.sentExit || refused
	})
	if k.observed && k.snap.Revision > s.Revision {
		s = k.snap
	}
	k.adopt(s, true, now)
	k.poll.saw(k.turnsAhead(s), now)
	k.refuseTries(now)
	if slow {
		// Such answers never leave enough trust for a grant.
		k.failures, k.failingSince = failures, failingSince
		k.fail(fmt.Errorf("its answer took %v, too long for the lease", k.rtt), sent, now)
	}
}

// pin notes the ticket of each new entry, and how long each entry can be trusted.
// The store read its clock after the call left, so counting from then errs early.
func (k *Key) pin(s store.Snapshot, sent, now Time) {
	f := finder{k: k}
	for i := range s.Entries {
		se := &s.Entries[i]
		e := f.find(se.ID)
		if e != nil && e.sentJoin {
			e.ticket = se.Ticket
		}
		if e == nil || e.ticket != se.Ticket {
			continue
		}
		left := time.Duration(se.Expires-s.Time) * time.Microsecond
		e.expires, e.weight, e.seats = sent+left, se.Weight, se.Seats
		e.trust = e.expires - k.env.margin(left)
		for _, c := range e.members {
			if !c.waiting() {
				c.Caller.Trusted(e.trust)
			}
		}
		if weight, seats := e.shape(); e.wanted() && !se.Frozen && (weight != e.weight || seats != e.seats) {
			k.sendBy(now + settle)
		}
	}
}

// result reads from a snapshot whether a request took effect.
func (a *Ask) result(s store.Snapshot) Outcome {
	p, v := a.put, s.Value
	switch {
	case p == nil, v != nil && v.Writer == p.ID && v.Done == p.Done && bytes.Equal(v.Data, p.Data):
		return Outcome{}
	case a.failures > 0 && v == nil:
		return Outcome{Reason: Unavailable, Err: errors.New("the value may have been written and removed again")}
	}
	return Outcome{Reason: Vanished}
}

// turnAway ends the claims of an entry that the store did not let in.
func (k *Key) turnAway(e *entry, s store.Snapshot, now Time) {
	o := Outcome{Snapshot: &s}
	switch {
	case e.spec.Mark != nil && s.Value != nil && e.spec.Mark.settledBy(s.Value):
		o.Reason = Settled
	case len(s.Entries) >= store.MaxEntries:
		o.Reason = Full
	case e.spec.Try:
		o.Reason = Busy
	default:
		// A later state hides the cause.
		k.oust(e, o, now)
	}
	sendAt := k.sendAt
	for e.wanted() {
		k.endWait(e.members[0], o, now)
	}
	k.sendAt = sendAt // there is nothing to take back
}

// refuseTries ends the queued tries that don't fit, or have our own waiters ahead.
func (k *Key) refuseTries(now Time) {
	if k.tries == 0 {
		return
	}
	s := k.snap
	blocked := k.blocked()
	// Tries are answered promptly, so they are near the end of however long a queue.
	for i, left := len(k.queue)-1, k.tries; left > 0; i-- {
		c := k.queue[i]
		if c.phase != queued || !c.Try {
			continue
		}
		left--
		if load := k.load; k.informed(c) && (blocked || !load.Add(c.Weight, c.Capacity)) {
			k.endWait(c, Outcome{Reason: Busy, Snapshot: &s}, now)
		} else {
			k.sendBy(now)
		}
	}
}

// Failed takes the news that the Apply in flight got no answer, or an error.
// Unless the store refused it, it may have been applied, or may be yet.
func (k *Key) Failed(err error, now Time) {
	sent := k.sent
	k.sent = 0
	gone := errors.Is(err, store.ErrNoKey)
	refused := gone || errors.Is(err, store.ErrRefused)
	o := Outcome{Reason: Unavailable, Err: err}
	if refused {
		o.Reason = Refused
		k.endWaiters(now, func(*Claim) (Outcome, bool) { return o, true })
	}
	k.dropEntries(func(e *entry) bool {
		if e.sentJoin && !refused {
			k.doubtEnd, e.lateEnd = now+store.WaiterTTL, now+lateMark
		}
		if gone {
			k.lose(e, Outcome{Reason: Vanished, Err: err}, now)
		}
		e.sentJoin, e.sentExit = false, false
		e.answer(func(a *Ask) (Outcome, bool) {
			if refused && a.failures == 0 {
				return o, true
			}
			a.failures = min(a.failures+1, attempts)
			// Writing or removing a value is worth trying for as long as its entry may last.
			return Outcome{Reason: Unavailable, Err: err}, refused || a.put == nil && !e.forget && a.failures == attempts
		})
		return refused && !e.wanted()
	})
	k.doubtDisowned(refused, now)
	k.fail(err, sent, now)
}

// fail backs off, and ends the waits that have borne enough.
func (k *Key) fail(err error, sent, now Time) {
	if k.failures == 0 {
		k.failingSince = sent
	}
	k.failures++
	k.lastErr = err
	k.sendBy(now)
	pause := min(5*time.Millisecond<<min(k.failures, 10), 500*time.Millisecond)
	for _, e := range k.entries {
		pause = min(pause, e.spec.TTL/20)
	}
	k.retryAt = now + pause
	k.endWaiters(now, func(c *Claim) (Outcome, bool) {
		c.failures = min(c.failures+1, attempts)
		return Outcome{Reason: Unavailable, Err: err},
			c.Try && c.failures == attempts || now-max(k.failingSince, c.since) >= Patience
	})
}

// Observe takes a snapshot that came from a read or a notification.
func (k *Key) Observe(s store.Snapshot, now Time) {
	k.Expire(now)
	newer := s.Revision > k.snap.Revision
	switch {
	case k.env.Quorum:
		k.takeHint(s, now)
	case newer && !s.Tentative:
		k.observed = true
		k.adopt(s, false, now)
		k.poll.saw(k.turnsAhead(s), now)
	case newer:
		turns := k.turnsAhead(s)
		k.poll.saw(turns, now)
		if turns == 0 && k.blocked() || s.Finished() || k.threatens(s) {
			k.sendBy(now)
		}
	case s.Empty() && k.threatens(s):
		k.sendBy(now) // the store may have lost its data
	}
}

// threatens reports whether s lacks an entry that we want, or shows it newly frozen.
func (k *Key) threatens(s store.Snapshot) bool {
	intact := make(map[string]bool, len(s.Entries))
	for _, se := range s.Entries {
		intact[se.ID] = !se.Frozen
	}
	return slices.ContainsFunc(k.entries, func(e *entry) bool {
		return e.wanted() && e.pinned() && !e.frozen && !intact[e.id]
	})
}
