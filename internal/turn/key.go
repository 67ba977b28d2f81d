package turn

import (
	"cmp"
	"slices"
	"time"

	"github.com/turnlock/turnlock/store"
)

const (
	// maxBlock bounds the callers that join at once, and so how long one client can
	// keep a lock among its own callers.
	maxBlock = 64
	// linger is how long the store's word of a hand-over inside the client may wait
	// for company.
	linger = time.Millisecond
	// settle is how long news that nobody waits for may do so.
	settle = 10 * time.Millisecond
	// Patience is how long a waiter bears a store that only fails.
	Patience = 30 * time.Second
	// attempts is how many failed calls end a try or a release.
	attempts = 3
)

// Key is a client's state for one key. It is not safe for concurrent use.
type Key struct {
	Name string
	env  *Env

	queue   []*Claim // not in any entry, by arrival; may include claims that are over
	queued  int32    // how many of those are not over
	tries   int32    // how many of those are tries
	entries []*entry // in order of joining

	snap   store.Snapshot // the latest committed state
	ours   []*entry       // for each of snap.Entries, our pinned entry or nil
	load   store.Load     // of everything in snap that can't be skipped
	offset time.Duration  // the store's clock less ours, rounded down

	sendAt    Time  // when a change is wanted for any reason but a renewal or a join
	gatherEnd Time  // until when new arrivals wait for our holders
	reporting int32 // waiting claims with Report

	observed bool   // snap arrived while an Apply was in flight
	hinted   bool   // a quorum's notification did
	sent     Time   // when that Apply left, or zero
	covers   uint64 // the claims up to this serial arrived before the last Apply left
	rtt      time.Duration

	failures     int
	failingSince Time
	retryAt      Time
	lastErr      error
	doubtEnd     Time // until when a join of unknown fate may still turn up

	screened *screen // or nil
	disowned []disowned

	poll poller

	// Most keys see one claim, which then needs no further allocation.
	first struct {
		entry         entry
		queue         [1]*Claim
		entries, ours [1]*entry
	}
}

// Init prepares a new Key, or an idle one for another name. It must not be moved afterwards.
func (k *Key) Init(env *Env, name string) {
	*k = Key{Name: name, env: env, sendAt: Never}
	k.queue, k.entries, k.ours = k.first.queue[:0], k.first.entries[:0], k.first.ours[:0]
}

// Shed lets go of an idle key's last snapshot, which may hold a large value.
func (k *Key) Shed() { k.snap, k.first.entry.put = store.Snapshot{}, nil }

func (k *Key) newEntry(spec Spec) *entry {
	e := &k.first.entry
	if e.id != "" {
		e = new(entry)
	}
	e.spec, e.id, e.members, e.asks = spec, k.env.newID(), e.first.member[:0], e.first.ask[:0]
	k.entries = append(k.entries, e)
	return e
}

// Add starts a claim's wait.
func (k *Key) Add(c *Claim, now Time) {
	c.serial, c.since = k.env.next(), now
	k.enqueue(c)
	if c.Report {
		k.reporting++
	}
	// These need a fresh word from the store even if they can't join yet. Answering
	// from memory would make an outage look like a busy lock.
	if c.Try || c.Mark != nil {
		k.sendBy(now)
	}
	k.report()
}

// Cancel ends a claim that its caller never used, granted or not.
func (k *Key) Cancel(c *Claim, now Time) {
	if c.entry != nil {
		c.entry.forget = true
	}
	k.withdraw(c, now)
	k.grant(now)
}

// Release ends a hold. If put is not nil it is written as the entry leaves; if forget
// is set, a value that the entry wrote is removed. Release returns nil if there is
// nothing to wait for: the hold had ended, or the lock stays within this client.
func (k *Key) Release(c *Claim, put *store.Put, forget bool, now Time) *Ask {
	k.Expire(now)
	e := c.entry
	if e == nil {
		return nil
	}
	if end := c.since + c.MinHold; end > now && !e.frozen {
		e.keepUntil = end
	}
	e.setPut(put)
	e.forget = forget
	sendAt := k.sendAt
	k.withdraw(c, now)
	handedOn := k.grant(now)
	switch {
	case e.wanted():
		return nil
	case !e.skippable() || k.env.Guarded:
	case handedOn:
		k.sendAt = min(sendAt, now+linger)
		return nil
	case k.waitsBehind(e):
		k.sendAt = min(sendAt, now+settle)
		return nil
	}
	return e.ask(put)
}

// waitsBehind reports whether the next in line after e is a waiter of ours. Nobody else
// can then gain by hearing that e has left. But a store that notifies must hear it: while
// it thinks that e is in our waiter's way, it won't tell us when the others have gone.
func (k *Key) waitsBehind(e *entry) bool {
	i := slices.Index(k.ours, e) + 1
	return !k.env.Pushing && i > 0 && i < len(k.ours) && k.ours[i] != nil && k.ours[i].wanted() && !k.ours[i].fits
}

// Put writes an unfinished value for a holder, and keeps it alive with the lease.
// It returns nil if the hold has ended.
func (k *Key) Put(c *Claim, put *store.Put, now Time) *Ask {
	k.Expire(now)
	if c.entry == nil {
		return nil
	}
	c.entry.setPut(put)
	k.sendBy(now)
	return c.entry.ask(put)
}

func (e *entry) setPut(put *store.Put) {
	if e.put = put; put != nil {
		put.ID, put.Ticket = e.id, e.ticket
	}
}

// Downgrade turns a writer into a reader. It returns nil if the hold has ended.
func (k *Key) Downgrade(c *Claim, now Time) *Ask {
	k.Expire(now)
	if c.phase != holding {
		return nil
	}
	c.Weight = 1
	k.sendBy(now)
	k.grant(now)
	return c.entry.ask(nil)
}

// Close ends every claim. Waiters' entries leave. Holders' entries are left to
// expire, since their callers may still be at work.
func (k *Key) Close(now Time) {
	k.endWaiters(now, func(*Claim) (Outcome, bool) { return Outcome{Reason: Closed}, true })
	for _, e := range k.entries {
		k.oust(e, Outcome{Reason: Closed}, now)
	}
}

// Abandon answers the requests that are still open. The key is then of no use.
func (k *Key) Abandon() {
	for _, e := range k.entries {
		e.answerAll(Outcome{Reason: Closed})
		for e.wanted() {
			e.members[0].phase = over
			e.remove(e.members[0])
		}
	}
	k.entries = nil
}

// Flushed reports whether the store has been told of every release, or is failing.
func (k *Key) Flushed() bool {
	return k.failures > 0 || !slices.ContainsFunc(k.entries, func(e *entry) bool { return !e.wanted() })
}

// Trouble reports whether the store has been failing or silent, and its last error.
func (k *Key) Trouble(now Time) (bool, error) {
	silence := max(4*k.rtt, 100*time.Millisecond)
	return k.failures > 0 || k.sent != 0 && now-k.sent > silence || k.poll.silent(now, silence), k.lastErr
}

func (k *Key) sendBy(t Time) { k.sendAt = min(k.sendAt, t) }

// withdraw takes a claim out of the queue or its entry, without telling its caller.
func (k *Key) withdraw(c *Claim, now Time) {
	if c.Report && c.waiting() {
		k.reporting--
	}
	was := c.phase
	c.phase = over
	if e := c.entry; e != nil {
		e.remove(c)
		if e.wanted() {
			k.sendBy(now + settle)
		} else {
			k.sendBy(now)
		}
	} else if was == queued {
		k.dequeued(c)
	}
}

func (k *Key) enqueue(c *Claim) {
	c.phase = queued
	k.queue = append(k.queue, c)
	k.queued++
	if c.Try {
		k.tries++
	}
}

func (k *Key) dequeued(c *Claim) {
	k.queued--
	if c.Try {
		k.tries--
	}
}

// waiters returns the waiting claims: the seated ones, then the queued ones.
func (k *Key) waiters() []*Claim {
	var all []*Claim
	for _, e := range k.entries {
		all = append(all, e.members...)
	}
	return slices.DeleteFunc(append(all, k.queue...), func(c *Claim) bool { return !c.waiting() })
}

// endWaiters ends each waiting claim for which decide returns true.
func (k *Key) endWaiters(now Time, decide func(*Claim) (Outcome, bool)) {
	for _, c := range k.waiters() {
		if o, ok := decide(c); ok {
			k.endWait(c, o, now)
		}
	}
}

func (k *Key) endWait(c *Claim, o Outcome, now Time) {
	if c.entry != nil {
		c.entry.forget = true
	}
	k.withdraw(c, now)
	c.Caller.Ended(o)
}

// oust tells an entry's holders to stop, and sends its waiters back to the queue to
// join again under a new id. The holders keep their seats while they wind down.
func (k *Key) oust(e *entry, o Outcome, now Time) {
	requeued := false
	for _, c := range slices.Clone(e.members) {
		switch c.phase {
		case holding:
			c.phase = ousted
			c.Caller.Ended(o)
		case seated:
			e.remove(c)
			e.forget = true
			k.enqueue(c)
			requeued = true
		default:
		}
	}
	if requeued {
		slices.SortFunc(k.queue, func(a, b *Claim) int { return cmp.Compare(a.serial, b.serial) })
		k.sendBy(now)
	}
}

// lose gives up an entry. Its holders are told before it is asked to leave. Their trust ends
// first, since one who hears of the loss asks at once how long it has left.
func (k *Key) lose(e *entry, o Outcome, now Time) {
	for _, c := range e.members {
		if !c.waiting() {
			c.Caller.Trusted(min(e.trust, now))
		}
	}
	k.oust(e, o, now)
	for e.wanted() {
		k.withdraw(e.members[0], now)
	}
	e.put = nil
	e.answerAll(o)
}

// Expire ends the holds whose time is up, and stops chasing entries that must be gone.
func (k *Key) Expire(now Time) {
	for _, e := range k.entries {
		if !e.held() {
			k.expireUnheld(e, now)
			continue
		}
		if end := e.holdEnd(); now >= end && e.trust >= end {
			k.oust(e, Outcome{Reason: Overheld}, now)
		}
		if now >= e.trust {
			k.lose(e, Outcome{Reason: Expired, Err: k.lastErr}, now)
		}
	}
	if k.failures > 0 && k.sent == 0 {
		k.dropEntries(func(e *entry) bool {
			if e.wanted() || now < e.expires {
				return false
			}
			e.answerAll(Outcome{Reason: Unavailable, Err: k.lastErr})
			k.remember(e, now)
			return true
		})
	}
}

func (k *Key) dropEntries(drop func(*entry) bool) { k.entries = slices.DeleteFunc(k.entries, drop) }
