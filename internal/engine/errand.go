package engine

import (
	"context"
	"time"

	"github.com/turnlock/turnlock/internal/turn"
	"github.com/turnlock/turnlock/store"
)

const (
	// errandRTT is the round trip above which two goroutine switches no longer matter.
	errandRTT = 5 * time.Millisecond
	// errandTimeout bounds how late a caller on an errand notices that it was cancelled.
	// A call that takes longer is sent again, by a worker.
	errandTimeout = 50 * time.Millisecond
)

// Errand is a store call that a lone caller makes on its own goroutine. Its queue has
// no worker until Run or Delegate is called. The zero Errand does nothing.
type Errand struct {
	engine *Engine
	queue  *queue
}

// planErrand is plan, by a caller who is about to wait for the key's next call.
func (e *Engine) planErrand(s *slot, now turn.Time) Errand {
	if e.traits.Punctual {
		e.errand.engine = e
	}
	e.plan(s, now)
	errand := e.errand
	e.errand = Errand{}
	return errand
}

// take accepts a queue's work if a caller is offering, and nobody else is about.
func (r *Errand) take(q *queue) bool {
	if r.engine == nil || q.class != class(turn.NeedApply) || len(q.slots) > 1 || q.flying > 0 || q.crowded || q.slow {
		return false
	}
	r.queue = q
	return true
}

// Run makes the call, unless ctx could end before that does.
func (r Errand) Run(ctx context.Context) {
	e, q := r.engine, r.queue
	if q == nil {
		return
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < errandTimeout {
		r.Delegate()
		return
	}
	e.mu.Lock()
	if e.trip(q, e.flyBriefly) {
		q.starting = false
		q.room++
		e.staff(q)
	}
	e.mu.Unlock()
}

// Delegate leaves the call to a worker.
func (r Errand) Delegate() {
	if e := r.engine; r.queue != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.ctx.Err() == nil {
			e.dispatch(r.queue)
		}
	}
}

func (e *Engine) flyBriefly(f *flight) ([]store.Result, error) {
	ctx, cancel := context.WithTimeout(e.ctx, min(f.timeout, errandTimeout))
	defer cancel()
	return e.store.Apply(ctx, f.changes)
}
