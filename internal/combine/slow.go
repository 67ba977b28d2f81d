package combine

import "time"

// A slow callback can harm in two ways. Its lane's other callers lose patience and write
// without it, so that it conflicts each time. And it holds its batch's read open for so long
// that another process always gets in between, so that the quick calls never commit either.
//
// So a slow call that has lost gets one more turn, for which the others wait. If it loses
// that too it goes on alone, with the chances that it would have had without combining.

const (
	// patience is how long a call waits for another's callback before it goes on alone.
	// That callback may be waiting for this very call.
	patience = time.Second
	// A callback below slowFrom is never slow, and one above longestTurn gets no second turn.
	slowFrom    = 5 * time.Millisecond
	longestTurn = 5 * time.Second
)

// tempo follows one call's callback. It is guarded by the queue's mutex.
type tempo struct {
	// took is the length of the run in the attempt under way.
	took time.Duration
	// grace is how much longer than usual the others wait for the next run.
	grace time.Duration
}

// overdue returns when the others may stop waiting for a run. They look once in each patience.
func (t *tempo) overdue(began time.Time) time.Time { return began.Add(patience/2 + t.grace) }

// lose notes that an attempt came to nothing, and reports whether the call must leave the
// lane. Where all callbacks of a batch are as slow as its quickest, none is to blame.
func (t *tempo) lose(quickest time.Duration) (dismissed bool) {
	took := t.took
	if t.took = 0; took < slowFrom || took < patience/2 && took < 4*quickest {
		return false
	}
	dismissed, t.grace = t.grace > 0 || took > longestTurn, 2*took
	return dismissed
}
