package turn

import (
	"time"

	"github.com/turnlock/turnlock/store"
)

const (
	// hintPoll is how often a waiter looks for a notification that it missed.
	hintPoll = 750 * time.Millisecond
	// Without notifications the next in line looks every minPoll to turnPoll. Each
	// further turn ahead adds up to turnPoll, as far as maxPoll.
	minPoll  = 100 * time.Microsecond
	turnPoll = 20 * time.Millisecond
	maxPoll  = 250 * time.Millisecond
	// holderPoll is how often a holder looks for a revocation. A client with many
	// keys spends at most one read for each keyPoll on that.
	holderPoll = 500 * time.Millisecond
	keyPoll    = time.Millisecond
)

// poller paces a key's reads by how far back it stands and how long it has waited.
type poller struct {
	sent   Time // when the read in flight left, or zero
	looked Time // when we last had news
	failed bool

	joined, moved Time // when the number of turns ahead last rose, and last changed
	first, turns  int  // that number then, and now
}

func (p *poller) reading() bool { return p.sent != 0 }

func (p *poller) silent(now Time, limit time.Duration) bool {
	return p.failed || p.reading() && p.sent >= p.looked && now-p.sent > limit
}

func (p *poller) saw(turns int, now Time) {
	if turns > p.turns {
		p.first, p.joined = turns, now
	}
	if turns != p.turns {
		p.moved = now
	}
	p.turns, p.looked, p.failed = turns, now, false
}

// interval is the least time that all turns but the last can take, plus a fraction of
// the wait so far. Going by the queue's pace instead would feed on itself: one waiter
// who oversleeps slows the pace, and everyone behind it then oversleeps by more.
func (p *poller) interval(write time.Duration) time.Duration {
	further := max(p.turns-1, 0)
	perTurn := write + (p.looked-p.joined)/time.Duration(16*max(p.first, 1))
	wait := perTurn*time.Duration(further) + (p.looked-p.moved)/8
	return min(max(wait, write/4, minPoll), turnPoll*time.Duration(further+1), maxPoll)
}

// turnsAhead counts the writes that must come before our first waiting entry is granted:
// one for each group of holders, except those that a client hands on by itself.
func (k *Key) turnsAhead(s store.Snapshot) int {
	var load store.Load
	f := finder{k: k}
	turns := 0
	for i := range s.Entries {
		se := &s.Entries[i]
		if !load.Add(se.Weight, se.Capacity) {
			if k.env.Guarded || i == 0 || se.Client() != s.Entries[i-1].Client() || turns == 0 && se.Client() == k.env.Client {
				turns++
			}
			load = store.Load{}
			load.Add(se.Weight, se.Capacity)
		}
		if e := f.find(se.ID); e != nil && e.wanted() && !e.fits {
			return turns
		}
	}
	return 0
}

func (k *Key) readAt(waiting bool) Time {
	p := &k.poll
	switch {
	case p.reading() || k.failures > 0 && len(k.entries) > 0 || waiting && k.env.Quorum:
		return Never
	case waiting && (k.env.Pushing || p.failed):
		return p.looked + hintPoll
	case waiting:
		return p.looked + p.interval(k.env.quickest)
	}
	every := max(holderPoll, time.Duration(k.env.Keys)*keyPoll)
	at := p.looked + every
	return at - at%(holderPoll/2) // on a grid, to share batches
}

// StartRead notes that a read is leaving. The driver must then call ReadDone, once.
func (k *Key) StartRead(now Time) { k.poll.sent = now }

// ReadDone takes the answer to the read in flight.
func (k *Key) ReadDone(r store.Result, now Time) {
	k.poll.sent = 0
	if r.Err == nil {
		k.Observe(r.Snapshot, now)
	} else if !k.poll.failed {
		k.sendBy(now) // only an Apply can tell how bad it is
	}
	k.poll.looked, k.poll.failed = now, r.Err != nil
}

// Recheck makes a waiting key ask the store at once, as when notifications may have been missed.
func (k *Key) Recheck(now Time) {
	if k.blocked() {
		k.sendBy(now)
	}
}
