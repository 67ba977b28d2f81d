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

// poller paces a key's reads by how far back it stands and how fast the queue moves.
type poller struct {
	sent   Time // when the read in flight left, or zero
	looked Time // when we last had news
	moved  Time // when the number of turns ahead last changed
	turns  int
	pace   time.Duration // of one turn
	failed bool
}

func (p *poller) reading() bool { return p.sent != 0 }

func (p *poller) silent(now Time, limit time.Duration) bool {
	return p.failed || p.reading() && p.sent >= p.looked && now-p.sent > limit
}

func (p *poller) saw(turns int, rtt time.Duration, now Time) {
	switch {
	case turns < p.turns:
		p.pace, p.moved = (now-p.looked)/time.Duration(p.turns-turns), now
	case turns > p.turns:
		p.pace, p.moved = rtt, now
	}
	p.turns, p.looked, p.failed = turns, now, false
}

// interval is half the expected wait for all turns but the last, plus an eighth of
// the time for which nothing has moved.
func (p *poller) interval() time.Duration {
	still, further := p.looked-p.moved, time.Duration(max(p.turns-1, 0))
	wait := max(p.pace, still/4)*further/2 + still/8
	return min(max(wait, minPoll), turnPoll*(further+1), maxPoll)
}

// turnsAhead counts the groups of holders that come before our first waiting entry.
func (k *Key) turnsAhead(s store.Snapshot) int {
	var load store.Load
	f := finder{k: k}
	turns := 0
	for i := range s.Entries {
		se := &s.Entries[i]
		if !load.Add(se.Weight, se.Capacity) {
			turns++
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
	case p.reading() || k.failures > 0 && len(k.entries) > 0:
		return Never
	case waiting && (k.env.Pushing || p.failed):
		return p.looked + hintPoll
	case waiting:
		return p.looked + p.interval()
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
