package turn

import (
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/turnlock/turnlock/store"
)

// finder looks up our entries by id while a snapshot is walked. Both are nearly
// always in the same order, so it resumes where it last found one.
type finder struct {
	k    *Key
	next int
}

func (f *finder) find(id string) *entry {
	if !strings.HasPrefix(id, f.k.env.Client) {
		return nil
	}
	for range f.k.entries {
		e := f.k.entries[f.next%len(f.k.entries)]
		f.next++
		if e.id == id {
			return e
		}
	}
	return nil
}

// adopt makes a committed snapshot the current one and acts on it. It is fresh if
// it is no older than the answer to the last Apply.
func (k *Key) adopt(s store.Snapshot, fresh bool, now Time) {
	k.snap = s
	k.ours = slices.Grow(k.ours[:0], len(s.Entries))
	for _, e := range k.entries {
		e.missing = e.pinned() && e.wanted()
	}
	var strays []*entry
	f := finder{k: k}
	for i := range s.Entries {
		se := &s.Entries[i]
		e := f.find(se.ID)
		switch {
		case e == nil && !se.Frozen && se.Client() == k.env.Client:
			// A join that we had given up on arrived after all. Or the snapshot is from before
			// this key was last idle, and the entry has become a minimum hold since.
			if fresh {
				strays = append(strays, &entry{id: se.ID, spec: Spec{TTL: store.WaiterTTL}, expires: k.local(se.Expires)})
			}
			k.sendBy(now)
		case e != nil && e.ticket != se.Ticket:
			// Not pinned yet, or a late copy of our join that took the place of the real one.
			e = nil
		case e != nil:
			e.missing = false
			// Frozen without seats is our own minimum hold.
			if se.Frozen && se.Seats != 0 && !e.frozen {
				e.frozen = true
				k.oust(e, Outcome{Reason: Revoked}, now)
			}
		}
		k.ours = append(k.ours, e)
	}
	for _, e := range k.entries {
		if e.missing {
			k.lose(e, Outcome{Reason: Vanished}, now)
		}
	}
	k.entries = append(k.entries, strays...)
	if k.showsDisownedMark() {
		k.sendBy(now)
	}
	k.settleClaims(now)
	k.grant(now)
	k.report()
}

func (k *Key) local(storeTime int64) Time {
	return time.Duration(storeTime)*time.Microsecond - k.offset
}

// current reports whether the snapshot is no older than the last Apply that left.
func (k *Key) current() bool { return k.sent == 0 && k.failures == 0 }

// informed reports whether the snapshot is younger than the claim.
func (k *Key) informed(c *Claim) bool { return c.serial <= k.covers && k.current() }

// grant runs the grant rule on the current snapshot, amended by what only we know:
// that some of our entries have been released or have shrunk. Both can only make the
// store's view, which everyone else goes by, the stricter one. It reports whether
// any caller was granted.
func (k *Key) grant(now Time) (granted bool) {
	k.load = store.Load{}
	for i := range k.snap.Entries {
		se, e := &k.snap.Entries[i], k.ours[i]
		weight := se.Weight
		switch {
		case e == nil || k.env.Guarded:
		case e.skippable():
			continue
		case e.wanted() && !e.frozen:
			weight, _ = e.shape()
		}
		if k.load.Add(weight, se.Capacity) && e != nil && k.admit(e, now) {
			granted = true
		}
	}
	return granted
}

// admit grants the members of an entry that fits: all readers, or the first writer.
func (k *Key) admit(e *entry, now Time) (granted bool) {
	if !e.fits {
		e.fits = true
		k.gatherEnd = now + min(max(8*k.rtt, linger), 2*settle)
		if k.sendAt != Never {
			k.sendBy(now + linger) // those behind may now be waiting for that news
		}
	}
	// With little trust left a renewal is overdue. Its answer comes back here.
	if e.frozen || e.trust-now < min(e.spec.TTL, store.WaiterTTL)/3 {
		return false
	}
	for _, c := range e.members {
		if c.phase == seated {
			if v := k.snap.Value; v != nil && c.Mark != nil && c.Mark.settledBy(v) {
				k.sendBy(now) // settleClaims will end it once it is informed
				return false
			}
			k.hold(e, c, now)
			granted = true
		}
		if e.spec.exclusive() {
			break
		}
	}
	return granted
}

func (k *Key) hold(e *entry, c *Claim, now Time) {
	if c.Report {
		k.reporting--
	}
	c.phase, c.since = holding, now
	if e.heldSince == 0 {
		e.heldSince = now
	}
	g := Grant{Token: e.ticket + int64(c.seat), ID: e.id}
	if c.Mark != nil {
		s := k.snap
		if g.Snapshot = &s; s.Value != nil && s.Value.Writer == e.id {
			e.setPut(&store.Put{Data: c.Mark.Data, TTL: c.Mark.Retain})
		}
	}
	c.Caller.Trusted(e.trust)
	c.Caller.Granted(g)
}

// blocked reports whether our last block has yet to be granted. Later arrivals stay
// in the client until it is.
func (k *Key) blocked() bool {
	return slices.ContainsFunc(k.entries, func(e *entry) bool { return e.wanted() && !e.fits })
}

// report tells the waiters who asked for it where they stand.
func (k *Key) report() {
	if k.reporting == 0 || len(k.snap.Entries) == 0 {
		return
	}
	granted, waiters := k.snap.Granted(), 0
	count := func(claims []*Claim, waiting phase) {
		for _, c := range claims {
			if c.phase == waiting {
				waiters++
				if c.Report {
					c.Caller.Waiting(k.snap, waiters)
				}
			}
		}
	}
	// A quorum's snapshot lacks the entries that it has turned away.
	outside := slices.DeleteFunc(slices.Clone(k.entries), func(e *entry) bool { return !e.turnedAway() })
	for i, se := range k.snap.Entries {
		for ; len(outside) > 0 && i >= granted && outside[0].since < se.Since; outside = outside[1:] {
			count(outside[0].members, seated)
		}
		if e := k.ours[i]; e != nil {
			count(e.members, seated)
		} else if i >= granted {
			waiters += bits.OnesCount32(se.Seats)
		} else if se.Weight == se.Capacity {
			waiters += max(bits.OnesCount32(se.Seats)-1, 0)
		}
	}
	for _, e := range outside {
		count(e.members, seated)
	}
	if k.blocked() {
		count(k.queue, queued)
	}
}
