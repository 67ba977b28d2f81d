package turn

import (
	"slices"
	"time"

	"github.com/turnlock/turnlock/store"
)

// Need is the kind of call that a key is ready for.
type Need uint8

// The needs. Each has room of its own in the driver, so that one can't starve another.
const (
	NeedNothing Need = iota
	NeedRead         // see Key.StartRead
	NeedApply        // see Key.StartApply
	NeedRenewal      // an Apply that a lease depends on
)

// Plan is what a key wants next.
type Plan struct {
	Need Need
	// Wake is when to call Plan again if nothing else happens.
	Wake Time
	// Waiting says that callers wait for another client, so notifications would help.
	Waiting bool
	// Idle says that the key can be forgotten.
	Idle bool
}

// Plan lets time pass until now and says what to do. Call it after every event.
func (k *Key) Plan(now Time) Plan {
	k.Expire(now)
	k.trimQueue()
	p := Plan{Wake: Never}
	if len(k.disowned) > 0 {
		p.Wake = k.pruneDisowned(now)
	}
	if len(k.entries) == 0 && k.queued == 0 && len(k.disowned) == 0 && now >= k.doubtEnd {
		k.sendAt = Never
		if k.sent == 0 && !k.poll.reading() {
			return Plan{Wake: Never, Idle: true}
		}
	}
	renewAt, applyAt, held := Never, k.sendAt, false
	for _, e := range k.entries {
		renewAt = min(renewAt, e.renewAt())
		if e.held() {
			held = true
			p.Wake = min(p.Wake, e.trust)
			if e.members[0].phase == holding {
				p.Wake = min(p.Wake, e.holdEnd())
			}
		}
		p.Waiting = p.Waiting || e.wanted() && (e.pinned() || e.turnedAway()) && !e.fits
	}
	if k.sent != 0 {
		return p
	}
	if p.Waiting {
		applyAt = min(applyAt, k.nextExpiry())
	}
	applyAt = max(min(applyAt, renewAt, k.joinAt(held, now)), k.retryAt)
	readAt := k.readAt(p.Waiting)
	switch {
	case applyAt <= now && renewAt <= now:
		p.Need = NeedRenewal
	case applyAt <= now:
		p.Need = NeedApply
	case readAt <= now:
		p.Need, p.Wake = NeedRead, min(p.Wake, applyAt)
	default:
		p.Wake = min(p.Wake, applyAt, readAt)
	}
	if k.doubtEnd > now {
		p.Wake = min(p.Wake, k.doubtEnd)
	}
	return p
}

// trimQueue drops claims that are over, so that the head is live and at most half
// the queue is dead.
func (k *Key) trimQueue() {
	if len(k.queue) > 2*int(k.queued) {
		k.queue = slices.DeleteFunc(k.queue, func(c *Claim) bool { return c.phase != queued })
	}
	for len(k.queue) > 0 && k.queue[0].phase != queued {
		k.queue[0] = nil
		k.queue = k.queue[1:]
	}
}

// joinAt returns when the next block should join. While the lock is passing among
// our own callers, those who would have to wait anyway gather for a moment: they
// then join as one large block, in the same write that hands the lock on.
func (k *Key) joinAt(held bool, now Time) Time {
	if k.queued == 0 || k.blocked() {
		return Never
	}
	if load := k.load; held && !load.Add(k.queue[0].Weight, k.queue[0].Capacity) {
		return k.gatherEnd
	}
	// Readers who were granted together tend to come back together. The first of them
	// shouldn't spend a whole write on itself while the others are about to arrive.
	if held {
		if last := k.entries[len(k.entries)-1]; last.count > 1 && last.held() {
			return last.heldSince + min(k.rtt/4, linger)
		}
	}
	return now
}

// nextExpiry returns when an Apply would first drop an entry that we wait for.
func (k *Key) nextExpiry() Time {
	at := Never
	for i := range k.snap.Entries {
		if e := k.ours[i]; e == nil {
			at = min(at, k.local(k.snap.Entries[i].Expires)+k.env.ClockStep+time.Millisecond)
		} else if e.wanted() && !e.fits {
			break
		}
	}
	return at
}

// StartApply fills an empty change with what to send now, and returns how long to wait
// for its answer. The driver must then call Applied or Failed, once.
func (k *Key) StartApply(c *store.Change, now Time) time.Duration {
	k.Expire(now)
	k.seatBlock()
	k.sent, k.covers, k.observed, k.hinted, k.sendAt = now, k.env.serial, false, false, Never
	c.Key = k.Name
	k.takeBackMarks(c)
	// Without a lease at stake a slow store gets more time with each attempt.
	timeout := time.Second << min(k.failures, 2)
	if slices.ContainsFunc(k.entries, (*entry).held) {
		timeout = store.WaiterTTL
	}
	for _, e := range k.entries {
		for _, a := range e.asks {
			a.sent = true
		}
		switch {
		case !e.wanted():
			e.exit(c, now)
		case !e.pinned():
			e.join(c, now)
		default:
			e.refresh(c, k.env, now)
		}
		if e.held() {
			// Short enough to leave room for several more attempts while trust lasts.
			timeout = min(timeout, max(min(e.spec.TTL/6, (e.trust-now)/2), 50*time.Millisecond))
		}
	}
	return timeout
}

// seatBlock moves the next block of claims from the queue into new entries.
func (k *Key) seatBlock() {
	if k.blocked() {
		return
	}
	var e *entry
	for n := 0; n < maxBlock && k.queued > 0; n++ {
		k.trimQueue()
		c := k.queue[0]
		if e == nil || e.spec != c.Spec || !c.shareable(k.env) || e.count == store.MaxSeats {
			e = k.newEntry(c.Spec)
		}
		c.phase, c.entry, c.seat = seated, e, uint8(e.count)
		e.members = append(e.members, c)
		e.count++
		k.dequeued(c)
		k.queue[0] = nil
		k.queue = k.queue[1:]
		if c.Mark != nil {
			break // one value will most likely settle all the others
		}
	}
}

func (e *entry) join(c *store.Change, now Time) {
	weight, _ := e.shape()
	j := store.Join{
		ID: e.id, Count: e.count, Weight: weight, Capacity: e.spec.Capacity,
		TTL: e.spec.TTL, Owner: e.spec.Owner, IfFits: e.spec.Try, Since: e.since,
	}
	if m := e.spec.Mark; m != nil {
		j.IfUnfinished, j.Mark, j.MarkTTL = true, m.Data, e.spec.TTL+m.Retain
	}
	e.sentJoin, e.expires, e.position = true, now+e.spec.TTL, int64(len(c.Joins))
	c.Joins = append(c.Joins, j)
}

// refresh renews an entry, a little early if need be, and brings its shape up to date.
func (e *entry) refresh(c *store.Change, env *Env, now Time) {
	weight, seats := e.shape()
	u := store.Update{ID: e.id, Ticket: e.ticket, Weight: weight, Seats: seats}
	// Each answer of a quorum may come from other nodes, so each call renews on all.
	if at := e.renewAt(); at-e.lease()/8 <= now || env.Quorum && at != Never {
		u.TTL = e.lease()
		if end := e.holdEnd(); end != Never {
			u.TTL = min(u.TTL, end-now+2*env.margin(u.TTL))
		}
	}
	if env.Quorum {
		u.Owner = e.spec.Owner
	}
	if env.Quorum || !e.frozen && (u.TTL > 0 || weight != e.weight || seats != e.seats) {
		c.Updates = append(c.Updates, u)
	}
	if e.put != nil && (u.TTL > 0 || len(e.asks) > 0) {
		// An unfinished value must outlive the lease, or a crash would leave no trace.
		put := *e.put
		put.TTL += e.spec.TTL
		c.Put = &put
	}
}

func (e *entry) exit(c *store.Change, now Time) {
	e.sentExit = true
	if e.forget && e.spec.Mark != nil {
		c.Forget = append(c.Forget, e.id)
	} else if e.put != nil {
		c.Put = e.put
	}
	if rest := e.keepUntil - now; rest >= time.Microsecond && !e.frozen {
		c.Updates = append(c.Updates, store.Update{ID: e.id, Ticket: e.ticket, TTL: rest, Weight: e.weight, Freeze: true})
	} else {
		c.Leave = append(c.Leave, e.id)
	}
}
