package turn

import (
	"math/rand/v2"
	"time"

	"github.com/turnlock/turnlock/store"
)

// What differs on a store with the trait Quorum, where a waiter has no entry to watch.

const (
	// maxSplits is how many split votes in a row make a try busy.
	maxSplits = 8
	// askPushed and askUnpushed are the longest pauses before a waiter asks again, with
	// and without notifications.
	askPushed   = 400 * time.Millisecond
	askUnpushed = 40 * time.Millisecond
)

// joinAgain reports whether an entry that was not let in will ask again, and sets when.
// The pause is random, so that rivals who split one vote don't meet in the next.
func (k *Key) joinAgain(e *entry, s store.Snapshot, now Time) bool {
	if !k.env.Quorum || len(s.Entries) >= store.MaxEntries || e.spec.Try && (!s.Tentative || e.splits == maxSplits) {
		return false
	}
	if e.since == 0 {
		e.since = s.Revision + e.position
	}
	pause := askUnpushed
	if k.env.Pushing {
		pause = askPushed
	}
	switch {
	case !s.Tentative:
		e.splits = 0
	case e.splits < maxSplits:
		pause = min(pause, k.rtt<<e.splits)
		e.splits++
	}
	if k.hinted {
		pause = 0
	}
	k.sendBy(now + pause/4 + rand.N(pause*3/4+1))
	return true
}

// turnedAway reports whether the entry waits outside the record.
func (e *entry) turnedAway() bool { return e.since != 0 && !e.pinned() && !e.spec.Try }

// expireUnheld gives up an entry whose trust ended before it was granted. A quorum would
// restore it on renewal, with a ticket that others may have overtaken since.
func (k *Key) expireUnheld(e *entry, now Time) {
	if k.env.Quorum && e.wanted() && e.pinned() && now >= e.trust {
		k.lose(e, Outcome{Reason: Expired}, now)
	}
}

// takeHint calls a vote if a read or a notification suggests that it would bring news.
func (k *Key) takeHint(s store.Snapshot, now Time) {
	switch {
	case k.blocked() && k.sent != 0:
		k.hinted = true // every node sends one, and the vote in flight may be enough
	case k.blocked() || k.threatens(s):
		k.sendBy(now)
	}
}
