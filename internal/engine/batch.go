package engine

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/turnlock/turnlock/internal/turn"
	"github.com/turnlock/turnlock/store"
)

const (
	maxBatch      = 256
	maxBatchBytes = 4 << 20
	// aloneParallel is how many keys of a lane can be retried singly at a time.
	aloneParallel = 32
	readTimeout   = time.Second
	workerIdle    = 5 * time.Second
)

// class is a kind of call with room of its own: a turn.Need, or a single retry.
type class uint8

const (
	classNone  = class(turn.NeedNothing)
	classRead  = class(turn.NeedRead)
	classAlone = class(turn.NeedRenewal) + 1
	classes    = classAlone + 1
)

type lane [classes]queue

// queue holds the keys of one lane that are ready for one class of call.
type queue struct {
	class    class
	slots    []*slot
	room     int  // for more workers
	starting bool // a worker is on its way
	crowded  bool // the last batch had several keys
}

func (e *Engine) lane(key string) *lane {
	var name string
	if e.traits.Lane != nil {
		name = e.traits.Lane(key)
	}
	l := e.lanes[name]
	if l == nil {
		l = new(lane)
		for c := range classes {
			l[c] = queue{class: c, room: max(e.traits.Parallel, 1)}
		}
		l[classAlone].room = aloneParallel
		e.lanes[name] = l
	}
	return l
}

func (e *Engine) enqueue(s *slot, need turn.Need, now turn.Time) {
	c := class(need)
	if s.alone && c > classRead {
		c = classAlone
	}
	if s.class == classNone {
		s.queuedAt = now
	}
	if s.class = c; c == classNone || s.listed[c] {
		return
	}
	s.listed[c] = true
	q := &s.lane[c]
	q.slots = append(q.slots, s)
	e.staff(q)
}

// staff puts a worker on a queue if it has work and room. No timer delays a lone
// call; a batch is whatever has arrived by the time a worker looks.
func (e *Engine) staff(q *queue) {
	if len(q.slots) == 0 || q.room == 0 || q.starting || e.ctx.Err() != nil {
		return
	}
	q.room--
	q.starting = true
	select {
	case e.idle <- q:
	default:
		e.active.Go(func() { e.work(q) })
	}
}

// work serves queues until none has needed it for a while. Workers are kept because
// a new goroutine would have to grow its stack through the driver on every call.
func (e *Engine) work(q *queue) {
	rest := time.NewTicker(workerIdle)
	defer rest.Stop()
	for used := true; ; {
		if q != nil {
			e.serve(q)
			used = true
		}
		select {
		case q = <-e.idle:
		case <-rest.C:
			if !used {
				return
			}
			q, used = nil, false
		case <-e.ctx.Done():
			return
		}
	}
}

// flight is one call to the store.
type flight struct {
	queue   *queue
	slots   []*slot
	changes []store.Change // for an Apply
	keys    []string       // for a Read
	sent    turn.Time
	timeout time.Duration
	landed  bool
}

// serve makes calls until the queue is empty.
func (e *Engine) serve(q *queue) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for {
		if q.crowded {
			// Callers that were just answered are about to come back. Letting them run
			// first makes one large batch of what would be several small ones.
			e.mu.Unlock()
			runtime.Gosched()
			e.mu.Lock()
		}
		q.starting = false
		f := e.board(q)
		if f == nil {
			q.room++
			return
		}
		e.staff(q)
		e.mu.Unlock()
		results, err := e.fly(f)
		e.mu.Lock()
		if f.landed {
			return // too late: its room has gone to another worker
		}
		q.starting = true
		e.land(f, results, err)
	}
}

// board takes the next batch off a queue.
func (e *Engine) board(q *queue) *flight {
	if len(q.slots) == 0 {
		return nil
	}
	limit := min(len(q.slots), maxBatch)
	if q.class == classAlone {
		limit = 1
	}
	f := &flight{queue: q, sent: e.clock.now(), timeout: turn.Never, slots: make([]*slot, 0, limit)}
	if q.class == classRead {
		f.keys, f.timeout = make([]string, 0, limit), readTimeout
	} else {
		f.changes = make([]store.Change, 0, limit)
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
			change, timeout := s.StartApply(f.sent)
			f.changes, f.timeout = append(f.changes, change), min(f.timeout, timeout)
			size += payload(&change)
		}
		s.class = classNone
	}
	clear(q.slots[:taken])
	if taken == len(q.slots) {
		q.slots = q.slots[:0]
	} else {
		q.slots = q.slots[taken:]
	}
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
	defer context.AfterFunc(ctx, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if !f.landed {
			e.land(f, nil, errSilent(f.timeout))
			f.queue.room++
			e.staff(f.queue)
		}
	})()
	if f.keys != nil {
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
	for i, s := range f.slots {
		r := store.Result{Err: err}
		if err == nil {
			r = results[i]
		}
		switch {
		case s.dead:
		case f.keys != nil:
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
