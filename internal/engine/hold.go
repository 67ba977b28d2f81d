package engine

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/turnlock/turnlock/internal/turn"
	"github.com/turnlock/turnlock/store"
)

// stalled is how long a key may wait for room before that counts as the store's silence.
const stalled = 100 * time.Millisecond

// Hold is a granted claim.
type Hold struct {
	turn.Grant

	engine *Engine
	slot   *slot
	life   uint64 // of the slot
	claim  turn.Claim

	granted atomic.Bool
	trust   atomic.Int64
	outcome atomic.Pointer[turn.Outcome] // nil while it lasts

	// Guarded by engine.mu.
	news      chan struct{} // wakes Acquire, and is let go of at the grant
	listeners []*Listener
	standing  *standing
}

// Listener is told when a hold ends, with Reason OK if it was released. It runs under
// the engine's lock, before anyone else can be granted, and must not block.
type Listener func(turn.Outcome)

type standing struct {
	snapshot store.Snapshot
	place    int
}

// Acquire waits for a turn on key. It returns a hold that is trusted at that moment,
// or why there is none. If ctx ended first the Reason is OK, or Unavailable if the
// store was not answering. onWait may be nil.
func (e *Engine) Acquire(ctx context.Context, key string, spec turn.Spec, onWait func(store.Snapshot, int)) (*Hold, turn.Outcome) {
	spec.Report = onWait != nil
	for ctx.Err() == nil {
		news := make(chan struct{}, 1)
		h := &Hold{engine: e, news: news}
		h.claim = turn.Claim{Spec: spec, Caller: (*caller)(h)}
		e.mu.Lock()
		if e.closed {
			e.mu.Unlock()
			return nil, turn.Outcome{Reason: turn.Closed}
		}
		now := e.clock.now()
		h.slot = e.slot(key)
		h.life = h.slot.life
		h.slot.Add(&h.claim, now)
		errand := e.planErrand(h.slot, now)
		e.mu.Unlock()
		errand.Run(ctx)

		if o, ok := h.await(ctx, key, news, onWait); !ok {
			return nil, o
		}
		if h.Outcome() == nil {
			return h, turn.Outcome{}
		}
		h.cancel(key) // lost before the caller could hear of it
	}
	return nil, turn.Outcome{}
}

// await reports whether the claim was granted. If not, or if onWait panics, the claim is over.
func (h *Hold) await(ctx context.Context, key string, news <-chan struct{}, onWait func(store.Snapshot, int)) (o turn.Outcome, granted bool) {
	defer func() {
		if !granted {
			if trouble := h.cancel(key); o.Reason == turn.OK {
				o = trouble
			}
		}
	}()
	for {
		select {
		case <-news:
		case <-ctx.Done():
			return o, false
		}
		if h.granted.Load() {
			return o, true
		}
		if ended := h.outcome.Load(); ended != nil {
			return *ended, false
		}
		h.engine.mu.Lock()
		s := h.standing
		h.engine.mu.Unlock()
		onWait(s.snapshot, s.place)
	}
}

// cancel withdraws the claim, and says whether the store was in trouble.
func (h *Hold) cancel(key string) (o turn.Outcome) {
	h.do(func(s *slot, now turn.Time) {
		if trouble, err := s.Trouble(now); trouble || s.class != classNone && now-s.queuedAt > stalled {
			o = turn.Outcome{Reason: turn.Unavailable, Err: err}
		}
		s.Cancel(&h.claim, now)
	})
	if h.claim.Mark != nil && h.granted.Load() && h.outcome.Load() != nil {
		h.Disown(key)
	}
	return o
}

// Disown removes the mark of a hold that was lost; see [turn.Key.Disown].
func (h *Hold) Disown(key string) {
	e := h.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.closed {
		s, now := e.slot(key), e.clock.now()
		s.Disown(h.ID, h.claim.Spec, now)
		e.plan(s, now)
	}
}

func (h *Hold) do(event func(*slot, turn.Time)) {
	e := h.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if h.slot.life == h.life {
		now := e.clock.now()
		event(h.slot, now)
		e.plan(h.slot, now)
	}
}

// Outcome returns how the hold ended, or nil while it lasts. It reads the clock
// itself, so it is right even in a process that has just woken from a pause.
func (h *Hold) Outcome() *turn.Outcome {
	if h.outcome.Load() == nil && h.TimeLeft() <= 0 {
		h.do(func(*slot, turn.Time) {})
	}
	return h.outcome.Load()
}

// TimeLeft returns for how long nobody else can be granted, unless the hold is released.
func (h *Hold) TimeLeft() time.Duration { return turn.Time(h.trust.Load()) - h.engine.clock.now() }

// Listen adds a listener, or calls it at once if the hold has ended.
func (h *Hold) Listen(l *Listener) {
	h.engine.mu.Lock()
	defer h.engine.mu.Unlock()
	if o := h.outcome.Load(); o != nil {
		(*l)(*o)
	} else {
		h.listeners = append(h.listeners, l)
	}
}

// Unlisten removes a listener.
func (h *Hold) Unlisten(l *Listener) {
	h.engine.mu.Lock()
	defer h.engine.mu.Unlock()
	h.listeners = slices.DeleteFunc(h.listeners, func(m *Listener) bool { return m == l })
}

var released turn.Outcome

// Release ends the hold; see [turn.Key.Release]. Outcome then tells whether it had
// ended before. The caller must run or delegate the errand.
func (h *Hold) Release(put *store.Put, forget bool) (*turn.Ask, Errand) {
	e, s := h.engine, h.slot
	e.mu.Lock()
	defer e.mu.Unlock()
	if s.life != h.life {
		return nil, Errand{}
	}
	now := e.clock.now()
	s.Expire(now)
	h.end(&released)
	ask := s.Release(&h.claim, put, forget, now)
	if ask == nil {
		e.plan(s, now)
		return nil, Errand{}
	}
	return ask, e.planErrand(s, now)
}

// Put writes an unfinished value; see [turn.Key.Put].
func (h *Hold) Put(put *store.Put) (ask *turn.Ask) {
	h.do(func(s *slot, now turn.Time) { ask = s.Put(&h.claim, put, now) })
	return ask
}

// Downgrade turns a writer into a reader; see [turn.Key.Downgrade].
func (h *Hold) Downgrade() (ask *turn.Ask) {
	h.do(func(s *slot, now turn.Time) { ask = s.Downgrade(&h.claim, now) })
	return ask
}

func (h *Hold) end(o *turn.Outcome) {
	if h.outcome.CompareAndSwap(nil, o) {
		for _, l := range h.listeners {
			(*l)(*o)
		}
		h.listeners = nil
	}
}

// caller is the face that a Hold shows to its key.
type caller Hold

func (c *caller) Waiting(s store.Snapshot, place int) {
	c.standing = &standing{s, place}
	c.signal()
}

func (c *caller) Granted(g turn.Grant) {
	c.Grant = g
	c.granted.Store(true)
	c.signal()
	c.news = nil
}

func (c *caller) Trusted(until turn.Time) { c.trust.Store(int64(until)) }

func (c *caller) Ended(o turn.Outcome) {
	(*Hold)(c).end(&o)
	c.signal()
}

func (c *caller) signal() {
	select {
	case c.news <- struct{}{}:
	default:
	}
}
