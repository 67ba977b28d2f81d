package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/turnlock/turnlock/internal/turn"
	"github.com/turnlock/turnlock/store"
)

const (
	maxBatch      = 256
	maxBatchBytes = 4 << 20
	// minShare is the size up to which a batch is not worth splitting.
	minShare    = 16
	readTimeout = time.Second
)

// flight is one call to the store.
type flight struct {
	queue   *queue
	slots   []*slot
	changes []store.Change // for an Apply
	keys    []string       // for a Read
	sent    turn.Time
	timeout time.Duration
	landed  bool
	watched bool // its deadline's callback may yet run
}

func (q *queue) newFlight() *flight {
	last := len(q.spare) - 1
	if last < 0 {
		return &flight{queue: q}
	}
	f := q.spare[last]
	q.spare = q.spare[:last]
	return f
}

// recycle keeps the memory of a call that has returned for the next one.
func (f *flight) recycle() {
	if f.watched {
		return
	}
	for i := range f.changes {
		c := &f.changes[i]
		clear(c.Joins)
		c.Put, c.Forget, c.Leave, c.Updates, c.Joins = nil, nil, c.Leave[:0], c.Updates[:0], c.Joins[:0]
	}
	clear(f.slots)
	f.slots, f.changes, f.keys, f.landed = f.slots[:0], f.changes[:0], f.keys[:0], false
	f.queue.spare = append(f.queue.spare, f)
}

// board takes the next batch off a queue.
func (e *Engine) board(q *queue) *flight {
	if len(q.slots) == 0 {
		return nil
	}
	// Equal shares keep the client at work on one batch while the server has another.
	limit := min(max((q.flying+len(q.slots)+e.traits.Parallel-1)/e.traits.Parallel, minShare), maxBatch)
	if q.class == classAlone {
		limit = 1
	}
	f := q.newFlight()
	f.sent, f.timeout = e.clock.now(), turn.Never
	if q.class == classRead {
		f.timeout = readTimeout
	}
	taken := 0
	for size := 0; taken < len(q.slots) && len(f.slots) < limit && size < maxBatchBytes; taken++ {
		s := q.slots[taken]
		if s.listed[q.class] = false; s.class != q.class || s.dead {
			continue
		}
		f.slots = append(f.slots, s)
		if q.class == classRead {
			s.StartRead(f.sent)
			f.keys = append(f.keys, s.Name)
		} else {
			f.changes = slices.Grow(f.changes, 1)[:len(f.slots)]
			change := &f.changes[len(f.changes)-1]
			f.timeout = min(f.timeout, s.StartApply(change, f.sent))
			size += payload(change)
		}
		s.class = classNone
	}
	if taken >= len(q.slots)/2 {
		q.slots = slices.Delete(q.slots, 0, taken)
	} else {
		clear(q.slots[:taken])
		q.slots = q.slots[taken:]
	}
	q.flying += len(f.slots)
	if q.crowded = len(f.slots) > 1; len(f.slots) == 0 {
		return nil
	}
	return f
}

// payload estimates the bytes of a change.
func payload(c *store.Change) int {
	size := len(c.Key) + 64*(len(c.Leave)+len(c.Updates))
	if c.Put != nil {
		size += len(c.Put.Data)
	}
	for i := range c.Joins {
		size += 128 + len(c.Joins[i].Owner) + len(c.Joins[i].Mark)
	}
	return size
}

// fly makes the call. At its deadline the keys move on without it, since a driver
// may not heed the context. To them the call is then a message that may arrive late.
func (e *Engine) fly(f *flight) ([]store.Result, error) {
	ctx, cancel := context.WithTimeout(e.ctx, f.timeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if !f.landed {
			e.land(f, nil, errSilent(f.timeout))
			f.queue.room++
			e.staff(f.queue)
		}
	})
	defer func() { f.watched = !stop() }()
	if f.queue.class == classRead {
		return e.store.Read(ctx, f.keys)
	}
	return e.store.Apply(ctx, f.changes)
}

func errSilent(d time.Duration) error {
	return fmt.Errorf("no answer within %v", d.Round(time.Millisecond))
}

// land hands a call's outcome to its keys.
func (e *Engine) land(f *flight, results []store.Result, err error) {
	f.landed = true
	now := e.clock.now()
	f.queue.flying -= len(f.slots)
	f.queue.slow = err != nil || now-f.sent > errandRTT
	if e.onTrip != nil {
		e.report(f, results, err, now)
	}
	for i, s := range f.slots {
		r := store.Result{Err: err}
		if err == nil {
			r = results[i]
		}
		switch {
		case s.dead:
		case f.queue.class == classRead:
			s.ReadDone(r, now)
		case r.Err == nil:
			s.alone = false
			s.Applied(r.Snapshot, now)
		default:
			// One stuck key may have held up the batch. Singly, only that one stays stuck.
			s.alone = now-f.sent > f.timeout/2
			s.Failed(r.Err, now)
		}
		e.plan(s, now)
	}
}
