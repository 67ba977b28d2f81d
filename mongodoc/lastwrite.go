package mongodoc

import (
	"bytes"
	"sync/atomic"
	"time"
)

// reuseFor is how long after a write the next may start from what it stored.
const reuseFor = 10 * time.Millisecond

// lastWrite spares the read when one process updates one document again and again. What it
// gives is no more than a guess, like any uncommitted read: the write's condition or
// [optimistic.Confirm] checks it.
type lastWrite struct{ last atomic.Pointer[written] }

type written struct {
	key string
	at  time.Time
	rev *revision
	// undisturbed says that nobody else wrote between this write and our one before.
	undisturbed bool
}

// take returns the last write's revision if the document is likely to be at it. It does so
// once, so that a wrong guess is followed by a read.
func (r *lastWrite) take(key string) *revision {
	w := r.last.Load()
	if w == nil || w.key != key || !w.undisturbed || time.Since(w.at) > reuseFor ||
		!r.last.CompareAndSwap(w, &written{key: key, rev: w.rev}) {
		return nil
	}
	return w.rev
}

// keep notes that a write has turned read into stored.
func (r *lastWrite) keep(key string, read, stored *revision) {
	w := r.last.Load()
	r.last.Store(&written{key, time.Now(), stored, w != nil && w.key == key && bytes.Equal(w.rev.data, read.data)})
}
