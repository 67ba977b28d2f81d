package engine

import (
	"runtime"
	"time"

	"github.com/turnlock/turnlock/internal/turn"
	"github.com/turnlock/turnlock/store"
)

const (
	// aloneParallel is how many keys of a lane can be retried singly at a time.
	aloneParallel = 32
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
	slow     bool // the last call was too slow for an errand
	flying   int  // keys in flight
	spare    []*flight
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
			l[c] = queue{class: c, room: e.traits.Parallel}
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
	if !e.errand.take(q) {
		e.dispatch(q)
	}
}

func (e *Engine) dispatch(q *queue) {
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
		if !e.trip(q, e.fly) {
			return
		}
	}
}

// trip makes one call for a queue, on room that has been taken. It reports whether that
// room is still taken. It lets go of e.mu for the length of the call.
func (e *Engine) trip(q *queue, fly func(*flight) ([]store.Result, error)) bool {
	q.starting = false
	f := e.board(q)
	if f == nil {
		q.room++
		return false
	}
	e.staff(q)
	e.mu.Unlock()
	results, err := fly(f)
	e.mu.Lock()
	if f.landed {
		return false // too late: its room has gone to another worker
	}
	q.starting = true
	e.land(f, results, err)
	f.recycle()
	return true
}
